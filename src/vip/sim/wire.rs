//! The network between the nodes and etcd.

use std::time::Duration;

use super::world::{Happening, World, ms};
use crate::sys::moment::Moment;
use crate::vip::election::{Action, Event};

/// What is wrong with one node's way to etcd.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trouble {
    Cut,
    /// Its requests are carried out, and the replies are lost.
    Deaf,
    /// Its requests wait in the network until the trouble ends.
    Jammed,
    /// Its replies do.
    Lagging,
    /// It reaches only a leader that has lost its followers, and still answers for leases.
    Quorumless,
    /// Reads work and writes do not, as with a disk that has stalled.
    ReadOnly,
}

#[derive(Clone)]
pub struct Message {
    /// The process that sends it, or that it is for.
    process: u64,
    content: Content,
}

#[derive(Clone)]
enum Content {
    Request(Moment, Action),
    Reply(Event),
}

impl World {
    pub fn request(&mut self, index: usize, process: u64, sent: Moment, request: Action) {
        self.transmit(index, process, Content::Request(sent, request));
    }

    pub fn broadcast(&mut self, event: &Event) {
        for index in 0..self.nodes.len() {
            if let Some(process) = &self.nodes[index].process {
                self.transmit(index, process.id, Content::Reply(event.clone()));
            }
        }
    }

    pub fn deliver(&mut self, index: usize, Message { process, content }: Message) {
        match content {
            Content::Request(sent, request) => {
                if let Some(event) = self.serve(index, sent, request) {
                    self.transmit(index, process, Content::Reply(event));
                }
            }
            Content::Reply(event) => self.receive(index, process, event),
        }
    }

    fn serve(&mut self, index: usize, sent: Moment, request: Action) -> Option<Event> {
        Some(match request {
            Action::Write(changes) => Event::Written {
                sent,
                snapshot: self.edit_etcd(|etcd| etcd.write(&changes))?.into(),
            },
            Action::Heartbeat(lease) => {
                let ttl = self.nodes[index].cluster.timing.lease_ttl();
                Event::Leased(Some(self.etcd.heartbeat(lease, ttl, self.now)))
            }
            Action::Probe(lease) => {
                let (remaining_s, granted_s) = self.etcd.time_to_live(lease, self.now);
                Event::LeaseTtl {
                    lease,
                    remaining_s,
                    granted_s,
                }
            }
            _ => Event::Read {
                sent,
                snapshot: self.etcd.store.clone().into(),
            },
        })
    }

    fn transmit(&mut self, index: usize, process: u64, content: Content) {
        let delay = self.delay(index, &content);
        let is_heartbeat = matches!(
            content,
            Content::Request(_, Action::Heartbeat(_)) | Content::Reply(Event::Leased(_))
        );
        let send = |world: &mut Self, delay, content| {
            world.schedule(
                delay,
                index,
                Happening::Delivery(Message { process, content }),
            );
        };
        if is_heartbeat && delay.is_none_or(|delay| delay > ms(2_000)) {
            // The driver answers every heartbeat, if only with a timeout.
            send(self, ms(2_000), Content::Reply(Event::Leased(None)));
        }
        let Some(delay) = delay else { return };
        if self.misbehaves() {
            let late = self.some_time(12_000);
            send(self, late, content.clone());
        }
        send(self, delay, content);
    }

    /// `None` for a message that is lost.
    fn delay(&mut self, index: usize, content: &Content) -> Option<Duration> {
        let (trouble, until) = self.nodes[index].trouble;
        let held = match (trouble, content) {
            _ if until <= self.now => Duration::ZERO,
            (Trouble::Cut, _)
            | (Trouble::Deaf, Content::Reply(_))
            | (
                Trouble::Quorumless,
                Content::Request(_, Action::Read) | Content::Reply(Event::Changed(_)),
            )
            | (Trouble::Quorumless | Trouble::ReadOnly, Content::Request(_, Action::Write(_))) => {
                return None;
            }
            (Trouble::Jammed, Content::Request(..)) | (Trouble::Lagging, Content::Reply(_)) => {
                until - self.now
            }
            _ => Duration::ZERO,
        };
        if self.misbehaves() {
            return self.rng.bool().then(|| held + self.some_time(12_000));
        }
        Some(held + ms(self.rng.u64(1..=3)))
    }
}
