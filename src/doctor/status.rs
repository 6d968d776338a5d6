//! This module gathers what `status` reports. Its types are that command's JSON, so a release may
//! only add fields.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::Serialize;
use tokio::time::{sleep, timeout};

use super::problems;
use super::summary::{self, Summary};
use super::takeover::ArmingStatus;
use crate::config::model::{Address, Cluster, Part, Route, Vip};
use crate::etcd::certificate::{self, Expiry};
use crate::etcd::{Lock, Voter, spare_voters};
use crate::names::DAEMON_UNIT;
use crate::sys::netlink;
use crate::sys::network::Network;
use crate::vip::daemon::control::{Follower, Reply, Request};
use crate::vip::election::{CheckReport, Override, Problem, VipReport};
use crate::vip::state::Flag;
use crate::vip::store::{Snapshot, Store, Versions, millis};

pub(super) const FORMAT: u32 = 1;
/// A voter has at least this long to answer before it is shown as not healthy.
const SHORTEST_PROBE: Duration = Duration::from_secs(1);
const WATCH_POLL: Duration = Duration::from_secs(1);

#[derive(Serialize)]
pub struct Status {
    pub version: u32,
    pub summary: Summary,
    pub node: String,
    /// This is true on a machine that runs an etcd member and is no node.
    pub witness: bool,
    pub daemon: bool,
    pub drained: bool,
    pub takeover_ms: u64,
    pub tiebreaker: Option<IpAddr>,
    pub etcd: EtcdStatus,
    /// This is empty if etcd does not list its members.
    pub voters: Vec<VoterStatus>,
    /// This many more voters may fail with the quorum kept.
    pub spare_voters: Option<usize>,
    pub certificates: Vec<Expiry>,
    /// Each names the nodes that run another holdfast or another config than most do.
    pub differences: Vec<String>,
    pub lock: Option<LockStatus>,
    pub vips: Vec<VipStatus>,
    pub nodes: Vec<NodeStatus>,
    pub problems: Vec<Problem>,
}

#[derive(Serialize)]
pub struct EtcdStatus {
    pub reachable: bool,
    pub problem: Option<String>,
    pub alarms: Vec<String>,
}

#[derive(Serialize)]
pub struct LockStatus {
    #[serde(flatten)]
    pub lock: Lock,
    pub age_s: u64,
}

#[derive(Serialize)]
pub struct VipStatus {
    pub name: String,
    pub addresses: Vec<IpAddr>,
    /// This names the VIP whose holder this one shares.
    pub follows: Option<String>,
    /// This and the next five fields say what the config gives this node when it is the holder.
    pub interface: String,
    /// Each address is here again, with any prefix length and label.
    pub networks: Vec<String>,
    pub mac: Option<String>,
    pub routes: Vec<String>,
    pub rules: Vec<String>,
    pub run: Vec<String>,
    pub holder: Option<String>,
    pub epoch: u64,
    pub since: Option<Timestamp>,
    pub state: ClaimState,
    pub carried_here: bool,
    pub reason: String,
    /// The list is empty while this node's daemon does not answer.
    pub checks: Vec<CheckReport>,
    /// Only the node that carries without quorum can tell this.
    pub without_quorum: Option<Override>,
    #[serde(flatten)]
    pub arming: ArmingStatus,
    /// The daemon last knew this node as the holder, which is all there is while etcd is down.
    #[serde(skip)]
    pub last_holder: Option<String>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ClaimState {
    Held,
    Challenged,
    Released,
    Unclaimed,
    Unknown,
}

#[derive(Serialize)]
pub struct NodeStatus {
    pub name: String,
    pub present: bool,
    pub ready_for: Vec<String>,
    /// This gives the reason for the first VIP that the node is a candidate for and not ready for.
    pub reason: Option<String>,
    pub not_ready_for: BTreeMap<String, String>,
    /// This gives the reason for the first VIP that would lack a service or a route there.
    #[serde(skip)]
    pub impairment: Option<String>,
    pub versions: Option<Versions>,
}

#[derive(Serialize)]
pub struct VoterStatus {
    pub name: String,
    /// The id is in hexadecimal, as etcdctl prints it.
    pub id: String,
    pub healthy: bool,
    pub local: bool,
}

pub async fn status(cluster: &Cluster, host: &str, store: &Store) -> Result<Status> {
    gather(cluster, host, store, probe_voters(cluster, store)).await
}

async fn probe_voters(cluster: &Cluster, store: &Store) -> Vec<Voter> {
    store
        .etcd
        .voters_within(SHORTEST_PROBE.max(cluster.timing.renew_every() * 2))
        .await
}

async fn gather(
    cluster: &Cluster,
    host: &str,
    store: &Store,
    voters: impl Future<Output = Vec<Voter>>,
) -> Result<Status> {
    let (voters, seen, lock, alarms, daemon) = tokio::join!(
        voters,
        store.read(),
        store.etcd.lock(),
        store.etcd.alarms(),
        Request::Report.send()
    );
    let network = network()?;
    let node = cluster.node(host);
    let witness = node.is_none() && cluster.etcd.members.iter().any(|it| it.is(host));
    let problem = seen.as_ref().err().map(ToString::to_string);
    let reason = |vip: &Vip| match &daemon {
        _ if witness => "this machine is a witness, and carries nothing".to_owned(),
        _ if node.is_none() => format!("the config does not name this host, {host}"),
        Reply::Absent => format!("{DAEMON_UNIT} is not running"),
        Reply::Silent(_) | Reply::Noted => "the daemon does not answer".to_owned(),
        Reply::Refused(why) => format!("the daemon refuses: {why}"),
        Reply::Report(report) => match report.vip(&vip.name) {
            None => format!("the daemon runs an older config; restart {DAEMON_UNIT}"),
            Some(it) => it.reason.clone(),
        },
    };
    let seen = seen.as_deref().ok();
    let report = match &daemon {
        Reply::Report(report) => Some(report),
        _ => None,
    };
    let me = node.map_or(host, |node| &node.name);
    let mut vips = Vec::new();
    for (index, vip) in cluster.vips.iter().enumerate() {
        let daemon = report.and_then(|it| it.vip(&vip.name));
        for part in &vip.parts {
            let status =
                VipStatus::new((index, vip), part, me, seen, &network, reason(vip), daemon);
            vips.push(status);
        }
    }
    let nodes: Vec<_> = seen.iter().flat_map(|seen| nodes(cluster, seen)).collect();
    let mut status = Status {
        summary: Summary::default(),
        witness,
        tiebreaker: cluster.timing.tiebreaker(),
        spare_voters: spare_voters(&voters),
        voters: voters.into_iter().map(VoterStatus::from).collect(),
        certificates: certificate::expiries(&cluster.etcd, host),
        differences: summary::differences(&nodes),
        problems: problems::gather(cluster, host, &network, seen, report),
        version: FORMAT,
        node: me.to_owned(),
        daemon: report.is_some(),
        drained: report.map_or_else(|| Flag::drained().is_set(), |it| it.drained),
        takeover_ms: millis(cluster.timing.takeover().after),
        lock: lock
            .ok()
            .flatten()
            .map(|stored| LockStatus::new(stored.value)),
        vips,
        nodes,
        etcd: EtcdStatus {
            reachable: seen.is_some(),
            problem,
            alarms: alarms.unwrap_or_default(),
        },
    };
    status.summary = summary::of(&status, cluster);
    Ok(status)
}

/// Calls `changed` with the status now and whenever it differs, until that returns false.
pub async fn watch(
    cluster: &Cluster,
    host: &str,
    changed: impl Fn(&Status) -> Result<bool>,
) -> Result<()> {
    let store = Store::new(cluster, host);
    // A voter that is away takes long to tell, and must not hold up the news of a move.
    let voters = RefCell::new(probe_voters(cluster, &store).await);
    let probing = async {
        loop {
            sleep(WATCH_POLL).await;
            voters.replace(probe_voters(cluster, &store).await);
        }
    };
    tokio::select! {
        outcome = follow(cluster, host, &store, &voters, changed) => outcome,
        never = probing => never,
    }
}

async fn follow(
    cluster: &Cluster,
    host: &str,
    store: &Store,
    voters: &RefCell<Vec<Voter>>,
    changed: impl Fn(&Status) -> Result<bool>,
) -> Result<()> {
    let mut follower = None;
    let mut last = serde_json::Value::Null;
    loop {
        let status = gather(cluster, host, store, async { voters.borrow().clone() }).await?;
        let mut timeless = serde_json::to_value(&status)?;
        timeless
            .pointer_mut("/lock/age_s")
            .map(serde_json::Value::take);
        if timeless != last && !changed(&status)? {
            return Ok(());
        }
        last = timeless;
        // The daemon tells of a move at once. The rest, such as the lock, is polled.
        match &mut follower {
            None => {
                sleep(WATCH_POLL).await;
                follower = Follower::connect().await;
            }
            Some(daemon) => {
                if let Ok(None) = timeout(WATCH_POLL, daemon.next()).await {
                    follower = None;
                }
            }
        }
    }
}

impl From<Voter> for VoterStatus {
    fn from(voter: Voter) -> Self {
        Self {
            name: voter.name,
            id: format!("{:x}", voter.id),
            healthy: voter.healthy,
            local: voter.local,
        }
    }
}

impl LockStatus {
    pub(super) fn new(lock: Lock) -> Self {
        Self {
            age_s: lock.age_s(),
            lock,
        }
    }
}

impl VipStatus {
    /// Describes the table `part` on the node `me`. `index` is that of `vip` in the config.
    fn new(
        (index, vip): (usize, &Vip),
        part: &Part,
        me: &str,
        seen: Option<&Snapshot>,
        network: &Network,
        reason: String,
        daemon: Option<&VipReport>,
    ) -> Self {
        let lead = seen.and_then(|seen| seen.lead(&vip.addresses));
        let state = match (seen, lead) {
            (None, _) => ClaimState::Unknown,
            (_, None) => ClaimState::Unclaimed,
            (_, Some((_, claim))) if claim.released => ClaimState::Released,
            (Some(seen), Some((at, _))) if seen.challenges.contains_key(&at) => {
                ClaimState::Challenged
            }
            _ => ClaimState::Held,
        };
        let claim = lead.map(|(_, claim)| claim);
        let labelled = |it: &Address| match &it.label {
            Some(label) => format!("{it} {label}"),
            None => it.to_string(),
        };
        let local = |it: &Route| it.by(it.interface.as_ref().map(|it| it.on(me))).to_string();
        Self {
            name: part.name.clone(),
            addresses: part.ips().collect(),
            follows: (part.name != vip.name).then(|| vip.name.clone()),
            interface: part.interface.on(me).to_owned(),
            networks: part.addresses.iter().map(labelled).collect(),
            mac: part.mac.map(|it| it.to_string()),
            routes: part.routes.iter().map(local).collect(),
            rules: part.rules.iter().map(ToString::to_string).collect(),
            run: part.run.clone(),
            holder: claim
                .filter(|claim| !claim.released)
                .map(|claim| claim.holder.clone()),
            epoch: claim.map_or(0, |claim| claim.epoch),
            since: claim.map(|claim| claim.since),
            state,
            carried_here: is_here(vip, network),
            checks: daemon.map(|it| it.checks.clone()).unwrap_or_default(),
            without_quorum: daemon.and_then(|it| it.phase.without_quorum()),
            arming: ArmingStatus::new(index, vip, seen, daemon),
            last_holder: daemon.and_then(|it| it.holder.clone()),
            reason,
        }
    }
}

fn nodes(cluster: &Cluster, seen: &Snapshot) -> Vec<NodeStatus> {
    let status = |name: &String| {
        let (mut ready_for, mut objections) = (Vec::new(), Vec::new());
        let vips = cluster.vips.iter().enumerate();
        for (slot, vip) in vips.filter(|(_, vip)| vip.candidates.contains(name)) {
            match seen.objection(name, slot, vip) {
                None => ready_for.push(vip.name.clone()),
                Some(why) => objections.push((vip.name.clone(), why)),
            }
        }
        let impairment = cluster.vips.iter().enumerate().find_map(|(slot, vip)| {
            let fitness = &seen.offer(name, slot, vip.addresses[0])?.fitness;
            let why = fitness.objection().filter(|_| fitness.is_impaired())?;
            Some(format!("{name} could not serve {}: {why}", vip.name))
        });
        let presence = seen.nodes.get(name);
        NodeStatus {
            impairment,
            name: name.clone(),
            present: presence.is_some(),
            versions: presence.and_then(|it| it.value.versions.clone()),
            ready_for,
            reason: objections.first().map(|(_, why)| why.clone()),
            not_ready_for: objections.into_iter().collect(),
        }
    };
    cluster.nodes.iter().map(|it| status(&it.name)).collect()
}

pub(super) fn is_here(vip: &Vip, network: &Network) -> bool {
    network
        .addresses
        .iter()
        .any(|placed| vip.addresses.contains(&placed.address))
}

pub(super) fn network() -> Result<Network> {
    netlink::network().context("cannot list this node's addresses")
}
