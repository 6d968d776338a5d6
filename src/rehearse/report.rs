//! Holds what the client and the machines saw against the guarantees. It is pure.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::site::Site;
use super::units::Effect;
use crate::config::model::{Cluster, OnRestart, Vip};
use crate::names::DAEMON_UNIT;

/// A move that the config asks for may leave clients unanswered for this long.
const LONGEST_PLANNED_GAP_MS: f64 = 1000.0;

/// The command's JSON, so a release may only add fields.
#[derive(Default, Serialize)]
pub struct Report {
    pub version: u32,
    pub suite: String,
    pub machines: Vec<MachineReport>,
    pub addresses: Vec<AddressReport>,
    pub pings_sent: u64,
    pub pings_lost: u64,
    /// A VIP counts once, however many addresses it has.
    pub moves: usize,
    pub etcd_members: usize,
    pub most_members_down: Option<usize>,
    pub broken: Vec<Broken>,
    /// What the rehearsal could not show.
    pub notes: Vec<String>,
}

#[derive(Serialize)]
pub struct MachineReport {
    pub name: String,
    pub packages: Vec<PackageChange>,
    pub units: Vec<UnitChange>,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct PackageChange {
    pub name: String,
    pub from: Option<String>,
    pub to: Option<String>,
}

#[derive(Serialize)]
pub struct UnitChange {
    pub name: String,
    pub effect: Effect,
}

#[derive(Serialize)]
pub struct AddressReport {
    pub vip: String,
    pub address: IpAddr,
    /// In the order in which they carried the address.
    pub holders: Vec<String>,
    pub pings_sent: u64,
    pub pings_lost: u64,
    pub longest_gap_ms: f64,
}

#[derive(Debug, Serialize)]
pub struct Broken {
    #[serde(rename = "promise")]
    pub guarantee: Guarantee,
    pub detail: String,
    pub machine: Option<String>,
    pub unit: Option<String>,
    /// The end of that unit's journal on that machine, or of apt's output.
    pub log: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Guarantee {
    Upgraded,
    SingleHolder,
    HitlessUpgrade,
    QuorumKept,
    UnitsRunning,
}

/// The part of the observer's report that counts here.
#[derive(Deserialize)]
pub struct Seen {
    pub addresses: BTreeMap<IpAddr, SeenAddress>,
    pub most_members_down: Option<usize>,
}

#[derive(Default, Deserialize)]
pub struct SeenAddress {
    pub carriers: Vec<String>,
    pub removals: u32,
    pub single_holder: Verdict,
    pub pings_sent: u64,
    pub pings_lost: u64,
    pub longest_gap_ms: f64,
}

/// The observer's verdict on one address. A reason reads on from the address.
#[derive(Default, Deserialize)]
#[serde(tag = "state", rename_all = "snake_case")]
pub enum Verdict {
    #[default]
    Kept,
    KeptIfFenced {
        reason: String,
    },
    Broken {
        reason: String,
    },
}

impl Broken {
    pub fn new(guarantee: Guarantee, detail: String) -> Self {
        Self {
            guarantee,
            detail,
            machine: None,
            unit: None,
            log: Vec::new(),
        }
    }

    pub fn at(self, machine: &str, unit: Option<&str>) -> Self {
        let (machine, unit) = (Some(machine.to_owned()), unit.map(str::to_owned));
        Self {
            machine,
            unit,
            ..self
        }
    }
}

impl Report {
    pub fn note(&mut self, note: String) {
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    pub fn add_machine(
        &mut self,
        name: &str,
        packages: Vec<PackageChange>,
        units: Vec<(String, Effect)>,
    ) {
        for (unit, effect) in &units {
            let what = match effect {
                Effect::LeftStopped => "is left stopped",
                Effect::LeftRunning => "has lost its unit file, and is left running",
                Effect::Failed => "has failed",
                Effect::ReloadFailed => "has failed to reload",
                _ => continue,
            };
            let broken = Broken::new(Guarantee::UnitsRunning, format!("{unit} {what} on {name}"));
            self.broken.push(broken.at(name, Some(unit)));
        }
        let units = units
            .into_iter()
            .map(|(name, effect)| UnitChange { name, effect });
        self.machines.push(MachineReport {
            name: name.to_owned(),
            packages,
            units: units.collect(),
        });
    }

    /// The machines must have been added, since their restarts can excuse a move. Only the
    /// `fenced` addresses may have had a silent copy.
    pub fn add_seen(
        &mut self,
        site: &Site,
        old: &Cluster,
        new: Option<&Cluster>,
        seen: &Seen,
        fenced: &BTreeSet<IpAddr>,
    ) {
        for vip in &old.vips {
            let watched = vip
                .addresses
                .iter()
                .filter_map(|it| seen.addresses.get_key_value(it));
            let mut moves = 0;
            for (&address, seen) in watched {
                let mut holders =
                    Vec::from_iter(seen.carriers.iter().map(|id| site.name_of(id).to_owned()));
                holders.dedup();
                moves = moves.max(holders.len().saturating_sub(1));
                let holder = holders.first().map_or("", String::as_str);
                let breach = match &seen.single_holder {
                    Verdict::Kept => None,
                    Verdict::KeptIfFenced { .. } if fenced.contains(&address) => None,
                    Verdict::KeptIfFenced { reason } | Verdict::Broken { reason } => Some(reason),
                };
                let shared = breach
                    .map(|it| Broken::new(Guarantee::SingleHolder, format!("{address} {it}")));
                let broken = shared
                    .into_iter()
                    .chain(self.hit(address, seen, holder, vip, old, new));
                self.broken
                    .extend(broken.map(|it| it.at(holder, Some(DAEMON_UNIT))));
                self.pings_sent += seen.pings_sent;
                self.pings_lost += seen.pings_lost;
                let part = vip.parts.iter().find(|it| it.ips().any(|it| it == address));
                self.addresses.push(AddressReport {
                    vip: part.map_or(&vip.name, |it| &it.name).clone(),
                    address,
                    holders,
                    pings_sent: seen.pings_sent,
                    pings_lost: seen.pings_lost,
                    longest_gap_ms: seen.longest_gap_ms,
                });
            }
            self.moves += moves;
        }
        self.etcd_members = site.members().count();
        self.most_members_down = seen.most_members_down;
        let members = self.etcd_members;
        match seen.most_members_down {
            Some(down @ 2..) => {
                let detail = format!("{down} of {members} etcd members were down at once");
                self.broken.push(Broken::new(Guarantee::QuorumKept, detail));
            }
            Some(1) if members < 3 => self.notes.push(
                "an etcd of fewer than three members has no quorum while one restarts".into(),
            ),
            _ => {}
        }
    }

    /// Says how the upgrade was not hitless for `address`, if it was not.
    fn hit(
        &mut self,
        address: IpAddr,
        seen: &SeenAddress,
        holder: &str,
        vip: &Vip,
        old: &Cluster,
        new: Option<&Cluster>,
    ) -> Option<Broken> {
        let next = new.and_then(|new| new.vips.iter().find(|it| it.addresses.contains(&address)));
        let Some((new, next)) = new.zip(next) else {
            self.notes.push(format!(
                "the new config has no {address}, so its lost pings break no guarantee"
            ));
            return None;
        };
        let units = self.machines.iter().flat_map(|it| &it.units);
        let moves_for = |vip: &Vip| {
            vip.on_restart == OnRestart::Move
                && units.clone().any(|it| vip.services.contains(&it.name))
        };
        let is_asked = moves_for(vip)
            || moves_for(next)
            || (next.name != vip.name && next.addresses != vip.addresses)
            || !next.candidates.iter().any(|it| it == holder)
            || (next.failback.is_some()
                && next.candidates[0] != holder
                && (next.failback, &next.candidates) != (vip.failback, &vip.candidates))
            || old.places(holder).get(&address) != new.places(holder).get(&address);
        let (lost, gap) = (seen.pings_lost, seen.longest_gap_ms);
        let is_hit = if is_asked {
            lost > 0 && gap > LONGEST_PLANNED_GAP_MS
        } else {
            lost > 0 || seen.removals > 0
        };
        is_hit.then(|| {
            let what = if seen.removals > 0 {
                "left"
            } else {
                "stayed on"
            };
            let detail = format!(
                "{address} {what} {holder}, and lost {lost} pings; the longest gap was {gap:.0} ms"
            );
            Broken::new(Guarantee::HitlessUpgrade, detail)
        })
    }
}
