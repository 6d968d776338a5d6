//! This module exchanges the election's datagrams with the other nodes, and counts those that it
//! ignores.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::wire::{self, Rejection};
use crate::config::model::Cluster;
use crate::sys::moment::Moment;
use crate::sys::udp::Socket;
use crate::sys::{clock, log};
use crate::vip::election::{Election, Event};
use crate::vip::lease::datagram::Datagram;
use crate::vip::store::Secret;

const BIND_EVERY: Duration = Duration::from_secs(1);
/// At most this many datagrams are read between two polls, so that a flood cannot starve the loop.
/// A socket's buffer holds fewer by default.
const MAX_BURST: usize = 512;

pub static IGNORED: Ignored = Ignored {
    malformed: AtomicU64::new(0),
    forged: AtomicU64::new(0),
    replayed: AtomicU64::new(0),
};

/// These counters say how many datagrams this process has ignored.
pub struct Ignored {
    malformed: AtomicU64,
    /// This includes the datagrams of another site, and those that name the wrong node.
    forged: AtomicU64,
    replayed: AtomicU64,
}

impl Ignored {
    /// Returns each reason with its count.
    pub fn counts(&self) -> [(&'static str, u64); 3] {
        [
            ("malformed", self.malformed.load(Relaxed)),
            ("forged", self.forged.load(Relaxed)),
            ("replayed", self.replayed.load(Relaxed)),
        ]
    }
}

/// This is the node's UDP port.
pub struct Port {
    number: u16,
    me: String,
    nodes: BTreeMap<String, IpAddr>,
    /// This is an error on a kernel that lacks the nodes' address family.
    socket: io::Result<Socket>,
    /// This is the time of the next attempt, or `None` once the socket is bound.
    bind_at: Option<Moment>,
    fault: Option<String>,
    /// This is true if the last burst left datagrams in the socket.
    is_flooded: bool,
}

impl Port {
    /// Opens the socket, which gets a larger buffer while the process has its capabilities.
    pub fn open(cluster: &Cluster, me: &str, number: u16) -> Self {
        let nodes = cluster.nodes.iter();
        Self {
            number,
            me: me.to_owned(),
            socket: Socket::open(nodes.clone().any(|it| it.address.is_ipv6())),
            nodes: nodes.map(|it| (it.name.clone(), it.address)).collect(),
            bind_at: Some(Moment::default()),
            fault: None,
            is_flooded: false,
        }
    }

    /// Binds the socket if an attempt is due, and returns the outcome.
    pub fn bind(&mut self, now: Moment) -> Option<Event> {
        self.bind_at.take_if(|it| *it <= now)?;
        let cause = match &self.socket {
            Ok(socket) => socket.bind(self.number).err().map(|it| it.to_string()),
            Err(error) => Some(error.to_string()),
        };
        let fault = cause.map(|it| format!("cannot listen on UDP port {}: {it}", self.number));
        match &fault {
            fault if *fault == self.fault => {}
            Some(fault) => log::warn(fault),
            None => log::info(format_args!("listening on UDP port {}", self.number)),
        }
        self.bind_at = fault.is_some().then_some(now + BIND_EVERY);
        self.fault.clone_from(&fault);
        Some(Event::Port(fault))
    }

    /// A datagram that cannot be sent is lost, and the election notices that by the silence.
    pub fn send(&self, datagram: &Datagram, secret: &Secret) {
        let ends = self.nodes.get(&self.me).zip(self.nodes.get(&datagram.to));
        if let Some((socket, (&source, &to))) = self.bound().zip(ends) {
            let to = SocketAddr::new(to, self.number);
            let _ = socket.send(&wire::encode(datagram, secret), source, to);
        }
    }

    /// Gives the election the datagrams that have arrived. Returns a time up to which it has heard
    /// them all, so that a poll at that time cannot mistake a stall for a peer's silence.
    pub fn drain(&mut self, election: &mut Election) -> Moment {
        let mut buffer = [0; wire::MAX_LENGTH + 1];
        self.is_flooded = false;
        for _ in 0..MAX_BURST {
            let before = clock::now();
            let Some(bytes) = self.bound().and_then(|it| it.receive(&mut buffer)) else {
                return before;
            };
            // Nothing can be judged until etcd has supplied the secret.
            let secret = election.secret();
            match secret.map(|it| self.accept(bytes, &it)) {
                None => {}
                Some(Ok(datagram)) => {
                    election.handle(Event::Received(datagram), clock::now());
                    IGNORED.replayed.store(election.replays(), Relaxed);
                }
                Some(Err(Rejection::Malformed)) => _ = IGNORED.malformed.fetch_add(1, Relaxed),
                Some(Err(Rejection::Forged)) => _ = IGNORED.forged.fetch_add(1, Relaxed),
            }
        }
        self.is_flooded = true;
        clock::now()
    }

    /// Returns when there may be something to drain.
    pub async fn arrival(&self) -> io::Result<()> {
        match self.bound() {
            None => std::future::pending().await,
            Some(socket) if !self.is_flooded => socket.arrival().await,
            // The tasks that talk to etcd share this thread, and need their turn.
            Some(_) => {
                tokio::task::yield_now().await;
                Ok(())
            }
        }
    }

    fn accept(&self, bytes: &[u8], secret: &Secret) -> Result<Datagram, Rejection> {
        let datagram = wire::decode(bytes, secret)?;
        let is_from_a_peer = datagram.from != self.me && self.nodes.contains_key(&datagram.from);
        (is_from_a_peer && datagram.to == self.me)
            .then_some(datagram)
            .ok_or(Rejection::Forged)
    }

    fn bound(&self) -> Option<&Socket> {
        self.socket.as_ref().ok().filter(|_| self.bind_at.is_none())
    }
}
