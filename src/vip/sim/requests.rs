//! Carries the election's requests to etcd, and etcd's replies and watch events back.

use std::time::Duration;

use super::links::Link;
use super::world::{Task, World};
use crate::sys::moment::Moment;
use crate::vip::election::{Action, Event};

const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(2);

/// This says what is wrong with the etcd member that one node talks to.
#[derive(Clone, Copy, Debug)]
pub enum MemberFault {
    /// The member is a leader that has lost its followers, and it still answers for leases.
    NoQuorum,
    /// The member serves reads, but commits no write.
    StalledDisk,
    /// The member answers every request, but its watch delivers nothing.
    SilentWatch,
    /// The member cannot connect to the leader, which alone keeps leases alive and knows their TTLs.
    LeaderBehindFirewall,
}

#[derive(Clone)]
pub struct Message {
    /// This identifies the process that sent the request, so that no later one gets the reply.
    process: u64,
    content: Content,
}

#[derive(Clone)]
enum Content {
    Request(Moment, Action),
    Reply(Event),
}

impl MemberFault {
    pub const ALL: [Self; 4] = [
        Self::NoQuorum,
        Self::StalledDisk,
        Self::SilentWatch,
        Self::LeaderBehindFirewall,
    ];

    fn loses(self, content: &Content) -> bool {
        match content {
            Content::Request(_, Action::Read) => matches!(self, Self::NoQuorum),
            Content::Request(_, Action::Write(_)) => {
                matches!(self, Self::NoQuorum | Self::StalledDisk)
            }
            Content::Request(_, Action::Heartbeat(Some(_)) | Action::Probe(_)) => {
                matches!(self, Self::LeaderBehindFirewall)
            }
            Content::Reply(Event::Changed(_)) => matches!(self, Self::NoQuorum | Self::SilentWatch),
            _ => false,
        }
    }
}

impl World {
    pub fn request(&mut self, index: usize, process: u64, sent: Moment, request: Action) {
        self.transmit(index, process, Content::Request(sent, request));
    }

    pub fn notify_watches(&mut self, event: &Event) {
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

    /// Returns `None` for a write that etcd refuses, since the driver tells the election nothing.
    fn serve(&mut self, index: usize, sent: Moment, request: Action) -> Option<Event> {
        let now = self.now;
        Some(match request {
            Action::Read => Event::Read {
                sent,
                snapshot: self.etcd.store.clone(),
            },
            Action::Write(changes) => Event::Written {
                sent,
                snapshot: self.edit_etcd(|etcd| etcd.write(&changes, now))?,
            },
            Action::Heartbeat(lease) => {
                let ttl = self.nodes[index].cluster.timing.lease_ttl();
                Event::Leased(self.etcd.heartbeat(lease, ttl, now))
            }
            Action::Probe(lease) => {
                let (remaining_s, granted_s) = self.etcd.time_to_live(lease, now);
                Event::LeaseTtl {
                    lease,
                    remaining_s,
                    granted_s,
                }
            }
            other => panic!("{other:?} is no request to etcd"),
        })
    }

    fn transmit(&mut self, index: usize, process: u64, content: Content) {
        let link = match content {
            Content::Request(..) => Link::to_etcd(index),
            Content::Reply(_) => Link::to_etcd(index).reversed(),
        };
        let fault = self.nodes[index].member_fault;
        let delay = match fault.and_then(|it| it.at(self.now)) {
            Some(fault) if fault.loses(&content) => None,
            _ => self.transit_time(link),
        };
        let is_heartbeat = matches!(
            content,
            Content::Request(_, Action::Heartbeat(_)) | Content::Reply(Event::Leased(_))
        );
        let send = |world: &mut Self, delay, content| {
            let message = Box::new(Message { process, content });
            world.schedule(delay, index, Task::Deliver(message));
        };
        if is_heartbeat && delay.is_none_or(|delay| delay > HEARTBEAT_TIMEOUT) {
            // The driver answers every heartbeat, if only with a timeout.
            send(self, HEARTBEAT_TIMEOUT, Content::Reply(Event::Leased(None)));
        }
        let Some(delay) = delay else { return };
        if self.glitches() {
            let late = self.some_time(12_000);
            send(self, late, content.clone());
        }
        send(self, delay, content);
    }
}
