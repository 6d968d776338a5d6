//! Carries beats and promises between the nodes, and keeps some to deliver again much later.

use std::time::Duration;

use super::links::Link;
use super::world::{Task, World};
use crate::config::Takeover;
use crate::vip::election::Event;
use crate::vip::lease::datagram::Datagram;
use crate::vip::store::Secret;

/// This is a datagram with the key that its sender authenticated it with.
#[derive(Clone)]
pub struct Sealed {
    datagram: Datagram,
    secret: Option<Secret>,
}

impl World {
    pub fn send_datagram(&mut self, from: usize, datagram: Datagram, secret: Option<Secret>) {
        let Some(to) = self.nodes.iter().position(|it| it.name == datagram.to) else {
            return;
        };
        let is_open = |index: usize| {
            self.nodes[index].cluster.timing.takeover().port == Takeover::DEFAULT_PORT
        };
        if !(is_open(from) && is_open(to)) {
            return;
        }
        let sealed = Sealed { datagram, secret };
        if let Some(recorded) = &mut self.recorded {
            recorded.push((to, sealed.clone()));
        }
        let Some(delay) = self.transit_time(Link::between(from, to)) else {
            return;
        };
        if self.glitches() {
            let late = self.some_time(12_000);
            self.deliver_after(late, to, sealed.clone());
        }
        self.deliver_after(delay, to, sealed);
    }

    pub fn deliver_after(&mut self, delay: Duration, to: usize, sealed: Sealed) {
        self.schedule(delay, to, Task::Receive(Box::new(sealed)));
    }

    pub fn open_datagram(&mut self, index: usize, Sealed { datagram, secret }: Sealed) {
        let process = self.nodes[index].process.as_ref();
        if secret.is_some() && process.is_some_and(|it| it.election.secret() == secret) {
            self.tell(index, Event::Received(datagram));
        }
    }
}
