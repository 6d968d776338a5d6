//! This module spells each unit name and shared path once, for the generator and the runtime.

pub const DAEMON_UNIT: &str = "holdfast-vip.service";
pub const AUDIT_UNIT: &str = "holdfast-audit.service";
pub const AUDIT_TIMER: &str = "holdfast-audit.timer";
pub const RESIGN_UNIT: &str = "holdfast-resign.service";
pub const WIREGUARD_UNIT: &str = "holdfast-wireguard.service";
pub const RUNNER_SOCKET_UNIT: &str = "holdfast-runner.socket";
pub const RUNNER_UNIT: &str = "holdfast-runner@.service";
pub const RUN_UNIT: &str = "holdfast-run.service";
pub const REBOOT_UNIT: &str = "holdfast-reboot.service";
pub const REBOOT_TIMER: &str = "holdfast-reboot.timer";
pub const REBOOTED_UNIT: &str = "holdfast-rebooted.service";

/// The runtime package creates this user, and the daemon runs as it.
pub const DAEMON_USER: &str = "holdfast";

pub const PROGRAM: &str = "/usr/bin/holdfast";
pub const NODE_CONFIG: &str = "/etc/holdfast/holdfast.toml";
/// The VIP overlay ships this original of [`NODE_CONFIG`].
pub const PACKAGED_CONFIG: &str = "/usr/share/holdfast/holdfast.toml";
/// The etcd overlay ships this copy. dpkg unpacks it with the drop-in, so it is in place before any
/// script has run.
pub const GATE_CONFIG: &str = "/usr/share/holdfast/gate.toml";

/// A reboot erases this folder, and a restart of the daemon does not.
pub const RUNTIME_FOLDER: &str = "/run/holdfast";
pub const DAEMON_LOCK: &str = "/run/holdfast/lock";
/// This file has the name of the node that the daemon has run as since the machine booted.
pub const NODE_NAME: &str = "/run/holdfast/node-v1";
pub const CONTROL_SOCKET: &str = "/run/holdfast/control";
/// Only root can write in this folder.
pub const RUNNER_FOLDER: &str = "/run/holdfast-runner";
pub const RUNNER_SOCKET: &str = "/run/holdfast-runner/socket";
pub const RUNNER_CONFIG: &str = "/run/holdfast-runner/config.json";
pub const WIREGUARD_FOLDER: &str = "/run/holdfast-wireguard";
pub const WIREGUARD_ENTRIES: &str = "/run/holdfast-wireguard/entries.json";
/// The supervisor tells the daemon in this file how the units in `run` are.
pub const RUN_REPORT: &str = "/run/holdfast-run/report.json";
/// A unit in `run` can start only while a file of its name is in this folder.
pub const RUN_PERMITS: &str = "/run/holdfast-run/permits";
/// This folder outlasts a reboot.
pub const STATE_FOLDER: &str = "/var/lib/holdfast";
/// A build machine keeps the base images for rehearsals here.
pub const LAB_CACHE: &str = "/var/cache/holdfast-lab";

/// Returns an installed path in the form in which a package lists it.
pub fn in_package(path: &str) -> String {
    path.trim_start_matches('/').to_owned()
}

/// The name of each of holdfast's own units starts with this.
pub const UNIT_PREFIX: &str = "holdfast-";
/// Units go under /usr on Debian 12 as well, because dpkg can lose a file that moves there from /lib.
pub const UNIT_FOLDER: &str = "/usr/lib/systemd/system";
pub const APT_HOOK_CONFIG: &str = "/etc/apt/apt.conf.d/05holdfast";
/// An imported config expects etcd's password here.
pub const ETCD_PASSWORD_FILE: &str = "/etc/holdfast/etcd-password";

/// A node keeps the files from `holdfast certs` here.
pub const TLS_FOLDER: &str = "/etc/holdfast/tls";
pub const CA_CERTIFICATE: &str = "ca.crt";
pub const CLIENT_CERTIFICATE: &str = "client.crt";
pub const MEMBER_CERTIFICATE: &str = "member.crt";
pub const CLIENT_KEY: &str = "client.key";
/// `holdfast form` writes etcd's environment to this file.
pub const MEMBER_SETTINGS: &str = "/etc/holdfast/etcd-member.env";
/// A formed member has this `StateDirectory`. Purging etcd-server empties /var/lib/etcd and purging
/// holdfast empties [`STATE_FOLDER`], so neither of those would do.
pub const MEMBER_STATE_DIRECTORY: &str = "holdfast-etcd";

/// Returns the name of the unit that moves VIPs away before `service` stops.
pub fn move_unit(service: &str) -> String {
    format!("holdfast-move-{service}")
}

/// Returns the path of the drop-in that an overlay installs for another package's `unit`.
pub fn drop_in(unit: &str) -> String {
    format!("{UNIT_FOLDER}/{unit}.d/holdfast.conf")
}

/// Returns the path of the drop-in with which `holdfast form` makes `unit` a member.
pub fn member_drop_in(unit: &str) -> String {
    format!("/etc/systemd/system/{unit}.d/holdfast-member.conf")
}

/// Returns the path of the drop-in with which `holdfast form` shortens a member's elections.
pub fn elections_drop_in(unit: &str) -> String {
    format!("/etc/systemd/system/{unit}.d/holdfast-elections.conf")
}

/// Returns the path of a formed member's data directory.
pub fn member_data() -> String {
    format!("/var/lib/{MEMBER_STATE_DIRECTORY}")
}
