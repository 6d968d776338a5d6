//! Defines what the driver tells the election, and what the election has the driver do.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use crate::etcd::Lease;
use crate::sys::moment::Moment;
use crate::sys::network::{Network, Placed};
use crate::vip::lease::datagram::Datagram;
use crate::vip::lease::{Carry, FenceOrder, PersistedState};
use crate::vip::placement::{Intent, UnitsReport, Verdicts};
use crate::vip::store::{Change, News, Snapshot, Versions};

#[derive(Clone, Debug)]
pub enum Event {
    /// etcd has replied to an [`Action::Read`] that was issued at `sent`.
    Read {
        sent: Moment,
        snapshot: Arc<Snapshot>,
    },
    /// etcd has replied to an [`Action::Write`], whether or not its guards held.
    Written {
        sent: Moment,
        snapshot: Arc<Snapshot>,
    },
    /// The watch has seen a write.
    Changed(News),
    /// An [`Action::Heartbeat`] has ended, with the lease that is now alive if it succeeded.
    Leased(Option<Lease>),
    /// etcd has replied to an [`Action::Probe`].
    LeaseTtl {
        lease: i64,
        remaining_s: i64,
        granted_s: i64,
    },
    Network(Network),
    /// The links with these indexes have changed, and can pass traffic.
    LinksChanged(BTreeSet<u32>),
    /// This says, by the VIP's name, why the kernel lacks one of its routes or rules.
    Routing(BTreeMap<String, String>),
    /// This is the last that the supervisor has said of the units in `run`.
    Units(UnitsReport),
    Intent(Intent),
    Verdicts(Verdicts),
    /// This says, by the check's id, why each check that is failing still counts as passing.
    Excuses(BTreeMap<String, String>),
    /// This says why the node cannot store its state, or is `None` if it can.
    Storage(Option<String>),
    /// The kernel has accepted these parts of an [`Action::Carry`].
    Carried(Vec<IpAddr>),
    /// The kernel would not add an address.
    Refused {
        address: IpAddr,
        reason: String,
    },
    /// A datagram for this node has arrived, and [`super::Election::secret`] authenticates it.
    Received(Datagram),
    /// This says why the node cannot use its UDP port, or is `None` if it can.
    Port(Option<String>),
    /// This process's fence is on every VIP's interface, or else this says why it is not.
    Fence(Result<(), String>),
    /// This says whether this node's machine runs etcd's leader.
    LeadsEtcd(bool),
    /// The probes of an [`Action::Ask`] are sent. These addresses were answered since the last one.
    Answered(BTreeSet<IpAddr>),
    Versions(Versions),
    /// The process will exit as soon as [`super::Election::is_finished`], and another may follow it.
    Parting,
}

/// The driver performs these in order. Safety needs a `Save` or a `Fence` to have succeeded before
/// the next action begins. A `Drop` must by then have closed the fence for its addresses, and must
/// have removed them before the next `Write`.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Log(String),
    Save(PersistedState),
    /// The driver removes these addresses from every interface.
    Drop(Vec<IpAddr>),
    /// The driver removes this one copy of an address.
    Evict(Placed),
    Carry(Vec<Carry>),
    Write(Vec<Change>),
    Read,
    /// The driver keeps this lease alive, or gets a new one if there is none.
    Heartbeat(Option<Lease>),
    /// The driver asks how much of a peer's lease remains.
    Probe(i64),
    Fence(FenceOrder),
    Send(Datagram),
    /// The driver probes the link for these addresses, and for the tiebreaker.
    Ask(Vec<IpAddr>),
    /// The driver forgets that the operator has forced this VIP.
    Unforce(String),
}
