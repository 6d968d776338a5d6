//! The prober asks the link whether any other machine answers for an address.
//!
//! A probe changes no neighbour's cache entry for that address. Only the fields at fixed offsets of
//! an answer are read.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddrV6};
use std::os::fd::AsRawFd;

use nix::ifaddrs::getifaddrs;
use nix::libc::ETH_P_ARP;
use nix::sys::socket::{MsgFlags, sendto};
use socket2::{Domain, Protocol, Socket, Type};

use super::announce::{Link, Mac, arp_request};
use super::reachability::{own_addresses, question};

/// A socket's buffer holds fewer frames than this, so reading ends even during a flood.
pub(super) const MAX_FRAMES: usize = 1024;
pub(super) const ARP_REPLY: u8 = 2;
pub(super) const ADVERTISEMENT: u8 = 136;

pub struct Prober {
    arp: Socket,
    /// This is `None` on a kernel with no IPv6.
    icmpv6: Option<Socket>,
}

impl Prober {
    pub fn open() -> io::Result<Self> {
        let raw = Type::RAW.nonblocking();
        let icmpv6 = Socket::new(Domain::IPV6, raw, Some(Protocol::ICMPV6)).ok();
        if let Some(socket) = &icmpv6 {
            socket.set_multicast_hops_v6(255)?;
            socket.set_multicast_loop_v6(false)?;
        }
        Ok(Self {
            arp: packet_socket(ETH_P_ARP)?,
            icmpv6,
        })
    }

    /// Sends a probe for each address. The caller reads [`Self::answers`] just before, to empty the
    /// sockets, and again a moment later.
    ///
    /// A probe that cannot be sent is left out, because a link that is down is reported elsewhere.
    pub fn ask(&self, interface: &str, addresses: &[IpAddr]) -> io::Result<()> {
        // RFC 5227 section 2.1.1 defines this probe.
        let probe = |mac, address| arp_request(mac, Ipv4Addr::UNSPECIFIED, address);
        Link::find(interface)?.inspect(|link| self.send(link, addresses, probe));
        Ok(())
    }

    /// Asks for addresses that are other machines' own. A machine that is starting would take a probe
    /// for a conflict, so these are ordinary requests, from no address that `is_shared`.
    pub fn ask_neighbours(
        &self,
        interface: &str,
        addresses: &[IpAddr],
        is_shared: impl Fn(&IpAddr) -> bool,
    ) -> io::Result<()> {
        if let Some(link) = Link::find(interface)? {
            let mut own = own_addresses(link.address.ifindex())?;
            own.retain(|(address, _)| !is_shared(address));
            self.send(&link, addresses, |mac, it| question(mac, &own, it.into()));
        }
        Ok(())
    }

    fn send(&self, link: &Link, addresses: &[IpAddr], request: impl Fn(Mac, Ipv4Addr) -> Vec<u8>) {
        let (mac, link) = (link.mac, link.address);
        for &address in addresses {
            match (address, &self.icmpv6) {
                (IpAddr::V4(address), _) => {
                    let frame = request(mac, address);
                    let _ = sendto(self.arp.as_raw_fd(), &frame, &link, MsgFlags::empty());
                }
                (IpAddr::V6(address), Some(socket)) => {
                    let group =
                        SocketAddrV6::new(solicited_node(address), 0, 0, link.ifindex() as u32);
                    let _ = socket.send_to(&solicitation(mac, address), &group.into());
                }
                (IpAddr::V6(_), None) => {}
            }
        }
    }

    /// Returns the other machines that have answered for an address since the last call.
    pub fn answers(&self) -> io::Result<BTreeMap<IpAddr, Mac>> {
        let mut answers = drain(&self.arp, arp_reply);
        if let Some(socket) = &self.icmpv6 {
            answers.extend(drain(socket, solicited_advertisement));
        }
        if !answers.is_empty() {
            // A second interface on the same link answers for this machine's own addresses.
            let own = getifaddrs()?.filter_map(|it| it.address?.as_link_addr()?.addr());
            let own: BTreeSet<Mac> = own.collect();
            answers.retain(|(_, mac)| !own.contains(mac));
        }
        Ok(answers.into_iter().collect())
    }
}

pub(super) fn packet_socket(protocol: i32) -> io::Result<Socket> {
    let protocol = Protocol::from(i32::from((protocol as u16).to_be()));
    Socket::new(Domain::PACKET, Type::RAW.nonblocking(), Some(protocol))
}

fn drain(mut socket: &Socket, parse: fn(&[u8]) -> Option<(IpAddr, Mac)>) -> Vec<(IpAddr, Mac)> {
    let mut buffer = [0; 64];
    let frames =
        std::iter::from_fn(|| socket.read(&mut buffer).ok().map(|it| parse(&buffer[..it])));
    frames.take(MAX_FRAMES).flatten().collect()
}

pub(super) fn field<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

/// Parses an ARP reply. A gratuitous one, whose target is its sender, answers no question.
pub(super) fn arp_reply(frame: &[u8]) -> Option<(IpAddr, Mac)> {
    let (sender, target) = (field::<4>(frame, 28)?, field(frame, 38)?);
    let is_reply = field(frame, 12)? == [0x08, 0x06, 0, 1, 0x08, 0, 6, 4, 0, ARP_REPLY];
    (is_reply && sender != target).then_some((sender.into(), field(frame, 22)?))
}

fn solicited_advertisement(message: &[u8]) -> Option<(IpAddr, Mac)> {
    let has_mac = field(message, 24)? == [2, 1];
    has_mac.then_some((solicited_target(message)?, field(message, 26)?))
}

/// Returns the address that a neighbour advertisement is about. An unsolicited one is no answer, as
/// it does not show that the link works in both directions.
pub(super) fn solicited_target(message: &[u8]) -> Option<IpAddr> {
    const SOLICITED: u8 = 0x40;
    let [kind, _, _, _, flags] = field(message, 0)?;
    (kind == ADVERTISEMENT && flags & SOLICITED != 0).then_some(field::<16>(message, 8)?.into())
}

/// Builds the message of RFC 4861 section 4.3. The kernel adds the checksum.
pub(super) fn solicitation(mac: Mac, address: Ipv6Addr) -> Vec<u8> {
    [
        &[135, 0, 0, 0, 0, 0, 0, 0][..],
        &address.octets(),
        &[1, 1],
        &mac,
    ]
    .concat()
}

pub(super) fn solicited_node(address: Ipv6Addr) -> Ipv6Addr {
    let prefix = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 1, 0xff00, 0);
    Ipv6Addr::from_bits(prefix.to_bits() | address.to_bits() & 0xff_ffff)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAC: Mac = [2, 0, 0, 0, 0, 9];

    #[test]
    fn only_a_whole_reply_to_a_question_is_an_answer() {
        let address = Ipv4Addr::new(192, 0, 2, 50);
        let mut frame = arp_request(MAC, address, Ipv4Addr::UNSPECIFIED);
        assert_eq!(arp_reply(&frame), None);
        frame[21] = 2;
        assert_eq!(arp_reply(&frame), Some((address.into(), MAC)));
        assert!((0..frame.len()).all(|length| arp_reply(&frame[..length]).is_none()));
        frame.copy_within(28..32, 38);
        assert_eq!(arp_reply(&frame), None);
    }
}
