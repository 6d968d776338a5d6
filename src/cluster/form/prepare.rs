//! Checks that this machine can be a member, before anything is changed.

use std::fs::{self, Permissions};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::Group;

use super::existing::ExistingEtcd;
use crate::cluster::certs::{CA, CLIENT, MEMBER, Machine};
use crate::cluster::local;
use crate::cluster::roster::peer_port;
use crate::config::Etcd;
use crate::names::TLS_FOLDER;
use crate::sys::service::Unit;
use crate::sys::systemd;

/// Fails unless this machine has its certificates, and any member that the config gives it is there
/// already or can be made with no loss.
pub async fn prepare(etcd: &Etcd, me: &Machine<'_>) -> Result<()> {
    set_tls_owners()?;
    if me.runs_etcd && local::is_formed(etcd) {
        local::update_drop_in(etcd)?;
    } else if me.runs_etcd {
        require_replaceable(etcd, me).await?;
    }
    me.verify(Path::new(TLS_FOLDER)).or_else(|error| {
        bail!(
            "{error:#}\n  fix: run `holdfast certs` beside the config, copy certs/{0} here and \
             run `sh {0}/install`, which takes it from there; if this machine has a new address, \
             install the config that has it",
            me.name
        )
    })
}

async fn require_replaceable(etcd: &Etcd, me: &Machine<'_>) -> Result<()> {
    ensure!(
        systemd::is_booted(),
        "systemd is not running, so etcd is not formed\n  fix: run `holdfast form` once it is"
    );
    let (name, unit) = (&etcd.unit, &Unit::show(&etcd.unit)?);
    ensure!(
        unit.get("LoadState") == "loaded",
        "{name} is {}, so etcd is not formed\n  \
         fix: install etcd-server or unmask the unit, then run `holdfast form`",
        unit.get("LoadState")
    );
    if let Some(obstacle) = ExistingEtcd::examine(unit).await.obstacle() {
        bail!(
            "refusing to displace {name}: it {obstacle}\n  \
             Nothing has been changed, and a restart leaves it as it is.\n  \
             fix: to use that etcd, remove `form = true` from the config; to give it up, stop it, \
             move its data folder and its settings away, and run `holdfast form`"
        );
    }
    // A running unit was examined above, and holds the ports itself.
    for port in [etcd.port, peer_port(etcd)] {
        let taken = |address| {
            TcpListener::bind((address, port))
                .is_err_and(|error| error.kind() == std::io::ErrorKind::AddrInUse)
        };
        ensure!(
            unit.has_process() || !(taken(me.address) || taken(Ipv4Addr::LOCALHOST.into())),
            "refusing to form etcd: another program, perhaps an etcd, listens on port {port}\n  \
             fix: stop it and run `holdfast form`, or remove `form = true` from the config"
        );
    }
    Ok(())
}

/// Members that changed their port one by one would lose each other's health, and so the gate.
pub fn require_same_port(etcd: &Etcd) -> Result<()> {
    let urls = local::setting("ETCD_ADVERTISE_CLIENT_URLS").unwrap_or_default();
    let port = format!(":{}", etcd.port);
    ensure!(
        !local::is_formed(etcd) || urls.is_empty() || urls.iter().any(|it| it.ends_with(&port)),
        "the config has etcd at port {}, but this member was formed at {}, and stays there\n  \
         fix: change the config back, or run `holdfast backup FILE` and then `holdfast restore FILE` on every member",
        etcd.port,
        urls.join(", ")
    );
    Ok(())
}

/// Sets the owners and modes of the TLS files. They may have arrived before the groups that read
/// them existed, or by a plain copy.
fn set_tls_owners() -> Result<()> {
    let grant = |name: &str, group: &str, mode| -> Result<()> {
        let path = Path::new(TLS_FOLDER).join(name);
        if let Some(group) = Group::from_name(group)?.filter(|_| path.exists()) {
            chown(&path, Some(0), Some(group.gid.as_raw()))
                .and_then(|()| fs::set_permissions(&path, Permissions::from_mode(mode)))
                .with_context(|| format!("cannot set the owner of {}", path.display()))?;
        }
        Ok(())
    };
    grant(CLIENT[1], "holdfast", 0o640)?;
    grant(MEMBER[1], "etcd", 0o640)?;
    for name in [CA, CLIENT[0], MEMBER[0]] {
        grant(name, "root", 0o644)?;
    }
    grant("", "root", 0o755)
}
