//! This module sends the election's requests to etcd, and brings back the replies as events.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::{FuturesUnordered, StreamExt};

use crate::etcd::{self, Lease};
use crate::sys::clock;
use crate::sys::moment::Moment;
use crate::vip::election::Event;
use crate::vip::store::{Change, Store};

type InFlight = FuturesUnordered<LocalBoxFuture<'static, etcd::Result<Event>>>;

pub struct Requests {
    store: Rc<Store>,
    /// Each of these writes waits until the removal of addresses with its number is done.
    held: VecDeque<(u64, Vec<Change>)>,
    writes: InFlight,
    others: InFlight,
}

impl Requests {
    pub fn new(store: Rc<Store>) -> Self {
        Self {
            store,
            held: VecDeque::new(),
            writes: InFlight::new(),
            others: InFlight::new(),
        }
    }

    /// Keeps a write until [`Self::release_writes`] is called with this number or a higher one.
    pub fn hold_write(&mut self, changes: Vec<Change>, removal: u64) {
        self.held.push_back((removal, changes));
    }

    /// Starts the writes that waited for no later removal, and returns whether there were any.
    pub fn release_writes(&mut self, removal: u64) -> bool {
        let count = self
            .held
            .partition_point(|&(awaited, _)| awaited <= removal);
        for (_, changes) in self.held.drain(..count) {
            let write = start(&self.store, async move |store, sent| {
                let snapshot = store.write(&changes).await?;
                Ok(Event::Written { sent, snapshot })
            });
            self.writes.push(write);
        }
        count > 0
    }

    pub fn is_writing(&self) -> bool {
        !(self.held.is_empty() && self.writes.is_empty())
    }

    pub fn read(&mut self) {
        self.others.push(start(&self.store, async |store, sent| {
            let snapshot = store.read().await?;
            Ok(Event::Read { sent, snapshot })
        }));
    }

    pub fn heartbeat(&mut self, lease: Option<Lease>, ttl: Duration) {
        self.others.push(start(&self.store, async move |store, _| {
            Ok(Event::Leased(store.etcd.heartbeat(lease, ttl).await.ok()))
        }));
    }

    pub fn probe(&mut self, lease: i64) {
        self.others.push(start(&self.store, async move |store, _| {
            let (remaining_s, granted_s) = store.etcd.time_to_live(lease).await?;
            Ok(Event::LeaseTtl {
                lease,
                remaining_s,
                granted_s,
            })
        }));
    }

    /// Returns the next reply, and waits for ever if no request is in flight.
    pub async fn reply(&mut self) -> etcd::Result<Event> {
        tokio::select! {
            biased;
            Some(reply) = self.writes.next() => reply,
            Some(reply) = self.others.next() => reply,
            else => std::future::pending().await,
        }
    }
}

fn start(
    store: &Rc<Store>,
    request: impl AsyncFnOnce(&Store, Moment) -> etcd::Result<Event> + 'static,
) -> LocalBoxFuture<'static, etcd::Result<Event>> {
    let (store, sent) = (store.clone(), clock::now());
    async move { request(&store, sent).await }.boxed_local()
}
