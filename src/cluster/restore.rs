//! Makes this machine a member of a new cluster that starts from a snapshot.
//!
//! The new cluster's id follows from the snapshot. So the members that restore one file find each
//! other in any order, and no member of the old cluster can join them.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;
use tokio::time::sleep;

use super::certs::Machine;
use super::local::{self, FOUNDING_TOKEN, InitialCluster};
use super::roster::{Roster, peer_url};
use super::{form, membership, shrink};
use crate::config::Etcd;
use crate::config::model::Cluster;
use crate::names;
use crate::sys::log;
use crate::vip::LONGEST_WAIT;

pub enum Outcome {
    /// The member has the snapshot's data, and serves once a majority of the members have.
    Restored,
    /// The others had been restored already, and this member has joined them.
    Joined,
}

/// With `force`, the member leaves a cluster that still has its quorum.
pub async fn restore(
    cluster: &Cluster,
    me: &Machine<'_>,
    file: &Path,
    checksum: &str,
    force: bool,
) -> Result<Outcome> {
    let etcd = &cluster.etcd;
    let initial = InitialCluster::founding(etcd, &format!("{FOUNDING_TOKEN}-{}", &checksum[..16]));
    form::prepare(etcd, me).await?;
    shrink::remember(etcd)?;
    let serving = Roster::read(etcd).await?.filter(Roster::has_quorum);
    if !awaits(serving.as_ref(), etcd, me) {
        let is_repeated = local::is_formed(etcd)
            && local::setting("ETCD_INITIAL_CLUSTER_TOKEN")?.contains(&initial.token);
        ensure!(
            serving.is_none() || !is_repeated,
            "etcd has been restored from this file already, and has its quorum; nothing has been changed\n  \
             fix: to go back to the file once more, first stop etcd on every member"
        );
        ensure!(
            serving.is_none() || force,
            "etcd has its quorum, and a restore would lose all that is newer than the file; nothing has been changed\n  \
             fix: repair a single member with `holdfast member replace NAME`, or add --force on every member to go back all the same"
        );
        let unpacked = unpack(file, etcd, me, &initial)?;
        if local::is_formed(etcd) {
            local::stop(etcd).await?;
        }
        // The machine that completes the new majority has broken the old one by now.
        log::info(format_args!(
            "waiting {} s, until every claim of the old cluster has run out",
            LONGEST_WAIT.as_secs()
        ));
        sleep(LONGEST_WAIT).await;
        if !awaits(Roster::read(etcd).await?.as_ref(), etcd, me) {
            local::set_data_aside(Some(&unpacked.path().join("data/member")))?;
            return local::start(cluster, me, initial).map(|()| Outcome::Restored);
        }
    }
    membership::join(cluster, me)
        .await
        .map(|()| Outcome::Joined)
}

/// Returns whether a cluster serves in which this machine's member has yet to run.
fn awaits(roster: Option<&Roster>, etcd: &Etcd, me: &Machine) -> bool {
    let own = roster
        .filter(|it| it.has_quorum())
        .and_then(|it| it.at(&peer_url(etcd, me.address)));
    own.is_some_and(|it| !it.has_run())
}

/// Makes the member's new data beside its old, so that a rename can put it in place.
fn unpack(file: &Path, etcd: &Etcd, me: &Machine, initial: &InitialCluster) -> Result<TempDir> {
    let home = names::member_data();
    let make_folder = || {
        fs::create_dir_all(&home)?;
        tempfile::Builder::new()
            .prefix("restoring.")
            .tempdir_in(&home)
    };
    let folder = make_folder().with_context(|| format!("cannot write in {home}"))?;
    let run = |program| {
        Command::new(program)
            .args([
                "snapshot",
                "restore",
                "--name",
                me.name,
                "--initial-cluster",
                &initial.members,
            ])
            .args(["--initial-cluster-token", &initial.token])
            .args([
                "--initial-advertise-peer-urls",
                &peer_url(etcd, me.address),
                "--data-dir",
            ])
            .args([&folder.path().join("data"), Path::new("--"), file])
            .env_clear()
            .output()
    };
    // etcd 3.4 has no etcdutl yet, and 3.6 has no restore in etcdctl any more.
    let output = match run("/usr/bin/etcdutl") {
        Err(error) if error.kind() == ErrorKind::NotFound => run("/usr/bin/etcdctl"),
        output => output,
    };
    let output =
        output.context("cannot run etcdutl or etcdctl; install the package etcd-client")?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        bail!(
            "etcd cannot restore {}: {}",
            file.display(),
            said.lines().last().unwrap_or_default()
        );
    }
    let owned = Command::new("chown")
        .args(["--recursive", "etcd:", &home])
        .status();
    ensure!(
        owned.is_ok_and(|it| it.success()),
        "cannot give {home} to the user etcd"
    );
    Ok(folder)
}
