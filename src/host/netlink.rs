//! The kernel's addresses: listing, following, adding and deleting them.

use std::collections::BTreeMap;
use std::io;
use std::net::IpAddr;
use std::time::Duration;

use futures_util::stream::{BoxStream, StreamExt, TryStreamExt};
use futures_util::{FutureExt, future};
use nix::errno::Errno;
use nix::ifaddrs::getifaddrs;
use nix::net::if_::{InterfaceFlags, if_indextoname, if_nametoindex};
use rtnetlink::packet_core::NetlinkPayload;
use rtnetlink::packet_route::RouteNetlinkMessage;
use rtnetlink::packet_route::address::{
    AddressAttribute, AddressFlags, AddressMessage, AddressProtocol, CacheInfo,
};
use rtnetlink::{Handle, MulticastGroup};

use crate::election::{Network, Placed, host_prefix};

/// `ip address` shows it as `proto 0x68`.
const MARK: AddressProtocol = AddressProtocol::Other(b'h');

pub struct Netlink(Handle);

/// Tells when a link or an address has changed, other than by holdfast's own renewals.
pub struct Monitor(BoxStream<'static, ()>);

/// Whether each interface can pass traffic.
pub fn links() -> io::Result<BTreeMap<String, bool>> {
    let usable = InterfaceFlags::IFF_UP | InterfaceFlags::IFF_RUNNING;
    Ok(getifaddrs()?
        .map(|link| (link.interface_name, link.flags.contains(usable)))
        .collect())
}

impl Netlink {
    pub fn open() -> io::Result<Self> {
        let (connection, handle, _) = rtnetlink::new_connection()?;
        tokio::spawn(connection);
        Ok(Self(handle))
    }

    pub async fn network(&self) -> io::Result<Network> {
        let listing = self.dump().await?.into_iter();
        Ok(Network {
            links: links()?,
            addresses: listing.map(|(placed, _)| placed).collect(),
        })
    }

    /// Adds `address` alone, or resets its lifetime. It is never chosen as a source address.
    pub async fn add(
        &self,
        interface: &str,
        address: IpAddr,
        lifetime: Duration,
    ) -> io::Result<()> {
        let mut times = CacheInfo::default();
        times.ifa_valid = u32::try_from(lifetime.as_secs()).map_err(io::Error::other)?;
        let mut request = self
            .0
            .address()
            .add(if_nametoindex(interface)?, address, host_prefix(address))
            .replace();
        let attributes = &mut request.message_mut().attributes;
        attributes.retain(|attribute| !matches!(attribute, AddressAttribute::Broadcast(_)));
        attributes.extend([
            AddressAttribute::CacheInfo(times),
            AddressAttribute::Protocol(MARK),
        ]);
        if address.is_ipv6() {
            attributes.push(AddressAttribute::Flags(
                AddressFlags::Nodad | AddressFlags::Noprefixroute,
            ));
        }
        request.execute().await.map_err(to_io)
    }

    /// Deletes every address that `chosen` picks, and returns them once the kernel has agreed.
    pub async fn delete(&self, chosen: impl Fn(&Placed) -> bool) -> io::Result<Vec<Placed>> {
        let mut deleted = Vec::new();
        let mut vanished = 0;
        // A listing can skip an entry while addresses change, so look again until one is clean.
        loop {
            let mut doomed = self.dump().await?;
            doomed.retain(|(placed, _)| chosen(placed));
            if doomed.is_empty() {
                return Ok(deleted);
            }
            for (placed, message) in doomed {
                match self.0.address().del(message).execute().await.map_err(to_io) {
                    Ok(()) => deleted.push(placed),
                    Err(error) if is_gone(&error) && vanished < 10_000 => vanished += 1,
                    Err(error) => return Err(error),
                }
            }
        }
    }

    async fn dump(&self) -> io::Result<Vec<(Placed, AddressMessage)>> {
        let listing = self.0.address().get().execute().try_collect();
        let messages: Vec<AddressMessage> = listing.await.map_err(to_io)?;
        let mut names = BTreeMap::new();
        let named = |message: AddressMessage| {
            let index = message.header.index;
            let name = names.entry(index).or_insert_with(|| if_indextoname(index));
            let interface = name.as_ref().ok()?.to_string_lossy().into_owned();
            Some((placed(&message, interface)?, message))
        };
        Ok(messages.into_iter().filter_map(named).collect())
    }
}

impl Monitor {
    pub fn open() -> io::Result<Self> {
        let groups = [
            MulticastGroup::Link,
            MulticastGroup::Ipv4Ifaddr,
            MulticastGroup::Ipv6Ifaddr,
        ];
        let (connection, handle, messages) = rtnetlink::new_multicast_connection(&groups)?;
        tokio::spawn(async move {
            let _keeps_the_connection_open = handle;
            connection.await;
        });
        let news = messages.filter_map(|(message, _)| {
            let renewal = match &message.payload {
                NetlinkPayload::InnerMessage(RouteNetlinkMessage::NewAddress(address)) => {
                    placed(address, String::new()).is_some_and(|it| it.marked && it.is_bounded())
                }
                _ => false,
            };
            future::ready((!renewal).then_some(()))
        });
        Ok(Self(news.boxed()))
    }

    /// Returns once for any number of changes.
    pub async fn changed(&mut self) -> io::Result<()> {
        self.0
            .next()
            .await
            .ok_or_else(|| io::Error::other("the kernel's address events ended"))?;
        while let Some(Some(())) = self.0.next().now_or_never() {}
        Ok(())
    }
}

fn placed(message: &AddressMessage, interface: String) -> Option<Placed> {
    let (mut local, mut peer, mut valid_s, mut marked) = (None, None, u32::MAX, false);
    for attribute in &message.attributes {
        match attribute {
            AddressAttribute::Local(address) => local = Some(*address),
            AddressAttribute::Address(address) => peer = Some(*address),
            AddressAttribute::CacheInfo(times) => valid_s = times.ifa_valid,
            AddressAttribute::Protocol(protocol) => marked = *protocol == MARK,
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

fn is_gone(error: &io::Error) -> bool {
    let errno = error.raw_os_error().map(Errno::from_raw);
    matches!(
        errno,
        Some(Errno::EADDRNOTAVAIL | Errno::ENODEV | Errno::ENXIO)
    )
}

fn to_io(error: rtnetlink::Error) -> io::Error {
    match error {
        rtnetlink::Error::NetlinkError(message) => message.to_io(),
        other => io::Error::other(other),
    }
}
