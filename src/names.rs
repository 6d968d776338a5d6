//! This module spells each unit name and shared path once, for the generator and the runtime.

pub const DAEMON_UNIT: &str = "holdfast-vip.service";
pub const AUDIT_UNIT: &str = "holdfast-audit.service";
pub const AUDIT_TIMER: &str = "holdfast-audit.timer";
pub const RESIGN_UNIT: &str = "holdfast-resign.service";
pub const WIREGUARD_UNIT: &str = "holdfast-wireguard.service";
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
pub const CONTROL_SOCKET: &str = "/run/holdfast/control";
pub const WIREGUARD_FOLDER: &str = "/run/holdfast-wireguard";
pub const WIREGUARD_ENTRIES: &str = "/run/holdfast-wireguard/entries.json";
/// This folder outlasts a reboot.
pub const STATE_FOLDER: &str = "/var/lib/holdfast";

/// Returns an installed path in the form in which a package lists it.
pub fn in_package(path: &str) -> String {
    path.trim_start_matches('/').to_owned()
}
