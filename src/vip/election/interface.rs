//! Defines what the driver tells the election.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use crate::etcd::Lease;
use crate::sys::moment::Moment;
use crate::sys::network::Network;
use crate::vip::lease::datagram::Datagram;
use crate::vip::placement::{Intent, UnitsReport, Verdicts};
use crate::vip::store::{News, Snapshot, Versions};

#[derive(Clone, Debug)]
pub enum Event {
    /// etcd has replied to an [`super::Action::Read`] that was issued at `sent`.
    Read {
        sent: Moment,
        snapshot: Arc<Snapshot>,
    },
    /// etcd has replied to an [`super::Action::Write`], whether or not its guards held.
    Written {
        sent: Moment,
        snapshot: Arc<Snapshot>,
    },
    /// The watch has seen a write.
    Changed(News),
    /// An [`super::Action::Heartbeat`] has ended, with the lease that is now alive if it succeeded.
    Leased(Option<Lease>),
    /// etcd has replied to an [`super::Action::Probe`].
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
    /// The kernel has accepted these parts of an [`super::Action::Carry`].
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
    /// The probes of an [`super::Action::Ask`] are sent. These addresses were answered since the last one.
    Answered(BTreeSet<IpAddr>),
    Versions(Versions),
    /// The process will exit as soon as [`super::Election::is_finished`], and another may follow it.
    Parting,
}
