//! The helper keeps these in step with a VIP's addresses: its routes, its rules, and the entry for
//! its virtual MAC in the interface's filter.

use std::collections::BTreeSet;
use std::io;
use std::net::IpAddr;

use futures_util::FutureExt;

use crate::sys::netlink::Netlink;
use crate::sys::network::Network;
use crate::sys::routes::Tables;
use crate::vip::daemon::fence::macs::VirtualMac;
use crate::vip::daemon::fence::reception::listen;
use crate::vip::resource::reconcile;
use crate::vip::resource::routing::{self, Faults, Outcome, Paths, Routing};

pub struct Dependents {
    paths: Vec<Paths>,
    macs: Vec<VirtualMac>,
    routing: Routing,
    /// The dependents of these addresses are believed to be in the kernel.
    served: BTreeSet<IpAddr>,
    /// An earlier config's routes have been looked for.
    has_swept: bool,
}

impl Dependents {
    pub fn new(paths: Vec<Paths>, macs: Vec<VirtualMac>) -> io::Result<Self> {
        Ok(Self {
            paths,
            macs,
            routing: Routing(Tables::open()?),
            served: BTreeSet::new(),
            has_swept: false,
        })
    }

    /// Follows an addition or a renewal of `addresses`. Returns false if the kernel refused
    /// something, which [`Self::repair`] then reports.
    pub fn add(&mut self, netlink: &Netlink, mut addresses: BTreeSet<IpAddr>) -> bool {
        addresses.retain(|&it| self.served.insert(it));
        let mut is_whole = true;
        for mac in self.macs.iter().filter(|it| it.is_among(&addresses)) {
            is_whole &= listen(netlink, mac, true).is_ok();
        }
        for paths in self.paths.iter().filter(|it| it.is_among(&addresses)) {
            is_whole &= self.routing.add_all(paths);
        }
        is_whole
    }

    /// The kernel has deleted `address` for a moment, and some routes with it.
    pub fn forget(&mut self, address: IpAddr) {
        self.served.remove(&address);
    }

    /// Follows a removal of `addresses`.
    pub fn remove(&mut self, netlink: &Netlink, addresses: &BTreeSet<IpAddr>) {
        self.served.retain(|it| !addresses.contains(it));
        for mac in &self.macs {
            if mac.is_among(addresses) && !mac.is_among(&self.served) {
                let _ = listen(netlink, mac, false);
            }
        }
        for paths in &self.paths {
            if paths.is_among(addresses) && !paths.is_among(&self.served) {
                self.routing.delete_all(paths);
            }
        }
    }

    /// Brings everything in line with the listing, and returns what is still missing.
    pub fn repair(
        &mut self,
        netlink: &Netlink,
        network: &Network,
        warnings: &mut Vec<String>,
    ) -> Faults {
        self.served = network.bounded();
        let mut faults = Faults::new();
        for mac in &self.macs {
            let is_here = mac.is_among(&self.served);
            if let Some(error) = listen(netlink, mac, is_here).err().filter(|_| is_here) {
                let cause = format!("{} does not listen to {}: {error}", mac.interface, mac.mac);
                faults.insert(mac.vip.clone(), cause);
            }
        }
        if self.paths.is_empty() && self.has_swept {
            return faults;
        }
        self.has_swept = true;
        let record = |outcome| match outcome {
            Outcome::Added(it) => {
                warnings.push(format!("{}: added {}, which was missing", it.vip, it.words))
            }
            Outcome::Refused(it, error) => {
                let hint = match error.kind() {
                    io::ErrorKind::AlreadyExists => "; another has the same metric",
                    _ => "",
                };
                let cause = format!("cannot add {}: {error}{hint}", it.words);
                faults.entry(it.vip).or_insert(cause);
            }
            Outcome::Deleted => {}
        };
        let wanted = routing::wanted(&self.paths, network);
        // Netlink does its work within the call.
        if let Some(Err(error)) = reconcile(&self.routing, &wanted, record).now_or_never() {
            let cause = format!("cannot list or delete routes: {error}");
            faults.extend(self.paths.iter().map(|it| (it.vip.clone(), cause.clone())));
        }
        faults
    }
}
