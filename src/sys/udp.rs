//! This UDP socket carries small and urgent datagrams, and never makes its caller wait.

use std::io::{self, Read};
use std::net::{IpAddr, SocketAddr};

use nix::ifaddrs::getifaddrs;
use nix::sys::socket::{setsockopt, sockopt};
use socket2::{Domain, Type};

use super::readiness::Readiness;

/// This traffic class is CS6, which RFC 4594 gives to network control.
const NETWORK_CONTROL: u32 = 0xc0;
/// This is `TC_PRIO_INTERACTIVE`, the highest priority that needs no capability.
const PRIORITY: u32 = 6;
/// Datagrams for a dead peer stay in the buffer while ARP tries to find it. With this many bytes,
/// they leave room for those to the other peers.
const SEND_BUFFER: usize = 4 << 20;

/// A socket listens on one address, and sends from it.
pub struct Socket {
    pub address: SocketAddr,
    socket: socket2::Socket,
    input: Readiness,
}

impl Socket {
    /// Opens a socket that is not bound yet.
    pub fn open(address: SocketAddr) -> io::Result<Self> {
        let socket = urgent_socket(address)?;
        // A container may not go beyond the system's limit.
        if setsockopt(&socket, sockopt::SndBufForce, &SEND_BUFFER).is_err() {
            socket.set_send_buffer_size(SEND_BUFFER)?;
        }
        let input = Readiness::of(&socket)?;
        Ok(Self {
            address,
            socket,
            input,
        })
    }

    /// After a failure this may be called again.
    pub fn bind(&self) -> io::Result<()> {
        self.socket.bind(&self.address.into())
    }

    /// Sends from this socket's address, or to the other family from the kernel's choice.
    pub fn send(&self, bytes: &[u8], to: SocketAddr) -> io::Result<usize> {
        if to.is_ipv4() == self.address.is_ipv4() {
            self.socket.send_to(bytes, &to.into())
        } else {
            urgent_socket(to)?.send_to(bytes, &to.into())
        }
    }

    /// Returns the next datagram, cut to fit `buffer`. It asks the kernel, since what tokio knows
    /// is out of date after a stall.
    pub fn receive<'a>(&self, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
        let length = (&self.socket).read(buffer).ok()?;
        Some(&buffer[..length])
    }

    /// Returns once a datagram has arrived since the last call.
    pub async fn arrival(&self) -> io::Result<()> {
        self.input.next().await
    }
}

/// Returns whether an interface has `address`. A bind cannot tell, as `ip_nonlocal_bind` allows any.
pub fn is_local(address: IpAddr) -> io::Result<bool> {
    Ok(getifaddrs()?
        .filter_map(|it| it.address)
        .any(|it| match address {
            IpAddr::V4(address) => it.as_sockaddr_in().is_some_and(|it| it.ip() == address),
            IpAddr::V6(address) => it.as_sockaddr_in6().is_some_and(|it| it.ip() == address),
        }))
}

/// Returns the address from which the kernel would send to `peer`. Nothing is sent.
pub fn source_towards(peer: SocketAddr) -> io::Result<IpAddr> {
    let socket = std::net::UdpSocket::from(urgent_socket(peer)?);
    socket.connect(peer)?;
    Ok(socket.local_addr()?.ip())
}

fn urgent_socket(family_of: SocketAddr) -> io::Result<socket2::Socket> {
    let socket = socket2::Socket::new(
        Domain::for_address(family_of),
        Type::DGRAM.nonblocking(),
        None,
    )?;
    match family_of {
        SocketAddr::V4(_) => socket.set_tos_v4(NETWORK_CONTROL)?,
        SocketAddr::V6(_) => socket.set_tclass_v6(NETWORK_CONTROL)?,
    }
    socket.set_priority(PRIORITY)?;
    Ok(socket)
}
