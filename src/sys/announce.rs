//! This module sends gratuitous ARP and unsolicited neighbour advertisements, which the kernel does
//! not send itself.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::fd::{AsRawFd, OwnedFd};

use nix::ifaddrs::getifaddrs;
use nix::net::if_::InterfaceFlags;
use nix::sys::socket::{
    AddressFamily, LinkAddr, MsgFlags, SockFlag, SockType, sendto, setsockopt, socket, sockopt,
};

use super::links;

pub type Mac = [u8; 6];

const ARPHRD_ETHER: u16 = 1;
/// A buffer of this many bytes holds a frame for every address while the link sends the first.
const SEND_BUFFER: usize = 2 << 20;
pub(super) const ICMPV6: u8 = 58;
const ALL_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);

/// This packet socket receives nothing. It stays open because closing one takes milliseconds.
pub struct Announcer(OwnedFd);

/// A link is an Ethernet interface that uses ARP.
pub struct Link {
    pub address: LinkAddr,
    pub mac: Mac,
}

impl Link {
    pub fn find(interface: &str) -> io::Result<Option<Self>> {
        let index = links::index(interface).unwrap_or(0) as usize;
        let address = getifaddrs()?
            .filter(|it| !it.flags.contains(InterfaceFlags::IFF_NOARP))
            .filter_map(|it| it.address?.as_link_addr().copied())
            .find(|link| link.ifindex() == index && link.hatype() == ARPHRD_ETHER);
        let mac = address.and_then(|it| it.addr());
        Ok(address.zip(mac).map(|(address, mac)| Self { address, mac }))
    }
}

impl Announcer {
    pub fn open() -> io::Result<Self> {
        let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
        let socket = socket(AddressFamily::Packet, SockType::Raw, flags, None)?;
        // A container may not raise this. A frame that then finds no room is reported.
        let _ = setsockopt(&socket, sockopt::SndBufForce, &SEND_BUFFER);
        Ok(Self(socket))
    }

    /// Tells the link that `addresses` are here. A link with no neighbours to tell is skipped.
    pub fn announce(&self, interface: &str, addresses: &[IpAddr]) -> io::Result<()> {
        let Some(Link { address: link, mac }) = Link::find(interface)? else {
            return Ok(());
        };
        let router =
            links::setting("ipv6", &links::primary_name(interface), "forwarding") == Some(true);
        for &address in addresses {
            let frame = match address {
                // RFC 5227 section 2.3 defines this announcement.
                IpAddr::V4(address) => arp_request(mac, address, address),
                IpAddr::V6(address) => neighbour_advertisement(mac, address, router),
            };
            sendto(self.0.as_raw_fd(), &frame, &link, MsgFlags::empty())?;
        }
        Ok(())
    }
}

pub fn arp_request(mac: Mac, sender: Ipv4Addr, target: Ipv4Addr) -> Vec<u8> {
    let ethernet = [&[0xff; 6][..], &mac, &[0x08, 0x06]].concat();
    let request_for_ipv4 = [0, 1, 0x08, 0, 6, 4, 0, 1];
    [
        &ethernet[..],
        &request_for_ipv4,
        &mac,
        &sender.octets(),
        &[0; 6],
        &target.octets(),
    ]
    .concat()
}

/// Builds the frame of RFC 4861 section 7.2.6. A router must set `router`, or hosts would drop it
/// from their lists.
fn neighbour_advertisement(mac: Mac, address: Ipv6Addr, router: bool) -> Vec<u8> {
    const OVERRIDE: u8 = 0x20;
    let flags = OVERRIDE | if router { 0x80 } else { 0 };
    let target_mac_option = [2, 1];
    let message = [
        &[136, 0, 0, 0, flags, 0, 0, 0][..],
        &address.octets(),
        &target_mac_option,
        &mac,
    ]
    .concat();
    icmpv6_frame(mac, address, ALL_NODES, message)
}

/// Builds the frame that takes a message of neighbour discovery to a multicast `group`.
pub(super) fn icmpv6_frame(
    mac: Mac,
    source: Ipv6Addr,
    group: Ipv6Addr,
    mut message: Vec<u8>,
) -> Vec<u8> {
    let group = group.octets();
    let (ends, length) = ([source.octets(), group].concat(), message.len() as u8);
    let sum = checksum(&[&ends[..], &[0, length, 0, ICMPV6], &message].concat());
    message[2..4].copy_from_slice(&sum.to_be_bytes());
    let ethernet = [&[0x33, 0x33][..], &group[12..], &mac, &[0x86, 0xdd]].concat();
    let header = [0x60, 0, 0, 0, 0, length, ICMPV6, 255];
    [&ethernet[..], &header, &ends, &message].concat()
}

/// Returns the Internet checksum of an even number of bytes.
fn checksum(bytes: &[u8]) -> u16 {
    !bytes.as_chunks().0.iter().fold(0u16, |sum, &word| {
        let (sum, carry) = sum.overflowing_add(u16::from_be_bytes(word));
        sum + u16::from(carry)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAC: Mac = [2, 0, 0, 0, 0, 9];

    #[test]
    fn checksum_matches_the_example_of_rfc_1071() {
        assert_eq!(
            checksum(&[0x00, 0x01, 0xf2, 0x03, 0xf4, 0xf5, 0xf6, 0xf7]),
            !0xddf2
        );
    }

    #[test]
    fn arp_names_the_address_as_sender_and_target() {
        let address = Ipv4Addr::new(192, 0, 2, 50);
        let frame = arp_request(MAC, address, address);
        assert_eq!(frame[22..32], [2, 0, 0, 0, 0, 9, 192, 0, 2, 50]);
        assert_eq!(frame[38..], [192, 0, 2, 50]);
    }

    #[test]
    fn advertisement_overrides_and_says_router_only_when_forwarding() {
        let frame = |router| neighbour_advertisement(MAC, "2001:db8::50".parse().unwrap(), router);
        assert_eq!((frame(false)[58], frame(true)[58]), (0x20, 0xa0));
        assert_eq!(frame(false)[78..], [2, 1, 2, 0, 0, 0, 0, 9]);
    }
}
