//! The monitor tells when a link, an address, one of holdfast's routes, a tc filter or the firewall
//! has changed, other than by holdfast's own renewals.

use std::collections::BTreeSet;
use std::io;

use futures_util::FutureExt;
use nix::libc::{
    BPF_ABS, BPF_B, BPF_H, BPF_IMM, BPF_IND, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_LD, BPF_LDX, BPF_MISC,
    BPF_RET, BPF_W, ENOBUFS, IFA_CACHEINFO, NFNL_SUBSYS_NFTABLES, NFNLGRP_NFTABLES, NFT_MSG_NEWGEN,
    RTM_DELROUTE, RTM_NEWADDR, RTM_NEWLINK, RTM_NEWROUTE, RTMGRP_IPV4_IFADDR, RTMGRP_IPV4_ROUTE,
    RTMGRP_IPV4_RULE, RTMGRP_IPV6_IFADDR, RTMGRP_IPV6_ROUTE, RTMGRP_LINK, RTMGRP_TC,
    RTNLGRP_IPV6_RULE, SKF_AD_NLATTR, SKF_AD_OFF,
};
use rtnetlink::packet_route::link::LinkFlags;
use rtnetlink::sys::protocols::{NETLINK_NETFILTER, NETLINK_ROUTE};
use rtnetlink::sys::{AsyncSocket, AsyncSocketExt, SocketAddr, TokioSocket};
use socket2::{SockFilter, SockRef};

use super::links;
use super::netlink::MARK;
use crate::config::Timing;

const IFA_PROTO: u16 = 11;
/// The netlink header and the `ifaddrmsg` come before an address's attributes.
const FIRST_ATTRIBUTE: u32 = 24;

const ROUTE_GROUPS: i32 =
    RTMGRP_IPV4_ROUTE | RTMGRP_IPV6_ROUTE | RTMGRP_IPV4_RULE | 1 << (RTNLGRP_IPV6_RULE - 1);
/// A route's protocol is at this offset in its message.
const ROUTE_PROTOCOL: u32 = 21;

/// This many bytes of an event hold the type of any, and the index and the flags of a link.
const START_LENGTH: usize = 28;

const LOAD_TYPE: SockFilter = op(BPF_LD | BPF_H | BPF_ABS, 4);
const DROP: SockFilter = op(BPF_RET, 0);
const KEEP: SockFilter = op(BPF_RET, u32::MAX);

pub struct Monitor {
    network: TokioSocket,
    firewall: Option<TokioSocket>,
}

impl Monitor {
    /// Qdiscs, filters and the firewall are followed only `with_filters`, which needs `CAP_NET_ADMIN` for
    /// this call. Routes and rules are followed only `with_routes`.
    pub fn open(with_filters: bool, with_routes: bool) -> io::Result<Self> {
        let filter = Vec::from_iter(of_routes().into_iter().chain(all_but_renewals()));
        let tc = if with_filters { RTMGRP_TC } else { 0 };
        let routes = if with_routes { ROUTE_GROUPS } else { 0 };
        let groups = RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR | tc | routes;
        Ok(Self {
            network: subscribe(NETLINK_ROUTE, &filter, groups)?,
            // On a kernel with no nftables the helper reports that it cannot write its table.
            firewall: with_filters.then(follow_firewall).and_then(Result::ok),
        })
    }

    /// Returns once for any number of changes, with the index of each link that has changed and
    /// can pass traffic.
    pub async fn changed(&self) -> io::Result<BTreeSet<u32>> {
        let mut links = BTreeSet::from_iter(self.next().await?);
        while let Some(event) = self.next().now_or_never() {
            links.extend(event?);
        }
        Ok(links)
    }

    async fn next(&self) -> io::Result<Option<u32>> {
        let of_firewall = async { Some(receive(self.firewall.as_ref()?).await) };
        let start = tokio::select! {
            start = receive(&self.network) => start,
            Some(start) = of_firewall => start,
        };
        Ok(usable_link(&start?))
    }
}

async fn receive(socket: &TokioSocket) -> io::Result<[u8; START_LENGTH]> {
    let mut start = [0; START_LENGTH];
    match socket.recv(&mut &mut start[..]).await {
        // The kernel had no room for some events, which says nearly as much as they would.
        Err(error) if error.raw_os_error() != Some(ENOBUFS) => Err(error),
        _ => Ok(start),
    }
}

/// Returns the index of the link that an event is about, if that can pass traffic.
fn usable_link(start: &[u8; START_LENGTH]) -> Option<u32> {
    let word = |at: usize| u32::from_ne_bytes(start.as_chunks().0[at / 4]);
    let is_link = start[4..6] == RTM_NEWLINK.to_ne_bytes();
    (is_link && links::is_usable(LinkFlags::from_bits_retain(word(24)))).then_some(word(20))
}

/// Opens a socket that gets one event for each transaction of nftables, however large that is.
fn follow_firewall() -> io::Result<TokioSocket> {
    let new_generation = (NFNL_SUBSYS_NFTABLES << 8 | NFT_MSG_NEWGEN) as u16;
    let filter = [
        LOAD_TYPE,
        skip(1, 0, new_generation.to_be().into()),
        DROP,
        KEEP,
    ];
    subscribe(NETLINK_NETFILTER, &filter, 1 << (NFNLGRP_NFTABLES - 1))
}

fn subscribe(protocol: isize, filter: &[SockFilter], groups: i32) -> io::Result<TokioSocket> {
    let mut socket = TokioSocket::new(protocol)?;
    SockRef::from(socket.socket_ref()).attach_filter(filter)?;
    let address = SocketAddr::new(0, groups.cast_unsigned());
    socket.socket_mut().bind(&address)?;
    Ok(socket)
}

const fn op(code: u32, operand: u32) -> SockFilter {
    SockFilter::new(code as u16, 0, 0, operand)
}

fn skip(if_equal: u8, otherwise: u8, operand: u32) -> SockFilter {
    SockFilter::new((BPF_JMP | BPF_JEQ) as u16, if_equal, otherwise, operand)
}

/// Builds the start of a socket filter. Of all the events about routes, it keeps only the deletion of
/// one with holdfast's mark. Any other kind of event goes on to the next instruction.
fn of_routes() -> Vec<SockFilter> {
    vec![
        LOAD_TYPE,
        skip(3, 0, RTM_NEWROUTE.to_be().into()),
        skip(0, 4, RTM_DELROUTE.to_be().into()),
        op(BPF_LD | BPF_B | BPF_ABS, ROUTE_PROTOCOL),
        skip(1, 0, MARK.into()),
        DROP,
        KEEP,
    ]
}

/// Builds a socket filter that drops the events of an address with holdfast's mark and a short
/// lifetime.
///
/// A thousand addresses would otherwise wake the daemon two thousand times a second.
fn all_but_renewals() -> Vec<SockFilter> {
    const LENGTH: u8 = 18;
    // The two jumps lead from instruction `at` to the last one, which keeps the message.
    let keep_if = |at: u8, test: u32, operand| {
        SockFilter::new((BPF_JMP | test) as u16, LENGTH - at - 2, 0, operand)
    };
    let keep_unless = |at: u8, operand| skip(0, LENGTH - at - 2, operand);
    // These five instructions leave the attribute's offset in the index register.
    let find = |at: u8, attribute: u16| {
        [
            op(BPF_LD | BPF_IMM, FIRST_ATTRIBUTE),
            op(BPF_LDX | BPF_IMM, attribute.into()),
            op(
                BPF_LD | BPF_W | BPF_ABS,
                (SKF_AD_OFF + SKF_AD_NLATTR).cast_unsigned(),
            ),
            keep_if(at + 3, BPF_JEQ, 0),
            op(BPF_MISC, 0),
        ]
    };
    // The filter loads numbers as big-endian, and the longest lifetime is all ones in binary.
    let too_long = (!(Timing::LONGEST_LIFETIME.as_secs() as u32)).to_be();
    let mut program = vec![LOAD_TYPE, keep_unless(1, RTM_NEWADDR.to_be().into())];
    program.extend(find(2, IFA_PROTO));
    program.extend([op(BPF_LD | BPF_B | BPF_IND, 4), keep_unless(8, MARK.into())]);
    program.extend(find(9, IFA_CACHEINFO));
    program.extend([
        op(BPF_LD | BPF_W | BPF_IND, 8),
        keep_if(15, BPF_JSET, too_long),
    ]);
    program.extend([DROP, KEEP]);
    program
}

#[cfg(test)]
mod tests {
    use rtnetlink::packet_core::NetlinkMessage;
    use rtnetlink::packet_route::RouteNetlinkMessage;
    use rtnetlink::packet_route::link::LinkMessage;

    use super::*;
    use crate::sys::links::Link;

    /// Returns what the monitor and what a listing make of the same message about a link.
    fn verdicts(flags: LinkFlags) -> (Option<u32>, bool) {
        let mut link = LinkMessage::default();
        (link.header.index, link.header.flags) = (7, flags);
        let mut message = NetlinkMessage::from(RouteNetlinkMessage::NewLink(link));
        message.finalize();
        let mut bytes = vec![0; message.buffer_len()];
        message.serialize(&mut bytes);
        let listed = NetlinkMessage::<Link>::deserialize(&bytes).unwrap().payload;
        (
            usable_link(bytes.first_chunk().unwrap()),
            matches!(listed, rtnetlink::packet_core::NetlinkPayload::InnerMessage(it) if it.is_usable()),
        )
    }

    #[test]
    fn an_event_and_a_listing_both_need_the_carrier_as_well_as_the_running_flag() {
        let usable = LinkFlags::Up | LinkFlags::Running | LinkFlags::LowerUp;
        assert_eq!(verdicts(usable), (Some(7), true));
        for lacking in usable.iter() {
            assert_eq!(verdicts(usable - lacking), (None, false), "{lacking:?}");
        }
    }
}
