//! The monitor tells when a link, an address or a tc filter has changed, other than by holdfast's own
//! renewals.

use std::io;

use futures_util::FutureExt;
use nix::libc::{
    BPF_ABS, BPF_B, BPF_H, BPF_IMM, BPF_IND, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_LD, BPF_LDX, BPF_MISC,
    BPF_RET, BPF_W, ENOBUFS, IFA_CACHEINFO, RTM_NEWADDR, RTMGRP_IPV4_IFADDR, RTMGRP_IPV6_IFADDR,
    RTMGRP_LINK, RTMGRP_TC, SKF_AD_NLATTR, SKF_AD_OFF,
};
use rtnetlink::sys::protocols::NETLINK_ROUTE;
use rtnetlink::sys::{AsyncSocket, AsyncSocketExt, SocketAddr, TokioSocket};
use socket2::{SockFilter, SockRef};

use super::netlink::MARK;
use crate::config::Timing;

const IFA_PROTO: u16 = 11;
/// The netlink header and the `ifaddrmsg` come before an address's attributes.
const FIRST_ATTRIBUTE: u32 = 24;

pub struct Monitor(TokioSocket);

impl Monitor {
    /// Qdiscs and filters are followed only `with_tc`.
    pub fn open(with_tc: bool) -> io::Result<Self> {
        let mut socket = TokioSocket::new(NETLINK_ROUTE)?;
        SockRef::from(socket.socket_ref()).attach_filter(&all_but_renewals())?;
        let tc = if with_tc { RTMGRP_TC } else { 0 };
        let groups = RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR | tc;
        socket
            .socket_mut()
            .bind(&SocketAddr::new(0, groups.cast_unsigned()))?;
        Ok(Self(socket))
    }

    /// Returns once for any number of changes.
    pub async fn changed(&self) -> io::Result<()> {
        self.next().await?;
        while let Some(event) = self.next().now_or_never() {
            event?;
        }
        Ok(())
    }

    async fn next(&self) -> io::Result<()> {
        match self.0.recv(&mut &mut [0; 1][..]).await {
            // The kernel had no room for some events, which says as much as they would.
            Err(error) if error.raw_os_error() == Some(ENOBUFS) => Ok(()),
            received => received,
        }
    }
}

/// Builds a socket filter that drops the events of an address with holdfast's mark and a short
/// lifetime.
///
/// A thousand addresses would otherwise wake the daemon two thousand times a second.
fn all_but_renewals() -> Vec<SockFilter> {
    const LENGTH: u8 = 18;
    let op = |code: u32, operand: u32| SockFilter::new(code as u16, 0, 0, operand);
    // The two jumps lead from instruction `at` to the last one, which keeps the message.
    let keep_if = |at: u8, test: u32, operand| {
        SockFilter::new((BPF_JMP | test) as u16, LENGTH - at - 2, 0, operand)
    };
    let keep_unless =
        |at: u8, operand| SockFilter::new((BPF_JMP | BPF_JEQ) as u16, 0, LENGTH - at - 2, operand);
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
    let mut program = vec![
        op(BPF_LD | BPF_H | BPF_ABS, 4),
        keep_unless(1, RTM_NEWADDR.to_be().into()),
    ];
    program.extend(find(2, IFA_PROTO));
    program.extend([op(BPF_LD | BPF_B | BPF_IND, 4), keep_unless(8, MARK.into())]);
    program.extend(find(9, IFA_CACHEINFO));
    program.extend([
        op(BPF_LD | BPF_W | BPF_IND, 8),
        keep_if(15, BPF_JSET, too_long),
    ]);
    program.extend([op(BPF_RET, 0), op(BPF_RET, u32::MAX)]);
    program
}
