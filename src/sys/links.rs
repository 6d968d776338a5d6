//! This module lists the kernel's interfaces, under their alternative names too, and changes the few
//! settings of theirs that a VIP can need.

use std::collections::BTreeMap;
use std::io;

use nix::libc::{
    IFLA_ALT_IFNAME, IFLA_IFNAME, IFLA_INFO_KIND, IFLA_INFO_SLAVE_KIND, IFLA_LINKINFO,
    IFLA_PROP_LIST,
};
use nix::net::if_::{if_indextoname, if_nametoindex};
use rtnetlink::packet_core::{
    DecodeError, DefaultNla, Emitable, NLM_F_CREATE, NetlinkDeserializable, NetlinkHeader,
    NlasIterator,
};
use rtnetlink::packet_route::link::{
    AfSpecInet, AfSpecUnspec, LinkAttribute, LinkFlags, LinkHeader, LinkLayerType, LinkMessage,
};
use rtnetlink::packet_route::neighbour::{
    NeighbourAttribute, NeighbourFlags, NeighbourMessage, NeighbourState,
};
use rtnetlink::packet_route::{AddressFamily, RouteNetlinkMessage};

use super::netlink::{Netlink, text};
use super::routes::unless_gone;
use crate::config::model::Mac;

/// This has the few fields of a listed interface that matter here. A parser of every field could
/// fail on a newer kernel's.
#[derive(Default)]
pub struct Link {
    pub index: u32,
    /// The first is the interface's name, and the rest are its alternative names.
    pub names: Vec<String>,
    pub flags: LinkFlags,
    pub is_ethernet: bool,
    /// This is the type as `ip link add` takes it. It is empty for a network card.
    pub kind: String,
    /// The interface belongs to a bridge, a bond or the like, which speaks IP in its place.
    pub is_port: bool,
}

/// This says how an interface comes to receive the frames for a MAC that is not its own.
#[derive(Debug, PartialEq)]
pub enum Reception {
    /// It needs an entry in its filter.
    Filtered,
    /// It must be promiscuous. An entry would keep a bridge from forwarding those frames to the
    /// MAC's next holder.
    Promiscuous,
    Unfiltered,
    /// It has no MAC, or the interface below it passes up nothing for another.
    Impossible,
}

const HEADER_LENGTH: usize = 16;
const IFLA_INET_CONF: u16 = 1;
const IPV4_DEVCONF_PROMOTE_SECONDARIES: u16 = 20;

/// Returns the index of the interface that has this name or alternative name.
pub fn index(name: &str) -> Option<u32> {
    // That call cuts a longer name short, and could then find another interface.
    if name.len() < nix::libc::IFNAMSIZ {
        return if_nametoindex(name).ok();
    }
    let mut links = Netlink::open().ok()?.links().ok()?.into_iter();
    Some(links.find(|link| link.is_called(name))?.index)
}

/// Returns the name by which sysctls and other programs know the interface.
pub fn primary_name(name: &str) -> String {
    let primary = index(name).and_then(|it| if_indextoname(it).ok());
    primary.map_or(name.to_owned(), |it| it.to_string_lossy().into_owned())
}

/// Returns, under each of its names, whether each interface can pass traffic.
pub fn usable() -> io::Result<BTreeMap<String, bool>> {
    let mut usable = BTreeMap::new();
    for link in Netlink::open()?.links()? {
        usable.extend(link.names.iter().map(|it| (it.clone(), link.is_usable())));
    }
    Ok(usable)
}

/// Returns whether one of an interface's sysctls is on, or `None` if it lacks the `family`, which is
/// `ipv4` or `ipv6`.
pub fn setting(family: &str, interface: &str, name: &str) -> Option<bool> {
    let text = std::fs::read_to_string(format!("/proc/sys/net/{family}/conf/{interface}/{name}"));
    Some(text.ok()?.trim() != "0")
}

impl Netlink {
    pub fn links(&self) -> io::Result<Vec<Link>> {
        self.dump(RouteNetlinkMessage::GetLink(LinkMessage::default()))
    }

    /// Asks about one interface, which costs far less than a listing where there are hundreds.
    pub fn link(&self, index: u32) -> io::Result<Link> {
        let mut wanted = LinkMessage::default();
        wanted.header.index = index;
        self.get(RouteNetlinkMessage::GetLink(wanted))
    }

    /// Has an interface's hardware pass or no longer pass frames for another MAC than its own, as
    /// `bridge fdb add MAC dev NAME self` does.
    pub fn listen_to(&self, index: u32, mac: Mac, is_wanted: bool) -> io::Result<()> {
        let mut message = NeighbourMessage::default();
        let header = &mut message.header;
        (header.family, header.ifindex) = (AddressFamily::Bridge, index);
        (header.state, header.flags) = (NeighbourState::Permanent, NeighbourFlags::Own);
        message.attributes = vec![NeighbourAttribute::LinkLayerAddress(mac.0.into())];
        if !is_wanted {
            return unless_gone(self.change_one(RouteNetlinkMessage::DelNeighbour(message), 0));
        }
        match self.change_one(RouteNetlinkMessage::NewNeighbour(message), NLM_F_CREATE) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            added => added,
        }
    }

    pub fn set_promiscuous(&self, index: u32, is_on: bool) -> io::Result<()> {
        let mut message = LinkMessage::default();
        message.header.index = index;
        message.header.change_mask = LinkFlags::Promisc;
        message.header.flags.set(LinkFlags::Promisc, is_on);
        self.change_one(RouteNetlinkMessage::SetLink(message), 0)
    }

    /// Turns `promote_secondaries` on. Without it, the first IPv4 address of a subnet takes all the
    /// others with it when it is deleted or expires.
    pub(super) fn promote_secondaries(&self, index: u32) -> io::Result<()> {
        let is_on = |name: &str| setting("ipv4", name, "promote_secondaries") == Some(true);
        if is_on("all") || is_on(&if_indextoname(index)?.to_string_lossy()) {
            return Ok(());
        }
        // The sandbox cannot write to /proc/sys. The kernel takes each setting as an attribute.
        let on = DefaultNla::new(IPV4_DEVCONF_PROMOTE_SECONDARIES, 1u32.to_ne_bytes().into());
        let mut settings = vec![0; on.buffer_len()];
        on.emit(&mut settings);
        let inet = AfSpecInet::Other(DefaultNla::new(IFLA_INET_CONF, settings));
        let mut message = LinkMessage::default();
        message.header.index = index;
        message.attributes = vec![LinkAttribute::AfSpecUnspec(vec![AfSpecUnspec::Inet(vec![
            inet,
        ])])];
        self.change_one(RouteNetlinkMessage::SetLink(message), 0)
    }
}

/// Returns whether an interface with these flags can pass traffic. The kernel updates `Running` up to
/// a second late, while `LowerUp` is the carrier itself.
pub(super) fn is_usable(flags: LinkFlags) -> bool {
    flags.contains(LinkFlags::Up | LinkFlags::Running | LinkFlags::LowerUp)
}

impl Link {
    pub fn is_usable(&self) -> bool {
        is_usable(self.flags)
    }

    pub fn is_called(&self, name: &str) -> bool {
        self.names.iter().any(|it| it == name)
    }

    pub fn reception(&self) -> Reception {
        match self.kind.as_str() {
            _ if !self.is_ethernet || !self.has_neighbours() => Reception::Impossible,
            "macvlan" | "macvtap" | "ipvlan" | "ipvtap" => Reception::Impossible,
            "bridge" => Reception::Promiscuous,
            // Its entries name remote ends.
            "vxlan" => Reception::Unfiltered,
            _ => Reception::Filtered,
        }
    }

    fn read_info(&mut self, info: &[u8]) -> Result<(), DecodeError> {
        for attribute in NlasIterator::new(info) {
            let attribute = attribute?;
            match attribute.kind() {
                IFLA_INFO_KIND => self.kind = text(attribute.value()),
                IFLA_INFO_SLAVE_KIND => self.is_port = text(attribute.value()) != "vrf",
                _ => {}
            }
        }
        Ok(())
    }

    pub fn has_neighbours(&self) -> bool {
        !self
            .flags
            .intersects(LinkFlags::Noarp | LinkFlags::Loopback)
    }
}

impl NetlinkDeserializable for Link {
    type Error = DecodeError;

    fn deserialize(_: &NetlinkHeader, payload: &[u8]) -> Result<Self, DecodeError> {
        let header = LinkHeader::parse(payload)?;
        let mut link = Self {
            index: header.index,
            flags: header.flags,
            is_ethernet: header.link_layer_type == LinkLayerType::Ether,
            ..Self::default()
        };
        for attribute in NlasIterator::new(&payload[HEADER_LENGTH..]) {
            let attribute = attribute?;
            match attribute.kind() {
                IFLA_IFNAME => link.names.insert(0, text(attribute.value())),
                IFLA_LINKINFO => link.read_info(attribute.value())?,
                IFLA_PROP_LIST => {
                    for property in NlasIterator::new(attribute.value()) {
                        let property = property?;
                        if property.kind() == IFLA_ALT_IFNAME {
                            link.names.push(text(property.value()));
                        }
                    }
                }
                _ => {}
            }
        }
        Ok(link)
    }
}
