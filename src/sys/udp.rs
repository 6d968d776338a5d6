//! This UDP socket carries small and urgent datagrams, and never makes its caller wait.

use std::io::{self, ErrorKind, IoSlice, Read};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd};

use nix::errno::Errno;
use nix::libc::{in_addr, in_pktinfo, in6_addr, in6_pktinfo};
use nix::sys::socket::{ControlMessage, MsgFlags, SockaddrStorage, sendmsg, setsockopt, sockopt};
use socket2::{Domain, Type};
use tokio::net::unix::pipe::Receiver;

/// This traffic class is CS6, which RFC 4594 gives to network control.
const NETWORK_CONTROL: u32 = 0xc0;
/// This is `TC_PRIO_INTERACTIVE`, the highest priority that needs no capability.
const PRIORITY: u32 = 6;
/// Datagrams for a dead peer stay in the buffer while ARP tries to find it. With this many bytes,
/// they leave room for those to the other peers.
const SEND_BUFFER: usize = 4 << 20;

pub struct Socket {
    socket: socket2::Socket,
    wildcard: IpAddr,
    /// This is a second descriptor, through which tokio waits for input and for nothing else.
    input: Receiver,
}

impl Socket {
    /// Opens a socket for IPv4, and `with_ipv6` for both families. It is not bound yet.
    pub fn open(with_ipv6: bool) -> io::Result<Self> {
        let (domain, wildcard) = if with_ipv6 {
            (Domain::IPV6, Ipv6Addr::UNSPECIFIED.into())
        } else {
            (Domain::IPV4, Ipv4Addr::UNSPECIFIED.into())
        };
        let socket = socket2::Socket::new(domain, Type::DGRAM.nonblocking(), None)?;
        if with_ipv6 {
            socket.set_only_v6(false)?;
            socket.set_tclass_v6(NETWORK_CONTROL)?;
        }
        socket.set_tos_v4(NETWORK_CONTROL)?;
        socket.set_priority(PRIORITY)?;
        // A container may not go beyond the system's limit.
        if setsockopt(&socket, sockopt::SndBufForce, &SEND_BUFFER).is_err() {
            socket.set_send_buffer_size(SEND_BUFFER)?;
        }
        let input = Receiver::from_owned_fd_unchecked(socket.as_fd().try_clone_to_owned()?)?;
        Ok(Self {
            socket,
            wildcard,
            input,
        })
    }

    /// Listens on every address. After a failure it may be called again.
    pub fn bind(&self, port: u16) -> io::Result<()> {
        let address = SocketAddr::new(self.wildcard, port);
        self.socket.bind(&address.into())
    }

    /// Sends from `source` if this machine has that address, and otherwise from the kernel's choice.
    pub fn send(&self, bytes: &[u8], source: IpAddr, to: SocketAddr) -> io::Result<()> {
        let send = |control: &[ControlMessage]| {
            let (socket, to) = (self.socket.as_raw_fd(), SockaddrStorage::from(to));
            let parts = [IoSlice::new(bytes)];
            sendmsg(socket, &parts, control, MsgFlags::empty(), Some(&to))
        };
        let sent = match (source, to) {
            (IpAddr::V4(source), SocketAddr::V4(_)) => {
                send(&[ControlMessage::Ipv4PacketInfo(&in_pktinfo {
                    ipi_ifindex: 0,
                    ipi_spec_dst: in_addr {
                        s_addr: source.to_bits().to_be(),
                    },
                    ipi_addr: in_addr { s_addr: 0 },
                })])
            }
            (IpAddr::V6(source), SocketAddr::V6(_)) => {
                send(&[ControlMessage::Ipv6PacketInfo(&in6_pktinfo {
                    ipi6_ifindex: 0,
                    ipi6_addr: in6_addr {
                        s6_addr: source.octets(),
                    },
                })])
            }
            _ => Err(Errno::EINVAL),
        };
        match sent {
            Err(Errno::EINVAL | Errno::ENETUNREACH) => send(&[]),
            sent => sent,
        }?;
        Ok(())
    }

    /// Returns the next datagram, cut to fit `buffer`. It asks the kernel, since what tokio knows
    /// is out of date after a stall.
    pub fn receive<'a>(&self, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
        let length = (&self.socket).read(buffer).ok()?;
        Some(&buffer[..length])
    }

    /// Returns once a datagram has arrived since the last call.
    pub async fn arrival(&self) -> io::Result<()> {
        self.input.readable().await?;
        // This error makes tokio forget the readiness.
        let _ = self
            .input
            .try_io::<()>(|| Err(ErrorKind::WouldBlock.into()));
        Ok(())
    }
}
