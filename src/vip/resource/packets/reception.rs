//! Makes an interface pass the frames for a virtual MAC up to the classifier, in a way that
//! keeps none of them from the next holder.

use std::io;

use rtnetlink::packet_route::link::LinkFlags;

use super::macs::VirtualMac;
use super::traces::Traces;
use crate::sys::links::{self, Reception};
use crate::sys::netlink::Netlink;

/// A bridge stays promiscuous until holdfast stops for good, since other MACs may need that too.
pub fn listen(netlink: &Netlink, mac: &VirtualMac, is_wanted: bool) -> io::Result<()> {
    let index = links::index(&mac.interface).ok_or(io::ErrorKind::NotFound)?;
    let link = netlink.link(index)?;
    match link.reception() {
        Reception::Filtered => netlink.listen_to(link.index, mac.mac, is_wanted),
        Reception::Promiscuous => {
            if is_wanted && !link.flags.contains(LinkFlags::Promisc) {
                netlink.set_promiscuous(link.index, true)?;
                Traces::note(|it| it.promiscuous.insert(link.index));
            }
            // A daemon of 0.2.0 gave a bridge an entry too.
            netlink.listen_to(link.index, mac.mac, false)
        }
        Reception::Unfiltered | Reception::Impossible => Ok(()),
    }
}
