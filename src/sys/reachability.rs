//! Asks whether one neighbour answers ARP or neighbour solicitations on an interface.
//!
//! The frames are made here, so the interface needs no address in the neighbour's subnet, and no
//! cache can answer in its place.

use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::ifaddrs::getifaddrs;
use nix::libc;
use nix::sys::socket::{LinkAddr, MsgFlags, SockaddrStorage, recvfrom, sendto};
use socket2::{SockFilter, Socket};
use tokio::io::Interest;
use tokio::net::UnixDatagram;
use tokio::sync::broadcast;
use tokio::time::interval;

use super::announce::{ICMPV6, Link, Mac, arp_request, icmpv6_frame};
use super::neighbours::{
    ADVERTISEMENT, ARP_REPLY, MAX_FRAMES, arp_reply, field, packet_socket, solicitation,
    solicited_node, solicited_target,
};

/// The filters pass this many bytes of a frame, which is all that is parsed.
const FRAME_BYTES: usize = 96;
/// A link with no IPv4 address asks from this one, which RFC 3927 lets no host choose.
const NOBODY: Ipv4Addr = Ipv4Addr::new(169, 254, 255, 254);

/// Opening these needs `CAP_NET_RAW`, and using them needs nothing. No command inherits them.
#[derive(Default)]
pub struct Sockets {
    arp: Option<Socket>,
    ipv6: Option<Socket>,
}

/// Any number of questions can share one of these.
pub struct Asker {
    arp: Option<UnixDatagram>,
    ipv6: Option<UnixDatagram>,
    /// Whoever reads an answer passes it to all, with the index of its interface.
    answers: broadcast::Sender<(usize, IpAddr)>,
}

impl Sockets {
    /// Opens only what asking for these `neighbours` takes.
    pub fn open(neighbours: &[IpAddr]) -> io::Result<Self> {
        let arp = || open(libc::ETH_P_ARP, &[(21, ARP_REPLY)]);
        let ipv6 = || open(libc::ETH_P_IPV6, &[(20, ICMPV6), (54, ADVERTISEMENT)]);
        let has = |family: fn(&IpAddr) -> bool| neighbours.iter().any(family);
        Ok(Self {
            arp: has(IpAddr::is_ipv4).then(arp).transpose()?,
            ipv6: has(IpAddr::is_ipv6).then(ipv6).transpose()?,
        })
    }

    /// The result belongs to the calling thread's runtime.
    pub fn register(self) -> io::Result<Asker> {
        // Only the readiness of these is used, so the kind of socket does not matter.
        let register = |it: Socket| UnixDatagram::from_std(OwnedFd::from(it).into());
        Ok(Asker {
            arp: self.arp.map(register).transpose()?,
            ipv6: self.ipv6.map(register).transpose()?,
            answers: broadcast::Sender::new(MAX_FRAMES),
        })
    }
}

impl Asker {
    /// Asks at every `period`, and returns when `neighbour` answers. No question comes from one of
    /// the `shared` addresses, since that would draw its traffic here. `source` serves if the interface
    /// has no address in an IPv4 neighbour's subnet.
    pub async fn ask(
        &self,
        interface: &str,
        neighbour: IpAddr,
        source: Option<Ipv4Addr>,
        shared: &BTreeSet<IpAddr>,
        period: Duration,
    ) -> Result<()> {
        let socket = match neighbour {
            IpAddr::V4(_) => &self.arp,
            IpAddr::V6(_) => &self.ipv6,
        };
        let socket = socket.as_ref().context("no socket is open for it")?;
        let Link { address: link, mac } = Link::find(interface)?
            .with_context(|| format!("{interface} is missing, or is no Ethernet link with ARP"))?;
        let mut own = own_addresses(link.ifindex())?;
        own.retain(|(address, _)| !shared.contains(address));
        let source = source.filter(|&it| !shared.contains(&it.into()));
        // With this mask it is in every subnet, so only a real address in the neighbour's comes first.
        own.extend(source.map(|it| (it.into(), Ipv4Addr::UNSPECIFIED.into())));
        let frame = question(mac, &own, neighbour);
        // What is waiting answers an earlier question.
        let _ = (0..MAX_FRAMES).try_for_each(|_| self.pass_on(socket));
        let mut answers = self.answers.subscribe();
        let mut ticks = interval(period);
        loop {
            tokio::select! {
                answer = answers.recv() => if answer == Ok((link.ifindex(), neighbour)) {
                    return Ok(());
                },
                read = socket.async_io(Interest::READABLE, || self.pass_on(socket)) => read?,
                _ = ticks.tick() => {
                    sendto(socket.as_raw_fd(), &frame, &link, MsgFlags::empty())
                        .with_context(|| format!("cannot send on {interface}"))?;
                }
            }
        }
    }

    /// Reads one frame.
    fn pass_on(&self, socket: &UnixDatagram) -> io::Result<()> {
        let mut buffer = [0; FRAME_BYTES];
        let (length, from) = recvfrom::<LinkAddr>(socket.as_raw_fd(), &mut buffer)?;
        let from = from.filter(|it| it.pkttype() != libc::PACKET_OTHERHOST);
        if let Some(answer) = from.map(|it| it.ifindex()).zip(answerer(&buffer[..length])) {
            let _ = self.answers.send(answer);
        }
        Ok(())
    }
}

/// Opens a socket for the frames of `protocol` that have each of the `bytes` at its offset.
fn open(protocol: i32, bytes: &[(u32, u8)]) -> io::Result<Socket> {
    use libc::{BPF_ABS, BPF_B, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET};
    let step = |code: u32, skip, operand| SockFilter::new(code as u16, skip, 0, operand);
    let test = |&(offset, value): &(u32, u8)| {
        [
            step(BPF_LD | BPF_B | BPF_ABS, 0, offset),
            step(BPF_JMP | BPF_JEQ, 1, value.into()),
            step(BPF_RET, 0, 0),
        ]
    };
    let accept = step(BPF_RET, 0, FRAME_BYTES as u32);
    let socket = packet_socket(protocol)?;
    socket.attach_filter(&Vec::from_iter(bytes.iter().flat_map(test).chain([accept])))?;
    Ok(socket)
}

/// Returns each address of an interface, with its netmask.
pub(super) fn own_addresses(index: usize) -> io::Result<Vec<(IpAddr, IpAddr)>> {
    let ip = |it: SockaddrStorage| {
        let v4 = it.as_sockaddr_in().map(|it| IpAddr::V4(it.ip()));
        v4.or(it.as_sockaddr_in6().map(|it| IpAddr::V6(it.ip())))
    };
    let all = Vec::from_iter(getifaddrs()?);
    let link = all.iter().find(|it| {
        let link = it.address.as_ref().and_then(|it| it.as_link_addr());
        link.is_some_and(|it| it.ifindex() == index)
    });
    let own = all
        .iter()
        .filter(|it| link.is_some_and(|link| link.interface_name == it.interface_name));
    Ok(own
        .filter_map(|it| Some((ip(it.address?)?, ip(it.netmask?)?)))
        .collect())
}

pub(super) fn question(mac: Mac, own: &[(IpAddr, IpAddr)], neighbour: IpAddr) -> Vec<u8> {
    match neighbour {
        IpAddr::V4(neighbour) => {
            let mut own = own.iter().filter_map(|it| match *it {
                (IpAddr::V4(own), IpAddr::V4(mask)) => Some((own, own & mask == neighbour & mask)),
                _ => None,
            });
            let beside = own.clone().find(|&(_, is_beside)| is_beside);
            // A question from 0.0.0.0 is the probe of RFC 5227. A neighbour that is starting would
            // take it for a rival's, and refuse its own address.
            let source = beside.or(own.next()).map_or(NOBODY, |(own, _)| own);
            arp_request(mac, source, neighbour)
        }
        IpAddr::V6(neighbour) => {
            let source = own.iter().find_map(|it| match it.0 {
                IpAddr::V6(own) if own.is_unicast_link_local() => Some(own),
                _ => None,
            });
            let (source, group) = (source.unwrap_or(link_local(mac)), solicited_node(neighbour));
            icmpv6_frame(mac, source, group, solicitation(mac, neighbour))
        }
    }
}

/// Returns the address that RFC 4291 derives from a MAC, which no other machine has.
fn link_local([a, b, c, d, e, f]: Mac) -> Ipv6Addr {
    let id = u64::from_be_bytes([a ^ 2, b, c, 0xff, 0xfe, d, e, f]);
    Ipv6Addr::from_bits(0xfe80 << 112 | u128::from(id))
}

/// Returns the address that a frame answers for.
fn answerer(frame: &[u8]) -> Option<IpAddr> {
    match field(frame, 12)? == [0x86, 0xdd] && field(frame, 20)? == [ICMPV6, 255] {
        true => solicited_target(frame.get(54..)?),
        false => arp_reply(frame).map(|(sender, _)| sender),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAC: Mac = [2, 0, 0, 0, 0, 9];

    fn ip(text: &str) -> IpAddr {
        text.parse().unwrap()
    }

    #[test]
    fn a_question_comes_from_the_best_address_that_there_is_and_is_no_probe() {
        let own = [(ip("192.0.2.11"), ip("255.255.255.0"))];
        let source = |own, neighbour| field::<4>(&question(MAC, own, ip(neighbour)), 28).unwrap();
        let two = [own[0], (ip("198.51.100.9"), ip("255.255.255.0"))];
        assert_eq!(source(&two[..], "198.51.100.1"), [198, 51, 100, 9]);
        assert_eq!(source(&own[..], "198.51.100.1"), [192, 0, 2, 11]);
        assert_eq!(source(&[], "198.51.100.1"), [169, 254, 255, 254]);
        let frame = question(MAC, &own, ip("2001:db8::1"));
        assert_eq!(
            IpAddr::from(field::<16>(&frame, 22).unwrap()),
            ip("fe80::ff:fe00:9")
        );
    }

    #[test]
    fn only_a_whole_answer_counts_and_an_announcement_is_none() {
        let gateway = Ipv4Addr::new(192, 0, 2, 1);
        let reply = |target| {
            let mut frame = arp_request(MAC, gateway, target);
            frame[21] = ARP_REPLY;
            frame
        };
        assert_eq!(answerer(&reply(gateway)), None);

        let mut advertisement = question(MAC, &[], ip("2001:db8::1"));
        advertisement[54] = ADVERTISEMENT;
        assert_eq!(answerer(&advertisement), None);
        advertisement[58] = 0x40;

        let answers = [
            (&reply(Ipv4Addr::UNSPECIFIED)[..], "192.0.2.1"),
            (&advertisement[..78], "2001:db8::1"),
        ];
        for (frame, address) in answers {
            assert_eq!(answerer(frame), Some(ip(address)));
            assert!((0..frame.len()).all(|length| answerer(&frame[..length]).is_none()));
        }
    }
}
