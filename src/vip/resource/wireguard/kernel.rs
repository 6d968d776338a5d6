//! The kernel's WireGuard is reached through generic netlink.

use std::fmt::Debug;
use std::io;
use std::io::ErrorKind::{NotFound, Unsupported};
use std::net::IpAddr;

use anyhow::{Context, Result};
use futures_util::StreamExt;
use netlink_packet_generic::ctrl::nlas::GenlCtrlAttrs;
use netlink_packet_generic::ctrl::{GenlCtrl, GenlCtrlCmd};
use netlink_packet_generic::{GenlFamily, GenlMessage};
use netlink_packet_wireguard::{
    WireguardAddressFamily as Family, WireguardAllowedIp, WireguardAllowedIpAttr as IpPart,
    WireguardAttribute as DevicePart, WireguardCmd, WireguardMessage, WireguardPeer,
    WireguardPeerAttribute as PeerPart, WireguardPeerFlags as Flags,
};
use rtnetlink::packet_core::{
    NLM_F_ACK, NLM_F_DUMP, NLM_F_REQUEST, NetlinkDeserializable, NetlinkMessage, NetlinkPayload,
    NetlinkSerializable,
};
use rtnetlink::sys::{SocketAddr, protocols::NETLINK_GENERIC};

use super::plan::{Edit, Key, Peer};
use crate::sys::network::host_prefix;

/// Lists the peers. One with many AllowedIPs comes as several entries with the same key.
pub async fn peers(interface: &str) -> Result<Vec<Peer>> {
    let replies = command(WireguardCmd::GetDevice, interface, None, NLM_F_DUMP).await?;
    let parts = replies.into_iter().flat_map(|reply| reply.attributes);
    let listed = parts.flat_map(|part| match part {
        DevicePart::Peers(peers) => peers,
        _ => Vec::new(),
    });
    Ok(listed.filter_map(peer).collect())
}

pub async fn apply(interface: &str, edits: &[Edit]) -> Result<()> {
    let peer = |&edit| {
        let (key, flags, address) = match edit {
            Edit::Give(key, address) => (key, Flags::UpdateOnly, Some(address)),
            Edit::CreateWith(key, address) => (key, Flags::empty(), Some(address)),
            Edit::Remove(key) => (key, Flags::RemoveMe, None),
        };
        let mut parts = vec![PeerPart::PublicKey(key.0), PeerPart::Flags(flags)];
        parts.extend(address.map(|address| PeerPart::AllowedIps(vec![host_entry(address)])));
        WireguardPeer(parts)
    };
    let peers = DevicePart::Peers(edits.iter().map(peer).collect());
    command(WireguardCmd::SetDevice, interface, Some(peers), NLM_F_ACK)
        .await
        .map(drop)
}

fn host_entry(address: IpAddr) -> WireguardAllowedIp {
    let family = match address {
        IpAddr::V4(_) => Family::Ipv4,
        IpAddr::V6(_) => Family::Ipv6,
    };
    WireguardAllowedIp(vec![
        IpPart::Family(family),
        IpPart::IpAddr(address),
        IpPart::Cidr(host_prefix(address)),
    ])
}

fn peer(listed: WireguardPeer) -> Option<Peer> {
    let (mut key, mut allowed) = (None, Vec::new());
    for part in listed.0 {
        match part {
            PeerPart::PublicKey(bytes) => key = Some(Key(bytes)),
            PeerPart::AllowedIps(list) => allowed.extend(list.into_iter().filter_map(prefix)),
            _ => {}
        }
    }
    Some(Peer { key: key?, allowed })
}

fn prefix(listed: WireguardAllowedIp) -> Option<(IpAddr, u8)> {
    let (mut address, mut length) = (None, None);
    for part in listed.0 {
        match part {
            IpPart::IpAddr(value) => address = Some(value),
            IpPart::Cidr(value) => length = Some(value),
            _ => {}
        }
    }
    address.zip(length)
}

async fn command(
    cmd: WireguardCmd,
    interface: &str,
    more: Option<DevicePart>,
    flags: u16,
) -> Result<Vec<WireguardMessage>> {
    let mut attributes = vec![DevicePart::IfName(interface.to_owned())];
    attributes.extend(more);
    let mut message = GenlMessage::from_payload(WireguardMessage { cmd, attributes });
    let exchange = async {
        message.set_resolved_family_id(family().await?);
        request(message, flags).await
    };
    match exchange.await {
        Err(error) if matches!(error.kind(), NotFound | Unsupported) => {
            Err(error).context("it is not a WireGuard interface")
        }
        replies => Ok(replies?),
    }
}

/// Looks up WireGuard's netlink family. The number is not cached, as it changes when the module is
/// loaded again.
async fn family() -> io::Result<u16> {
    let name = WireguardMessage::family_name().to_owned();
    let question = GenlMessage::from_payload(GenlCtrl {
        cmd: GenlCtrlCmd::GetFamily,
        nlas: vec![GenlCtrlAttrs::FamilyName(name)],
    });
    let replies = request(question, 0).await?;
    let mut parts = replies.into_iter().flat_map(|reply| reply.nlas);
    let id = parts.find_map(|part| match part {
        GenlCtrlAttrs::FamilyId(id) => Some(id),
        _ => None,
    });
    id.ok_or(NotFound.into())
}

async fn request<T>(message: GenlMessage<T>, flags: u16) -> io::Result<Vec<T>>
where
    T: Debug + Unpin,
    GenlMessage<T>: NetlinkSerializable + NetlinkDeserializable,
{
    let (mut connection, handle, _) = rtnetlink::proto::new_connection(NETLINK_GENERIC)?;
    // A dump that fails, as for an interface of another kind, says so in its last message.
    connection.set_forward_done(true);
    let mut message = NetlinkMessage::from(message);
    message.header.flags = NLM_F_REQUEST | flags;
    let mut replies = handle
        .request(message, SocketAddr::new(0, 0))
        .map_err(|error| io::Error::other(error.to_string()))?;
    let collect = async {
        let mut payloads = Vec::new();
        while let Some(reply) = replies.next().await {
            match reply.payload {
                NetlinkPayload::InnerMessage(message) => payloads.push(message.payload),
                NetlinkPayload::Error(error) if error.code.is_some() => return Err(error.to_io()),
                NetlinkPayload::Done(done) if done.code != 0 => {
                    return Err(io::Error::from_raw_os_error(-done.code));
                }
                _ => {}
            }
        }
        Ok(payloads)
    };
    tokio::select! {
        biased;
        payloads = collect => payloads,
        () = connection => Err(io::Error::other("the netlink socket closed")),
    }
}
