//! Makes this machine's etcd a member of the configured cluster, for `[etcd] form = true`.

pub(super) mod elections;
mod existing;

use std::fs::{self, Permissions};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::Group;

use super::certs::{self, CA, CLIENT, MEMBER, Machine};
use super::local::{self, FOUNDING_TOKEN, InitialCluster};
use super::roster::{Listed, Roster, peer_port, peer_url, url};
use super::{membership, shrink};
use crate::config::Etcd;
use crate::config::model::Cluster;
use crate::names::{MEMBER_SETTINGS, TLS_FOLDER};
use crate::sys::service::{Unit, systemctl};
use crate::sys::systemd;
use existing::ExistingEtcd;

pub enum Outcome {
    /// The config gives this machine no member.
    NoMember,
    Unchanged,
    /// The member runs on, and has other election timeouts from its next start.
    Retimed,
    /// The member has started, and serves once a majority of the members have.
    Started,
    /// The member has joined a cluster that was running, and votes.
    Joined,
}

/// This is how a machine's member stands to the cluster that runs.
#[derive(Debug, PartialEq)]
enum Standing {
    /// The member has its data, or there is no cluster to join yet.
    Founder,
    /// The cluster lacks this member, or waits for it.
    Newcomer,
    /// The cluster remembers a member here, and that member's data is gone.
    Wiped,
    /// The member's data is that of one which the cluster has removed.
    Removed,
}

/// Returns true if holdfast is to form etcd and has not done so here. Any local etcd is then not
/// the cluster's.
pub fn is_pending(cluster: &Cluster) -> bool {
    cluster.etcd.form && !local::is_formed(&cluster.etcd)
}

pub async fn form(cluster: &Cluster, host: &str) -> Result<Outcome> {
    let etcd = &cluster.etcd;
    let Some(me) = &certs::machine(cluster, host) else {
        return Ok(Outcome::NoMember);
    };
    if !me.runs_etcd {
        set_tls_owners()?;
        return require_files(me).map(|()| Outcome::NoMember);
    }
    let is_formed = !is_pending(cluster);
    prepare(etcd, me).await?;
    if is_formed && !systemd::is_booted() {
        return Ok(Outcome::Unchanged);
    }
    let roster = Roster::read(etcd).await?;
    let own = roster.as_ref().map(|it| it.at(&peer_url(etcd, me.address)));
    let name = me.name;
    // A founder that has only just been started is about to make its data.
    let is_awaited = own
        .flatten()
        .is_some_and(|it| !it.has_run() && !it.is_learner);
    let is_starting = is_formed && is_awaited && Unit::show(&etcd.unit)?.has_process();
    match standing(own, is_starting || local::has_data()?) {
        Standing::Wiped => bail!(
            "{name} has been a member before, and its data is gone\n  \
             fix: run `holdfast member replace {name}` here"
        ),
        Standing::Removed => bail!(
            "{name} has been removed from the cluster, but the config still makes it a member\n  \
             fix: run `holdfast member replace {name}` here, or take it out of the config"
        ),
        Standing::Newcomer => {
            shrink::remember(etcd)?;
            membership::join(cluster, me).await?;
            Ok(Outcome::Joined)
        }
        Standing::Founder if !is_formed => {
            shrink::remember(etcd)?;
            local::start(cluster, me, InitialCluster::founding(etcd, FOUNDING_TOKEN))?;
            Ok(Outcome::Started)
        }
        Standing::Founder => {
            let is_retimed = elections::adjust(cluster)?;
            if is_retimed {
                systemctl(&["daemon-reload"])?;
            }
            shrink::follow_config(cluster, me, roster).await?;
            Ok(if is_retimed {
                Outcome::Retimed
            } else {
                Outcome::Unchanged
            })
        }
    }
}

/// `own` is `None` while no cluster answers, and otherwise has the cluster's entry for this machine.
fn standing(own: Option<Option<&Listed>>, has_data: bool) -> Standing {
    match (own, has_data) {
        (None, _) => Standing::Founder,
        (Some(None), true) => Standing::Removed,
        (Some(Some(own)), false) if own.has_run() => Standing::Wiped,
        (Some(Some(own)), true) if !own.is_learner => Standing::Founder,
        _ => Standing::Newcomer,
    }
}

/// Fails unless this machine is a member at the config's address, or can be made one with no loss.
pub(super) async fn prepare(etcd: &Etcd, me: &Machine<'_>) -> Result<()> {
    set_tls_owners()?;
    if local::is_formed(etcd) {
        require_files(me)?;
        return require_same_urls(etcd, me);
    }
    ensure!(
        systemd::is_booted(),
        "systemd is not running, so etcd is not formed\n  fix: run `holdfast form` once it is"
    );
    require_replaceable(etcd, me, &Unit::show(&etcd.unit)?).await?;
    require_files(me)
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
    let wanted = url(me.address, etcd.port);
    ensure!(
        local::setting("ETCD_ADVERTISE_CLIENT_URLS")?.contains(&wanted),
        "the config has this member at {wanted}, but it was formed elsewhere, and stays there\n  \
         fix: change the config back, or move the member with `etcdctl member update` and edit {MEMBER_SETTINGS}"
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_member_that_the_cluster_does_not_count_on_joins_unasked() {
        let listed = |name: &str, is_learner| Listed {
            name: name.to_owned(),
            is_learner,
            ..Listed::default()
        };
        let (voter, late, learner) = (listed("n1", false), listed("", false), listed("", true));
        for (own, has_data, expected) in [
            (None, false, Standing::Founder),
            (Some(Some(&voter)), true, Standing::Founder),
            (Some(Some(&late)), true, Standing::Founder),
            (Some(Some(&late)), false, Standing::Newcomer),
            (Some(Some(&learner)), true, Standing::Newcomer),
            (Some(None), false, Standing::Newcomer),
            (Some(Some(&voter)), false, Standing::Wiped),
            (Some(None), true, Standing::Removed),
        ] {
            assert_eq!(standing(own, has_data), expected, "{own:?}, {has_data}");
        }
    }
}
