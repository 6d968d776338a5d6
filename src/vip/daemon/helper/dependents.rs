//! The helper keeps these in step with a VIP's addresses: its routes, its rules, and the entry for
//! its virtual MAC in the interface's filter.

use std::collections::BTreeSet;
use std::net::IpAddr;

use crate::sys::netlink::Netlink;
use crate::sys::network::Network;
use crate::vip::resource::packets::macs::VirtualMac;
use crate::vip::resource::packets::reception::listen;
use crate::vip::resource::routing::{Faults, Router};

pub struct Dependents {
    pub router: Router,
    macs: Vec<VirtualMac>,
    /// The MACs of these addresses are believed to be listened to.
    served: BTreeSet<IpAddr>,
}

impl Dependents {
    pub fn new(router: Router, macs: Vec<VirtualMac>) -> Self {
        Self {
            router,
            macs,
            served: BTreeSet::new(),
        }
    }

    /// Follows an addition or a renewal of `addresses`. Returns whether it is time for
    /// [`Self::repair`], as when the kernel has refused something.
    pub fn add(&mut self, netlink: &Netlink, addresses: &BTreeSet<IpAddr>) -> bool {
        let new = addresses - &self.served;
        self.served.extend(&new);
        let mut needs_repair = false;
        for mac in self.macs.iter().filter(|it| it.is_among(&new)) {
            needs_repair |= listen(netlink, mac, true).is_err();
        }
        needs_repair | self.router.add(addresses)
    }

    /// Follows a removal of `addresses`.
    pub fn remove(&mut self, netlink: &Netlink, addresses: &BTreeSet<IpAddr>) {
        self.served.retain(|it| !addresses.contains(it));
        for mac in &self.macs {
            if mac.is_among(addresses) && !mac.is_among(&self.served) {
                let _ = listen(netlink, mac, false);
            }
        }
        self.router.remove(addresses);
    }

    /// Brings everything in line with the listing, and returns what is still missing.
    pub fn repair(
        &mut self,
        netlink: &Netlink,
        network: &mut Network,
        warnings: &mut Vec<String>,
    ) -> Faults {
        self.served = network.bounded();
        let mut faults = self.router.repair(network, warnings);
        for mac in &self.macs {
            let is_here = mac.is_among(&self.served);
            if let Some(error) = listen(netlink, mac, is_here).err().filter(|_| is_here) {
                let cause = format!("{} does not listen to {}: {error}", mac.interface, mac.mac);
                faults.insert(mac.vip.clone(), cause);
            }
        }
        faults
    }
}
