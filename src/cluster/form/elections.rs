//! Shortens a formed member's elections, so that a takeover does not wait long for a new leader.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use askama::Template;

use super::existing::DEBIAN_COMMAND;
use crate::cluster::{disk, local};
use crate::config::Timing;
use crate::config::model::Cluster;
use crate::names;
use crate::sys::service::Unit;
use crate::sys::unit_file::settings;

/// A follower stands for election after 400 to 800 ms without a heartbeat.
///
/// Members change one at a time, so the timeout spans several heartbeats of a leader that still has
/// etcd's default of 100 ms. With pre-vote, which etcd 3.4 lacks by default, a follower that has
/// stalled cannot unseat a leader that the others still hear.
const SETTINGS: [(&str, &str); 3] = [
    ("ETCD_HEARTBEAT_INTERVAL", "50"),
    ("ETCD_ELECTION_TIMEOUT", "400"),
    ("ETCD_PRE_VOTE", "true"),
];

#[derive(Template)]
#[template(path = "form/elections.conf", escape = "none")]
struct DropIn;

/// Writes or removes the drop-in, and returns whether that changed a setting. systemd must then
/// reload, and etcd follows when it next starts.
pub fn adjust(cluster: &Cluster) -> Result<bool> {
    let path = PathBuf::from(names::elections_drop_in(&cluster.etcd.unit));
    let is_lan = cluster.timing.renew_every() <= Timing::LAN.renew_every();
    let is_wanted = is_lan && {
        let unit = Unit::show(&cluster.etcd.unit)?;
        let command: String = unit.commands("ExecStart").collect();
        !has_own_settings(&command, &unit.environment())
    };
    let present = disk::read(&path)?;
    let wanted = is_wanted.then_some(DropIn.render()?);
    if present.as_deref().map(settings) == wanted.as_deref().map(settings) {
        return Ok(false);
    }
    if is_wanted {
        local::write(&path, DropIn)?;
    } else {
        disk::remove(&path)?;
    }
    Ok(true)
}

/// Returns whether the operator may have chosen any of [`SETTINGS`]. etcd refuses to start if a flag
/// repeats a variable, or if the two times do not fit together.
fn has_own_settings(command: &str, environment: &BTreeMap<String, String>) -> bool {
    let differs = |(name, ours): (&str, &str)| environment.get(name).is_some_and(|it| it != ours);
    let others = [("DAEMON_ARGS", ""), ("ETCD_CONFIG_FILE", "")];
    command != DEBIAN_COMMAND || SETTINGS.into_iter().chain(others).any(differs)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_that_the_operator_has_tuned_is_left_alone() {
        let is_tuned = |command, settings: &[(&str, &str)]| {
            let owned = settings.iter().map(|&(name, it)| (name.into(), it.into()));
            has_own_settings(command, &owned.collect())
        };
        assert!(!is_tuned(DEBIAN_COMMAND, &[("DAEMON_ARGS", "")]));
        assert!(!is_tuned(DEBIAN_COMMAND, &SETTINGS));
        assert!(is_tuned("/usr/local/bin/etcd", &[]));
        for setting in [
            ("ETCD_HEARTBEAT_INTERVAL", "100"),
            ("DAEMON_ARGS", "--election-timeout 2000"),
        ] {
            assert!(is_tuned(DEBIAN_COMMAND, &[setting]));
        }
    }
}
