//! What a node remembers across a restart of its daemon, and forgets at a reboot.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Memory {
    pub lease: Option<Lease>,
    pub tickets: BTreeMap<IpAddr, Ticket>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lease {
    pub id: i64,
    pub ttl_s: u64,
}

/// This node's side of a claim.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ticket {
    pub token: String,
    pub stage: Stage,
}

/// A ticket moves only forward through these, and its token is never used again.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// A claim with this token has been sent, and may yet commit.
    Sought,
    Held,
    /// The token may still mark the claim released, but may never carry the address again.
    Leaving,
}

impl Memory {
    pub fn stage(&self, address: IpAddr) -> Option<Stage> {
        self.tickets.get(&address).map(|ticket| ticket.stage)
    }

    pub fn holds(&self, address: IpAddr) -> bool {
        self.stage(address) == Some(Stage::Held)
    }

    /// Whether it is held, or is yet to be marked released.
    pub fn answers_for(&self, address: IpAddr) -> bool {
        self.stage(address).is_some_and(|it| it != Stage::Sought)
    }

    pub fn at(&self, stage: Stage) -> impl Iterator<Item = IpAddr> {
        let matching = self
            .tickets
            .iter()
            .filter(move |(_, ticket)| ticket.stage == stage);
        matching.map(|(&address, _)| address)
    }
}
