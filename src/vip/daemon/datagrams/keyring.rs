//! This pure module bridges a change of the key for datagrams, which the nodes do not all read from
//! etcd at the same moment.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::sys::moment::Moment;
use crate::vip::store::Secret;

pub struct Keyring {
    /// The key before a change counts for this long.
    grace: Duration,
    current: Option<Secret>,
    previous: Option<(Secret, Moment)>,
    /// These peers have used the current key.
    up_to_date: BTreeSet<String>,
}

impl Keyring {
    pub fn new(grace: Duration) -> Self {
        Self {
            grace,
            current: None,
            previous: None,
            up_to_date: BTreeSet::new(),
        }
    }

    pub fn follow(&mut self, secret: Option<Secret>, now: Moment) {
        self.previous.take_if(|&mut (_, until)| until <= now);
        if let Some(previous) =
            std::mem::replace(&mut self.current, secret).filter(|&it| Some(it) != secret)
        {
            self.previous = Some((previous, now + self.grace));
            self.up_to_date.clear();
        }
    }

    /// Returns the keys that a datagram may bear, the current one first.
    pub fn accepted(&self) -> impl Iterator<Item = Secret> + use<> {
        self.current
            .into_iter()
            .chain(self.previous.map(|(it, _)| it))
    }

    /// Returns the key under which `peer` needs a second copy of each datagram, if it may.
    pub fn previous_for(&self, peer: &str) -> Option<Secret> {
        let (previous, _) = self.previous?;
        (!self.up_to_date.contains(peer)).then_some(previous)
    }

    pub fn note_use(&mut self, peer: &str, secret: Secret) {
        if self.previous.is_some() && self.current == Some(secret) {
            self.up_to_date.insert(peer.to_owned());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_old_key_is_sent_to_a_peer_that_lags_and_counts_only_for_the_grace() {
        let [old, new] = [1, 2].map(|it| Secret { key: [it; 32] });
        let at = |seconds| Moment(Duration::from_secs(seconds));
        let mut keys = Keyring::new(Duration::from_secs(6));
        keys.follow(Some(old), at(0));
        assert_eq!(keys.previous_for("n2"), None);
        keys.follow(Some(new), at(10));
        keys.note_use("n2", old);
        keys.note_use("n3", new);
        keys.follow(Some(new), at(15));
        assert!(keys.accepted().eq([new, old]));
        assert_eq!(keys.previous_for("n2"), Some(old));
        assert_eq!(keys.previous_for("n3"), None);
        keys.follow(Some(new), at(16));
        assert!(keys.accepted().eq([new]));
        assert_eq!(keys.previous_for("n2"), None);
    }
}
