//! This module exchanges the election's datagrams with the other nodes, and counts those that it
//! ignores.

mod keyring;

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};

use super::wire::{self, Rejection};
use crate::config::model::Cluster;
use crate::sys::moment::Moment;
use crate::sys::udp::{self, Socket};
use crate::sys::{clock, log};
use crate::vip::election::{Election, Event};
use crate::vip::lease::datagram::Datagram;
use crate::vip::store::Secret;
use keyring::Keyring;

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

/// This is the node's UDP port, on the one address at which its peers reach it.
pub struct Port {
    me: String,
    nodes: BTreeMap<String, SocketAddr>,
    /// This is for the node's `address`. It is an error on a kernel that lacks that family.
    own: io::Result<Socket>,
    /// This listens while the machine lacks that address, as it does behind a NAT.
    stand_in: Option<Socket>,
    /// This is the time of the next attempt, or `None` once `own` is bound.
    bind_at: Option<Moment>,
    fault: Option<String>,
    keys: Keyring,
    /// This is true if the last burst left datagrams in the socket.
    is_flooded: bool,
}

impl Port {
    /// Opens the socket, which gets a larger buffer while the process has its capabilities.
    pub fn open(cluster: &Cluster, me: &str, number: u16) -> Self {
        let nodes = cluster.nodes.iter();
        let nodes = BTreeMap::from_iter(
            nodes.map(|it| (it.name.clone(), SocketAddr::new(it.address, number))),
        );
        let own = nodes
            .get(me)
            .ok_or_else(|| io::Error::other("this machine is no node"));
        Self {
            me: me.to_owned(),
            own: own.copied().and_then(Socket::open),
            nodes,
            stand_in: None,
            bind_at: Some(Moment::default()),
            fault: None,
            keys: Keyring::new(cluster.timing.release_after()),
            is_flooded: false,
        }
    }

    /// Binds the socket if an attempt is due, and returns the outcome.
    pub fn bind(&mut self, now: Moment) -> Option<Event> {
        self.bind_at = Some(
            self.bind_at
                .filter(|&it| it <= now)
                .map(|_| now + BIND_EVERY)?,
        );
        let port = self.nodes.values().next()?.port();
        let error = self.listen().err();
        let fault = error.map(|it| format!("cannot listen on UDP port {port}: {it:#}"));
        match (&fault, self.bound()) {
            (fault, _) if *fault == self.fault => {}
            (Some(fault), _) => log::warn(fault),
            (None, socket) => {
                _ = socket.inspect(|it| log::info(format_args!("listening on UDP {}", it.address)))
            }
        }
        self.fault.clone_from(&fault);
        Some(Event::Port(fault))
    }

    fn listen(&mut self) -> Result<()> {
        let own = self.own.as_ref().map_err(|error| anyhow!("{error}"))?;
        let address = own.address;
        if udp::is_local(address.ip())? {
            own.bind()?;
            (self.bind_at, self.stand_in) = (None, None);
            return Ok(());
        }
        let peers = self
            .nodes
            .values()
            .filter(|it| **it != address && it.is_ipv4() == address.is_ipv4());
        let source = peers.copied().find_map(|it| udp::source_towards(it).ok());
        let source = source.with_context(|| {
            format!(
                "this machine has neither {} nor a route to a peer",
                address.ip()
            )
        })?;
        if self
            .stand_in
            .as_ref()
            .is_none_or(|it| it.address.ip() != source)
        {
            let socket = Socket::open(SocketAddr::new(source, address.port()))?;
            socket.bind()?;
            log::info(format_args!(
                "this machine lacks {}, so it expects its peers' datagrams at {source}",
                address.ip()
            ));
            self.stand_in = Some(socket);
        }
        Ok(())
    }

    /// A datagram that cannot be sent is lost, and the election notices that by the silence.
    pub fn send(&self, datagram: &Datagram, secret: &Secret) {
        if let Some((socket, &to)) = self.bound().zip(self.nodes.get(&datagram.to)) {
            for secret in [*secret]
                .into_iter()
                .chain(self.keys.previous_for(&datagram.to))
            {
                let _ = socket.send(&wire::encode(datagram, &secret), to);
            }
        }
    }

    /// Gives the election the datagrams that have arrived. Returns a time up to which it has heard
    /// them all, so that a poll at that time cannot mistake a stall for a peer's silence.
    pub fn drain(&mut self, election: &mut Election) -> Moment {
        let mut buffer = [0; wire::MAX_LENGTH + 1];
        self.is_flooded = false;
        self.keys.follow(election.secret(), clock::now());
        for _ in 0..MAX_BURST {
            let before = clock::now();
            let Some(bytes) = self.bound().and_then(|it| it.receive(&mut buffer)) else {
                return before;
            };
            // Nothing can be judged until etcd has supplied the secret.
            match election.secret().map(|_| self.accept(bytes)) {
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

    fn accept(&mut self, bytes: &[u8]) -> Result<Datagram, Rejection> {
        let mut readings = self
            .keys
            .accepted()
            .map(|it| Ok((wire::decode(bytes, &it)?, it)));
        let reading = readings.find(|it| *it != Err(Rejection::Forged));
        let (datagram, secret) = reading.ok_or(Rejection::Forged)??;
        let is_from_a_peer = datagram.from != self.me && self.nodes.contains_key(&datagram.from);
        if !is_from_a_peer || datagram.to != self.me {
            return Err(Rejection::Forged);
        }
        self.keys.note_use(&datagram.from, secret);
        Ok(datagram)
    }

    fn bound(&self) -> Option<&Socket> {
        let own = self.own.as_ref().ok().filter(|_| self.bind_at.is_none());
        own.or(self.stand_in.as_ref())
    }
}
