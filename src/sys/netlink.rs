//! This module lists, adds and deletes the kernel's addresses.
//!
//! The kernel does such work within the call that asks for it, so nothing here is asynchronous.

use std::collections::BTreeMap;
use std::io;
use std::net::IpAddr;
use std::time::Duration;

use nix::errno::Errno;
use nix::ifaddrs::getifaddrs;
use nix::net::if_::{InterfaceFlags, if_indextoname, if_nametoindex};
use rtnetlink::packet_core::{
    NLM_F_ACK, NLM_F_CREATE, NLM_F_DUMP, NLM_F_DUMP_INTR, NLM_F_REPLACE, NLM_F_REQUEST,
    NetlinkDeserializable, NetlinkMessage, NetlinkPayload,
};
use rtnetlink::packet_route::address::{
    AddressAttribute, AddressFlags, AddressMessage, AddressProtocol, CacheInfo,
};
use rtnetlink::packet_route::{AddressFamily, RouteNetlinkMessage};
use rtnetlink::sys::{Socket, SocketAddr, protocols::NETLINK_ROUTE};

use super::network::{Network, Placed, host_prefix};

/// This protocol number marks an address as holdfast's. `ip address` shows it as `proto 0x68`.
pub const MARK: u8 = b'h';
/// The kernel's refusals of this many requests fit in the socket's buffer.
pub const BATCH: usize = 64;
/// The kernel sends no larger part of a listing.
const LARGEST_DATAGRAM: usize = 32 << 10;
/// After this many listings in a row that a change has interrupted, the last is taken as it is.
const MAX_LISTINGS: usize = 20;

type Message = NetlinkMessage<RouteNetlinkMessage>;

pub struct Netlink(Socket);

/// An addition adds an address, or resets the lifetime of one that is there.
pub struct Addition<'a> {
    pub interface: &'a str,
    /// If this is set, it stands for the interface, whatever has that name now.
    pub index: Option<u32>,
    pub address: IpAddr,
    pub lifetime: Duration,
}

struct Listing {
    addresses: Vec<(Placed, AddressMessage)>,
    /// This is false if addresses changed during the listing, which can make the kernel skip one.
    is_complete: bool,
}

/// Returns whether each interface can pass traffic.
pub fn links() -> io::Result<BTreeMap<String, bool>> {
    let flags = link_flags()?.into_iter();
    Ok(flags
        .map(|(name, flags)| (name, is_usable(flags)))
        .collect())
}

/// Lists this node's interfaces and addresses through a new socket.
pub fn network() -> io::Result<Network> {
    Netlink::open()?.network()
}

impl Netlink {
    pub fn open() -> io::Result<Self> {
        let mut socket = Socket::new(NETLINK_ROUTE)?;
        socket.bind_auto()?;
        socket.connect(&SocketAddr::new(0, 0))?;
        Ok(Self(socket))
    }

    pub fn network(&self) -> io::Result<Network> {
        let mut listing = self.list()?;
        for _ in 1..MAX_LISTINGS {
            if listing.is_complete {
                break;
            }
            listing = self.list()?;
        }
        let mut network = Network {
            addresses: listing.addresses.into_iter().map(|(it, _)| it).collect(),
            ..Network::default()
        };
        let no_neighbours = InterfaceFlags::IFF_NOARP | InterfaceFlags::IFF_LOOPBACK;
        for (name, flags) in link_flags()? {
            if flags.intersects(no_neighbours) {
                network.without_neighbours.insert(name.clone());
            }
            if ipv6_setting(&name, "disable_ipv6") != Some(false) {
                network.without_ipv6.insert(name.clone());
            }
            network.links.insert(name, is_usable(flags));
        }
        Ok(network)
    }

    /// Adds at most [`BATCH`] addresses, each alone in its subnet and never chosen as a source.
    /// Returns the kernel's answer to each.
    pub fn add(&self, additions: &[Addition]) -> io::Result<Vec<io::Result<()>>> {
        let mut indexes = BTreeMap::new();
        let request = |it: &Addition| {
            // No interface has the index zero, so the kernel refuses it with the right error.
            let index = indexes.entry(it.interface.to_owned());
            let find = || it.index.or_else(|| if_nametoindex(it.interface).ok());
            let index = *index.or_insert_with(|| find().unwrap_or(0));
            let mut times = CacheInfo::default();
            times.ifa_valid = u32::try_from(it.lifetime.as_secs()).map_err(io::Error::other)?;
            let mut message = host_address(index, it.address);
            message.attributes.extend([
                AddressAttribute::CacheInfo(times),
                AddressAttribute::Protocol(AddressProtocol::Other(MARK)),
            ]);
            if it.address.is_ipv6() {
                let flags = AddressFlags::Nodad | AddressFlags::Noprefixroute;
                message.attributes.push(AddressAttribute::Flags(flags));
            }
            Ok(RouteNetlinkMessage::NewAddress(message))
        };
        let requests = additions.iter().map(request).collect::<io::Result<_>>()?;
        self.change(requests, NLM_F_CREATE | NLM_F_REPLACE)
    }

    /// Deletes addresses from where [`Self::add`] puts them. That needs no listing.
    pub fn delete_added<'a>(
        &self,
        places: impl Iterator<Item = (&'a str, IpAddr)>,
    ) -> io::Result<()> {
        let mut indexes = BTreeMap::new();
        let message = |(interface, address)| {
            let index = indexes
                .entry(interface)
                .or_insert_with(|| if_nametoindex(interface).ok());
            Some(host_address((*index)?, address))
        };
        self.delete_each(places.filter_map(message).collect())
            .map(drop)
    }

    /// Deletes every address that `chosen` picks, and returns them once a listing shows none.
    pub fn delete(&self, chosen: impl Fn(&Placed) -> bool) -> io::Result<Vec<Placed>> {
        let mut deleted = Vec::new();
        let mut interrupted = 0;
        // Only a program that puts the addresses back as fast as they go can use up these rounds.
        for _ in 0..MAX_LISTINGS * 10 {
            let Listing {
                mut addresses,
                is_complete,
            } = self.list()?;
            addresses.retain(|(placed, _)| chosen(placed));
            interrupted = if addresses.is_empty() {
                interrupted + 1
            } else {
                0
            };
            if addresses.is_empty() && (is_complete || interrupted == MAX_LISTINGS) {
                return Ok(deleted);
            }
            let (places, messages): (Vec<_>, _) = addresses.into_iter().unzip();
            let outcomes = places.into_iter().zip(self.delete_each(messages)?);
            deleted.extend(outcomes.filter_map(|(placed, was_there)| was_there.then_some(placed)));
        }
        Err(io::Error::other("something keeps adding the address again"))
    }

    /// Deletes the addresses, and returns whether each was there.
    fn delete_each(&self, messages: Vec<AddressMessage>) -> io::Result<Vec<bool>> {
        let mut were_there = Vec::new();
        for batch in messages.chunks(BATCH) {
            let requests = batch.iter().cloned().map(RouteNetlinkMessage::DelAddress);
            for answer in self.change(requests.collect(), 0)? {
                match answer {
                    Err(error) if !is_gone(&error) => return Err(error),
                    answer => were_there.push(answer.is_ok()),
                }
            }
        }
        Ok(were_there)
    }

    /// Sends the requests at once. The kernel answers those that fail, and the last in any case.
    fn change(
        &self,
        requests: Vec<RouteNetlinkMessage>,
        flags: u16,
    ) -> io::Result<Vec<io::Result<()>>> {
        let mut answers: Vec<_> = requests.iter().map(|_| Ok(())).collect();
        let Some(last) = requests.len().checked_sub(1) else {
            return Ok(answers);
        };
        let mut bytes = Vec::new();
        for (number, request) in requests.into_iter().enumerate() {
            let acknowledge = if number == last { NLM_F_ACK } else { 0 };
            encode(request, flags | acknowledge, number, &mut bytes);
        }
        self.0.send(&bytes, 0)?;
        self.receive(|message: Message| {
            let number = message.header.sequence_number as usize;
            if let NetlinkPayload::Error(error) = message.payload
                && let Some(answer) = answers.get_mut(number).filter(|_| error.code.is_some())
            {
                *answer = Err(error.to_io());
            }
            Ok(number == last)
        })?;
        Ok(answers)
    }

    pub(super) fn change_one(&self, request: RouteNetlinkMessage, flags: u16) -> io::Result<()> {
        self.change(vec![request], flags)?.into_iter().collect()
    }

    fn list(&self) -> io::Result<Listing> {
        let request = RouteNetlinkMessage::GetAddress(AddressMessage::default());
        let mut addresses = Vec::new();
        let mut names = BTreeMap::new();
        let is_complete = self.dump_each(request, |record| {
            if let RouteNetlinkMessage::NewAddress(message) = record {
                let index = message.header.index;
                if let Ok(name) = names.entry(index).or_insert_with(|| if_indextoname(index)) {
                    let placed = placed(&message, name.to_string_lossy().into_owned());
                    addresses.extend(placed.map(|it| (it, message)));
                }
            }
        })?;
        Ok(Listing {
            addresses,
            is_complete,
        })
    }

    pub(super) fn dump<T: NetlinkDeserializable>(
        &self,
        request: RouteNetlinkMessage,
    ) -> io::Result<Vec<T>> {
        let mut records = Vec::new();
        self.dump_each(request, |it| records.push(it))?;
        Ok(records)
    }

    /// Passes on each record of a listing, and returns false if a change interrupted it.
    fn dump_each<T: NetlinkDeserializable>(
        &self,
        request: RouteNetlinkMessage,
        mut take: impl FnMut(T),
    ) -> io::Result<bool> {
        let mut bytes = Vec::new();
        encode(request, NLM_F_DUMP, 0, &mut bytes);
        self.0.send(&bytes, 0)?;
        let mut is_complete = true;
        self.receive(|message| {
            is_complete &= message.header.flags & NLM_F_DUMP_INTR == 0;
            match message.payload {
                NetlinkPayload::InnerMessage(record) => {
                    take(record);
                    Ok(false)
                }
                NetlinkPayload::Error(error) => Err(error.to_io()),
                NetlinkPayload::Done(done) if done.code < 0 => {
                    Err(io::Error::from_raw_os_error(-done.code))
                }
                payload => Ok(matches!(payload, NetlinkPayload::Done(_))),
            }
        })?;
        Ok(is_complete)
    }

    /// Passes each reply to `is_last`, until that returns true.
    fn receive<T: NetlinkDeserializable>(
        &self,
        mut is_last: impl FnMut(NetlinkMessage<T>) -> io::Result<bool>,
    ) -> io::Result<()> {
        let mut datagram = Vec::with_capacity(LARGEST_DATAGRAM);
        loop {
            datagram.clear();
            self.0.recv(&mut datagram, 0)?;
            let mut rest = &datagram[..];
            while !rest.is_empty() {
                let message = NetlinkMessage::deserialize(rest).map_err(io::Error::other)?;
                let length = (message.header.length as usize).next_multiple_of(4);
                rest = rest.get(length..).unwrap_or_default();
                if is_last(message)? {
                    return Ok(());
                }
            }
        }
    }
}

/// Returns whether one of an interface's IPv6 sysctls is on, or `None` if it has no IPv6 at all.
pub fn ipv6_setting(interface: &str, name: &str) -> Option<bool> {
    let text = std::fs::read_to_string(format!("/proc/sys/net/ipv6/conf/{interface}/{name}"));
    Some(text.ok()?.trim() != "0")
}

fn link_flags() -> io::Result<BTreeMap<String, InterfaceFlags>> {
    Ok(getifaddrs()?
        .map(|it| (it.interface_name, it.flags))
        .collect())
}

fn is_usable(flags: InterfaceFlags) -> bool {
    flags.contains(InterfaceFlags::IFF_UP | InterfaceFlags::IFF_RUNNING)
}

fn encode(request: RouteNetlinkMessage, flags: u16, number: usize, bytes: &mut Vec<u8>) {
    let mut message = Message::from(request);
    message.header.flags = NLM_F_REQUEST | flags;
    message.header.sequence_number = number as u32;
    message.finalize();
    let start = bytes.len();
    bytes.resize(start + message.buffer_len(), 0);
    message.serialize(&mut bytes[start..]);
}

fn host_address(index: u32, address: IpAddr) -> AddressMessage {
    let mut message = AddressMessage::default();
    message.header.family = match address {
        IpAddr::V4(_) => AddressFamily::Inet,
        IpAddr::V6(_) => AddressFamily::Inet6,
    };
    message.header.index = index;
    message.header.prefix_len = host_prefix(address);
    message.attributes = vec![
        AddressAttribute::Address(address),
        AddressAttribute::Local(address),
    ];
    message
}

fn placed(message: &AddressMessage, interface: String) -> Option<Placed> {
    let (mut local, mut peer, mut valid_s, mut marked) = (None, None, u32::MAX, false);
    for attribute in &message.attributes {
        match attribute {
            AddressAttribute::Local(address) => local = Some(*address),
            AddressAttribute::Address(address) => peer = Some(*address),
            AddressAttribute::CacheInfo(times) => valid_s = times.ifa_valid,
            AddressAttribute::Protocol(protocol) => {
                marked = *protocol == AddressProtocol::Other(MARK)
            }
            _ => {}
        }
    }
    Some(Placed {
        address: local.or(peer)?,
        prefix: message.header.prefix_len,
        interface,
        valid_s,
        marked,
    })
}

/// Returns whether a deletion failed because the address is not there. A kernel with no IPv6 says
/// that by supporting no request about such an address.
fn is_gone(error: &io::Error) -> bool {
    let errno = error.raw_os_error().map(Errno::from_raw);
    matches!(
        errno,
        Some(Errno::EADDRNOTAVAIL | Errno::ENODEV | Errno::ENXIO | Errno::EOPNOTSUPP)
    )
}
