//! Defines what a node remembers across a restart of its daemon, and forgets at a reboot.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::etcd::Lease;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PersistedState {
    pub lease: Option<Lease>,
    /// The stored format has its own name for this field.
    #[serde(rename = "tickets")]
    pub own_claims: BTreeMap<IpAddr, OwnClaim>,
}

/// The node keeps this for each claim that it has asked for, holds or is releasing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OwnClaim {
    pub token: String,
    pub stage: Stage,
}

/// A claim moves only forward through these, and its token is never used again.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// A claim with this token has been sent, and may yet commit.
    Sought,
    /// etcd has shown the claim with this token. Only this stage may carry the address.
    Held,
    /// The token may still mark the claim released, but may never carry the address again.
    Leaving,
}

impl PersistedState {
    pub fn stage(&self, address: IpAddr) -> Option<Stage> {
        self.own_claims
            .get(&address)
            .map(|own_claim| own_claim.stage)
    }

    pub fn holds(&self, address: IpAddr) -> bool {
        self.stage(address) == Some(Stage::Held)
    }

    /// Returns whether this node holds `address`, or has yet to mark its claim released.
    pub fn owns(&self, address: IpAddr) -> bool {
        self.stage(address).is_some_and(|it| it != Stage::Sought)
    }

    pub fn at(&self, stage: Stage) -> impl Iterator<Item = IpAddr> {
        let matching = self
            .own_claims
            .iter()
            .filter(move |(_, own_claim)| own_claim.stage == stage);
        matching.map(|(&address, _)| address)
    }
}
