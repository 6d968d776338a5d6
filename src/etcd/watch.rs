//! Hears of changes between two reads. It only saves time: nothing depends on it.

use std::convert::Infallible;
use std::time::Duration;

use etcd_client::{Client, EventType, KeyValue, ResponseHeader, WatchOptions, WatchResponse};
use tokio::time::sleep;

use super::store::stored;
use super::{Etcd, LARGEST_REPLY};
use crate::election::{Key, News};

const RETURN_RETRY: Duration = Duration::from_secs(3);
const WATCH_RETRY: Duration = Duration::from_millis(100);

impl Etcd {
    /// Calls `changed` for each change that it sees. It may miss some.
    pub async fn watch(&self, changed: impl Fn(News)) -> Infallible {
        loop {
            // An open stream would hold up a stopping etcd for seconds, so it follows the reads.
            tokio::select! {
                () = self.moved.notified() => {}
                () = self.return_to_first() => continue,
                () = self.follow(&changed) => {}
            }
            sleep(WATCH_RETRY).await;
        }
    }

    async fn follow(&self, changed: impl Fn(News)) {
        let endpoint = &self.endpoints[self.preferred.get()];
        let open = async |client: Client| {
            let mut client = client
                .watch_client()
                .max_decoding_message_size(LARGEST_REPLY);
            let prefix = Some(WatchOptions::new().with_prefix());
            let mut stream = client.watch(&*self.keys.election, prefix).await?;
            for key in &self.keys.followed {
                stream.watch(key.as_str(), None).await?;
            }
            Ok(stream)
        };
        if let Ok(mut stream) = endpoint.call(&self.access, self.timeout, open).await {
            while let Ok(message) = stream.message().await {
                match message {
                    Some(message) if !message.canceled() => {
                        self.has_news.set(true);
                        changed(self.news(&message));
                    }
                    // Compaction, an expired login or a role that lacks a key: not worth haste.
                    _ => {
                        sleep(self.timeout).await;
                        break;
                    }
                }
            }
            endpoint.disconnect();
        }
        sleep(self.hedge).await;
    }

    fn news(&self, message: &WatchResponse) -> News {
        let events = message.events().iter();
        let puts = events.filter(|event| event.event_type() == EventType::Put);
        let claim = |pair: &KeyValue| match self.keys.parse(pair.key_str().ok()?)? {
            Key::Claim(address) => Some((address, stored(pair))),
            _ => None,
        };
        News {
            revision: message.header().map_or(i64::MAX, ResponseHeader::revision),
            claims: puts.filter_map(|event| claim(event.kv()?)).collect(),
        }
    }

    /// The first endpoint is the nearest.
    async fn return_to_first(&self) {
        if self.preferred.get() == 0 {
            return std::future::pending().await;
        }
        loop {
            sleep(RETURN_RETRY).await;
            // The first try may be spent on logging in. The second must be as quick as a renewal.
            let first = &self.endpoints[0];
            if self.probe(first, self.timeout).await.is_some()
                && self.probe(first, self.hedge).await.is_some()
            {
                return self.prefer(0);
            }
        }
    }
}
