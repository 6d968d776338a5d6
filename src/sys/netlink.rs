//! This module lists, adds and deletes the kernel's addresses.
//!
//! The kernel does such work within the call that asks for it, so nothing here is asynchronous.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::IpAddr;
use std::time::Duration;

use ipnet::IpNet;
use nix::libc::{EADDRNOTAVAIL, ENODEV, ENXIO, EOPNOTSUPP};
use nix::net::if_::if_indextoname;
use rtnetlink::packet_core::{
    NLM_F_ACK, NLM_F_CREATE, NLM_F_DUMP, NLM_F_DUMP_INTR, NLM_F_REPLACE, NLM_F_REQUEST,
    NetlinkDeserializable, NetlinkHeader, NetlinkMessage, NetlinkPayload, NetlinkSerializable,
};
use rtnetlink::packet_route::address::{
    AddressAttribute, AddressFlags, AddressMessage, AddressProtocol, CacheInfo,
};
use rtnetlink::packet_route::{AddressFamily, RouteNetlinkMessage};
use rtnetlink::sys::{Socket, SocketAddr, protocols::NETLINK_ROUTE};

use super::links;
use super::network::{Network, Placed};
use crate::config::model::Place;

/// This protocol number marks an address as holdfast's. `ip address` shows it as `proto 0x68`.
pub const MARK: u8 = b'h';
/// The kernel's refusals of this many requests fit in the socket's buffer.
pub const BATCH: usize = 64;
/// The kernel sends no larger part of a listing.
const LARGEST_DATAGRAM: usize = 32 << 10;
/// After this many listings in a row that a change has interrupted, the last is taken as it is.
const MAX_LISTINGS: usize = 20;

pub struct Netlink(pub(super) Socket);

/// An addition adds an address, or resets the lifetime of one that is there.
pub struct Addition<'a> {
    pub place: &'a Place,
    /// If this is set, it stands for the interface, whatever has that name now.
    pub index: Option<u32>,
    pub address: IpAddr,
    pub lifetime: Duration,
    /// The copy with this prefix length is deleted just before, in the same call to the kernel.
    pub replaces: Option<u8>,
}

struct Listing {
    addresses: Vec<(Placed, AddressMessage)>,
    /// This is false if addresses changed during the listing, which can make the kernel skip one.
    is_complete: bool,
}

/// Lists this node's interfaces and addresses through a new socket.
pub fn network() -> io::Result<Network> {
    Netlink::open()?.network()
}

impl Netlink {
    pub fn open() -> io::Result<Self> {
        Self::open_for(NETLINK_ROUTE)
    }

    pub(super) fn open_for(protocol: isize) -> io::Result<Self> {
        let mut socket = Socket::new(protocol)?;
        socket.bind_auto()?;
        socket.connect(&SocketAddr::new(0, 0))?;
        Ok(Self(socket))
    }

    pub fn network(&self) -> io::Result<Network> {
        Ok(self.network_and_links()?.0)
    }

    pub fn network_and_links(&self) -> io::Result<(Network, Vec<links::Link>)> {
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
        let links = self.links()?;
        for link in &links {
            let has_ipv6 = links::setting("ipv6", &link.names[0], "disable_ipv6") == Some(false);
            for name in &link.names {
                if !link.has_neighbours() {
                    network.without_neighbours.insert(name.clone());
                }
                if link.reception() == links::Reception::Impossible {
                    network.without_macs.insert(name.clone());
                }
                if !has_ipv6 {
                    network.without_ipv6.insert(name.clone());
                }
                network.links.insert(name.clone(), link.is_usable());
                network.indexes.insert(name.clone(), link.index);
            }
        }
        Ok((network, links))
    }

    /// Adds at most [`BATCH`] addresses, and returns the kernel's answer to each. An IPv6 address
    /// is never preferred as a source, and brings no route.
    pub fn add(&self, additions: &[Addition]) -> io::Result<Vec<io::Result<()>>> {
        let mut indexes = BTreeMap::new();
        let mut with_subnets = BTreeSet::new();
        let (mut requests, mut positions) = (Vec::new(), Vec::new());
        for it in additions {
            // No interface has the index zero, so the kernel refuses it with the right error.
            let find = || it.index.or_else(|| links::index(&it.place.interface));
            let index = indexes.entry(&it.place.interface);
            let index = *index.or_insert_with(|| find().unwrap_or(0));
            let mut prefixes = it.replaces.into_iter().chain([it.place.prefix]);
            if prefixes.any(|prefix| has_secondaries(it.address, prefix)) {
                with_subnets.insert(index);
            }
            let old = it.replaces.map(|prefix| message(index, it.address, prefix));
            requests.extend(old.map(|it| (RouteNetlinkMessage::DelAddress(it), 0)));
            positions.push(requests.len());
            let new = RouteNetlinkMessage::NewAddress(it.message(index)?);
            requests.push((new, NLM_F_CREATE | NLM_F_REPLACE));
        }
        self.protect_secondaries(with_subnets);
        let answers = self.change(requests)?.into_iter().enumerate();
        let answers = answers.filter(|(position, _)| positions.contains(position));
        Ok(answers.map(|(_, answer)| answer).collect())
    }

    /// Deletes addresses from where [`Self::add`] puts them. That needs no listing.
    pub fn delete_added<'a>(
        &self,
        places: impl Iterator<Item = (&'a Place, IpAddr)>,
    ) -> io::Result<()> {
        let mut indexes = BTreeMap::new();
        let message = |(place, address): (&'a Place, _)| {
            let index = indexes.entry(&place.interface);
            let index = index.or_insert_with(|| links::index(&place.interface));
            Some(message((*index)?, address, place.prefix))
        };
        self.delete_each(places.filter_map(message).collect())
            .map(drop)
    }

    /// A failure must not hold up an addition or a deletion, which reports a missing interface or
    /// privilege itself.
    fn protect_secondaries(&self, indexes: BTreeSet<u32>) {
        for index in indexes {
            let _ = self.promote_secondaries(index);
        }
    }

    /// Deletes every address that `chosen` picks, and returns them once a listing shows none.
    pub fn delete(&self, chosen: impl Fn(&Placed) -> bool) -> io::Result<Vec<Placed>> {
        let mut deleted = Vec::new();
        let mut interrupted = 0;
        // Only a program that puts the addresses back as fast as they go can use up these rounds.
        for _ in 0..MAX_LISTINGS * 10 {
            let mut listing = self.list()?;
            listing.addresses.retain(|(placed, _)| chosen(placed));
            if !listing.addresses.is_empty() {
                interrupted = 0;
            } else if listing.is_complete || interrupted + 1 == MAX_LISTINGS {
                return Ok(deleted);
            } else {
                interrupted += 1;
            }
            let (places, messages): (Vec<_>, _) = listing.addresses.into_iter().unzip();
            let outcomes = places.into_iter().zip(self.delete_each(messages)?);
            deleted.extend(outcomes.filter_map(|(placed, was_there)| was_there.then_some(placed)));
        }
        Err(io::Error::other("something keeps adding the address again"))
    }

    /// Deletes the addresses, and returns whether each was there.
    fn delete_each(&self, messages: Vec<AddressMessage>) -> io::Result<Vec<bool>> {
        let is_in_subnet = |it: &&AddressMessage| {
            it.header.family == AddressFamily::Inet && it.header.prefix_len < 32
        };
        let in_subnets = messages.iter().filter(is_in_subnet);
        self.protect_secondaries(in_subnets.map(|it| it.header.index).collect());
        let mut were_there = Vec::new();
        for batch in messages.chunks(BATCH) {
            let requests = batch.iter().cloned().map(RouteNetlinkMessage::DelAddress);
            for answer in self.change(requests.map(|it| (it, 0)).collect())? {
                match answer {
                    Err(error) if !is_gone(&error) => return Err(error),
                    answer => were_there.push(answer.is_ok()),
                }
            }
        }
        Ok(were_there)
    }

    /// Sends the requests at once, each with its flags. The kernel answers those that fail, and the last in any case.
    fn change(&self, requests: Vec<(RouteNetlinkMessage, u16)>) -> io::Result<Vec<io::Result<()>>> {
        let mut answers: Vec<_> = requests.iter().map(|_| Ok(())).collect();
        let Some(last) = requests.len().checked_sub(1) else {
            return Ok(answers);
        };
        let mut bytes = Vec::new();
        for (number, (request, flags)) in requests.into_iter().enumerate() {
            let acknowledge = if number == last { NLM_F_ACK } else { 0 };
            bytes.extend(encode(request, flags | acknowledge, number));
        }
        self.0.send(&bytes, 0)?;
        self.receive(|message: NetlinkMessage<RouteNetlinkMessage>| {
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
        self.change(vec![(request, flags)])?.into_iter().collect()
    }

    /// Returns the answer to a request for one record.
    pub(super) fn get<T: NetlinkDeserializable>(
        &self,
        request: RouteNetlinkMessage,
    ) -> io::Result<T> {
        self.0.send(&encode(request, 0, 0), 0)?;
        let mut answer = Err(io::ErrorKind::InvalidData.into());
        self.receive(|message| {
            match message.payload {
                NetlinkPayload::InnerMessage(record) => answer = Ok(record),
                NetlinkPayload::Error(error) => answer = Err(error.to_io()),
                _ => {}
            }
            Ok(true)
        })?;
        answer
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
        self.0.send(&encode(request, NLM_F_DUMP, 0), 0)?;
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
    pub(super) fn receive<T: NetlinkDeserializable>(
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

impl Addition<'_> {
    fn message(&self, index: u32) -> io::Result<AddressMessage> {
        let mut times = CacheInfo::default();
        times.ifa_valid = u32::try_from(self.lifetime.as_secs()).map_err(io::Error::other)?;
        let mut message = message(index, self.address, self.place.prefix);
        let attributes = &mut message.attributes;
        attributes.push(AddressAttribute::CacheInfo(times));
        attributes.push(AddressAttribute::Protocol(AddressProtocol::Other(MARK)));
        attributes.extend(self.place.label.clone().map(AddressAttribute::Label));
        match IpNet::new(self.address, self.place.prefix).map_err(io::Error::other)? {
            IpNet::V4(net) if net.prefix_len() < 31 => {
                attributes.push(AddressAttribute::Broadcast(net.broadcast()));
            }
            IpNet::V4(_) => {}
            // The kernel would let the subnet's route expire with this address, even where the
            // node's own address needs it.
            IpNet::V6(_) => attributes.push(AddressAttribute::Flags(
                AddressFlags::Nodad | AddressFlags::Noprefixroute,
            )),
        }
        Ok(message)
    }
}

/// Reads a string attribute.
pub(super) fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.strip_suffix(&[0]).unwrap_or(bytes)).into_owned()
}

pub(super) fn family(address: IpAddr) -> AddressFamily {
    match address {
        IpAddr::V4(_) => AddressFamily::Inet,
        IpAddr::V6(_) => AddressFamily::Inet6,
    }
}

fn has_secondaries(address: IpAddr, prefix: u8) -> bool {
    address.is_ipv4() && prefix < 32
}

pub(super) fn encode(request: impl NetlinkSerializable, flags: u16, number: usize) -> Vec<u8> {
    let payload = NetlinkPayload::InnerMessage(request);
    let mut message = NetlinkMessage::new(NetlinkHeader::default(), payload);
    message.header.flags = NLM_F_REQUEST | flags;
    message.header.sequence_number = number as u32;
    message.finalize();
    let mut bytes = vec![0; message.buffer_len()];
    message.serialize(&mut bytes);
    bytes
}

fn message(index: u32, address: IpAddr, prefix: u8) -> AddressMessage {
    let mut message = AddressMessage::default();
    message.header.family = family(address);
    message.header.index = index;
    message.header.prefix_len = prefix;
    message.attributes = vec![
        AddressAttribute::Address(address),
        AddressAttribute::Local(address),
    ];
    message
}

fn placed(message: &AddressMessage, interface: String) -> Option<Placed> {
    let (mut local, mut peer, mut valid_s, mut marked) = (None, None, u32::MAX, false);
    let mut label = None;
    for attribute in &message.attributes {
        match attribute {
            AddressAttribute::Label(it) if *it != interface => label = Some(it.clone()),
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
        label,
        valid_s,
        marked,
    })
}

/// Returns whether a deletion failed because the address is not there. A kernel with no IPv6 says
/// that by supporting no request about such an address.
fn is_gone(error: &io::Error) -> bool {
    let errno = error.raw_os_error();
    matches!(errno, Some(EADDRNOTAVAIL | ENODEV | ENXIO | EOPNOTSUPP))
}
