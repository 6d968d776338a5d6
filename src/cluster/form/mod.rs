//! Makes this machine's etcd a member of the configured cluster, for `[etcd] form = true`.
//!
//! The member's settings are written here and belong to no package. So an etcd that is refused
//! stays as it is through any restart, and a member stays one when the packages are removed.

mod elections;
mod existing;
mod initial_cluster;

use std::fs::{self, Permissions};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use askama::Template;
use nix::unistd::Group;

use super::certs::{self, CA, CLIENT, MEMBER, MEMBER_NAME, Machine};
use crate::config::{Cluster, Etcd, Member};
use crate::names::{self, MEMBER_SETTINGS, MEMBER_STATE_DIRECTORY, TLS_FOLDER};
use crate::sys::files::{self, Durability};
use crate::sys::service::{Unit, systemctl};
use crate::sys::{systemd, unit_file};
use existing::ExistingEtcd;
use initial_cluster::{InitialCluster, peer_port, url};

pub enum Outcome {
    /// The config gives this machine no member.
    NoMember,
    Unchanged,
    /// The member runs on, and has other election timeouts from its next start.
    Retimed,
    /// The member has started, and serves once a majority of the members have.
    Started,
}

#[derive(Template)]
#[template(path = "form/member.env", escape = "none")]
struct Settings<'a> {
    name: &'a str,
    client_url: String,
    loopback_url: String,
    peer_url: String,
    initial: InitialCluster,
}

#[derive(Template)]
#[template(path = "form/member.conf", escape = "none")]
struct DropIn;

/// Returns true if holdfast is to form etcd and has not done so here. Any local etcd is then not
/// the cluster's.
pub fn is_pending(cluster: &Cluster) -> bool {
    cluster.etcd.form && !drop_in(&cluster.etcd).exists()
}

pub async fn form(cluster: &Cluster, host: &str) -> Result<Outcome> {
    let etcd = &cluster.etcd;
    let machines = certs::machines(cluster);
    let is_me = |machine: &&Machine| {
        let (name, address) = (machine.name.to_owned(), Some(machine.address));
        Member { name, address }.is(host)
    };
    let Some(me) = machines.iter().filter(is_me).max_by_key(|it| it.name.len()) else {
        return Ok(Outcome::NoMember);
    };
    set_tls_owners()?;
    if !me.runs_etcd {
        return require_files(me).map(|()| Outcome::NoMember);
    }
    if !is_pending(cluster) {
        require_files(me)?;
        require_same_urls(etcd, me)?;
        if systemd::is_booted() && elections::adjust(cluster)? {
            return systemctl(&["daemon-reload"]).map(|_| Outcome::Retimed);
        }
        return Ok(Outcome::Unchanged);
    }
    ensure!(
        systemd::is_booted(),
        "systemd is not running, so etcd is not formed\n  fix: run `holdfast form` once it is"
    );
    let unit = Unit::show(&etcd.unit)?;
    require_replaceable(etcd, me, &unit).await?;
    require_files(me)?;
    let listed = initial_cluster::member_list(etcd, me).await?;
    let data = Path::new(&names::member_data()).join("member");
    let has_data = data
        .try_exists()
        .with_context(|| format!("cannot read {}", data.display()))?;
    let settings = Settings {
        name: me.name,
        client_url: url(me.address, etcd.port),
        loopback_url: url(Ipv4Addr::LOCALHOST.into(), etcd.port),
        peer_url: url(me.address, peer_port(etcd)),
        initial: initial_cluster::decide(etcd, me, listed.as_deref(), has_data)?,
    };
    write(Path::new(MEMBER_SETTINGS), settings)?;
    elections::adjust(cluster)?;
    switch(etcd, unit.has_process())?;
    Ok(Outcome::Started)
}

/// Restarts etcd as the new member. If the drop-in cannot be set up, an etcd that was running
/// starts again.
fn switch(etcd: &Etcd, was_running: bool) -> Result<()> {
    // The old etcd stops first, because once the drop-in is there the gate takes it for the
    // cluster's.
    systemctl(&["stop", "--", &etcd.unit])?;
    let switched = write(&drop_in(etcd), DropIn)
        .and_then(|()| systemctl(&["daemon-reload"]))
        .and_then(|_| systemctl(&["enable", "--", &etcd.unit]));
    if switched.is_ok() || was_running {
        // etcd is ready only with a quorum, and the other machines may come much later.
        systemctl(&["start", "--no-block", "--", &etcd.unit])?;
    }
    switched.map(drop)
}

async fn require_replaceable(etcd: &Etcd, me: &Machine<'_>, unit: &Unit) -> Result<()> {
    let name = &etcd.unit;
    ensure!(
        unit.get("LoadState") == "loaded",
        "{name} is {}, so etcd is not formed\n  \
         fix: install etcd-server or unmask the unit, then run `holdfast form`",
        unit.get("LoadState")
    );
    if let Some(objection) = ExistingEtcd::examine(unit).await.objection() {
        bail!(
            "refusing to displace {name}: it {objection}\n  \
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

fn require_files(me: &Machine) -> Result<()> {
    me.verify(Path::new(TLS_FOLDER)).or_else(|error| {
        bail!(
            "{error:#}\n  fix: run `holdfast certs` beside the config, copy certs/{0} here and \
             run `sh {0}/install`, which takes it from there",
            me.name
        )
    })
}

fn require_same_urls(etcd: &Etcd, me: &Machine) -> Result<()> {
    let settings = fs::read_to_string(MEMBER_SETTINGS)
        .with_context(|| format!("cannot read {MEMBER_SETTINGS}"))?;
    let wanted = url(me.address, etcd.port);
    ensure!(
        advertises(&settings, &wanted),
        "the config has this member at {wanted}, but it was formed elsewhere, and stays there\n  \
         fix: change the config back, or move the member with `etcdctl member update` and edit {MEMBER_SETTINGS}"
    );
    Ok(())
}

fn advertises(settings: &str, url: &str) -> bool {
    let mut settings = unit_file::settings(settings).into_iter();
    settings
        .rfind(|it| it.key == "ETCD_ADVERTISE_CLIENT_URLS")
        .is_some_and(|urls| urls.value.split([',', '"', '\'']).any(|it| it == url))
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

fn drop_in(etcd: &Etcd) -> PathBuf {
    names::member_drop_in(&etcd.unit).into()
}

/// Returns once the whole file would survive a power cut.
fn write(path: &Path, template: impl Template) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    let write = || -> Result<()> {
        fs::create_dir_all(folder)?;
        let text = template.render()? + "\n";
        Ok(files::replace(
            path,
            text.as_bytes(),
            0o644,
            Durability::PowerCut,
        )?)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_is_only_at_the_client_url_that_it_was_formed_with() {
        let at = |port| url([192, 0, 2, 1].into(), port);
        let settings = Settings {
            name: "n1",
            client_url: at(23790),
            loopback_url: url(Ipv4Addr::LOCALHOST.into(), 23790),
            peer_url: at(2380),
            initial: InitialCluster {
                state: "new",
                members: format!("n1={}", at(2380)),
            },
        };
        let settings = settings.render().unwrap();
        let found = [23790, 2379, 2380].map(|port| advertises(&settings, &at(port)));
        assert_eq!(found, [true, false, false]);
        let edited = format!(
            "{settings}\nETCD_ADVERTISE_CLIENT_URLS=\"{},{}\"",
            at(1),
            at(2)
        );
        assert!(advertises(&edited, &at(2)) && !advertises(&edited, &at(23790)));
    }
}
