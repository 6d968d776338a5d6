//! A watch hears of changes between two reads. It only saves time, and nothing depends on it.

use std::convert::Infallible;
use std::time::Duration;

use etcd_client::{Client, WatchOptions, WatchResponse};
use tokio::time::sleep;

use super::{Etcd, LARGEST_REPLY};

const FAILBACK_EVERY: Duration = Duration::from_secs(3);
const WATCH_RETRY: Duration = Duration::from_millis(100);

impl Etcd {
    /// Calls `changed` for each change under `prefix` or to one of `keys`. It may miss some.
    pub async fn watch(
        &self,
        prefix: &str,
        keys: &[String],
        changed: impl Fn(&WatchResponse),
    ) -> Infallible {
        loop {
            // An open stream would hold up a stopping etcd for seconds, so it follows the reads.
            tokio::select! {
                () = self.moved.notified() => {}
                () = self.return_to_nearest() => continue,
                () = self.follow(prefix, keys, &changed) => {}
            }
            sleep(WATCH_RETRY).await;
        }
    }

    async fn follow(&self, prefix: &str, keys: &[String], changed: impl Fn(&WatchResponse)) {
        let endpoint = &self.endpoints[self.preferred.get()];
        let open = async |client: Client| {
            let mut client = client
                .watch_client()
                .max_decoding_message_size(LARGEST_REPLY);
            let below = Some(WatchOptions::new().with_prefix());
            let mut stream = client.watch(prefix, below).await?;
            for key in keys {
                stream.watch(key.as_str(), None).await?;
            }
            Ok(stream)
        };
        if let Ok(mut stream) = endpoint.call(&self.access, self.timeout, open).await {
            while let Ok(message) = stream.message().await {
                match message {
                    Some(message) if !message.canceled() => changed(&message),
                    // The cause is a compaction, an expired login or a role that lacks a key, and
                    // none is worth a quick retry.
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

    /// Returns once this machine's own member, or else the first endpoint, answers again and is
    /// preferred. A request to a peer's member would be lost with that peer, just when it is urgent.
    async fn return_to_nearest(&self) {
        let is_nearest = |&index: &usize| index == 0 || self.is_local(&self.endpoints[index]);
        let nearest: Vec<_> = (0..self.endpoints.len()).filter(is_nearest).collect();
        if nearest.contains(&self.preferred.get()) {
            return std::future::pending().await;
        }
        // A short `takeover` has a hedge won sooner, and so the way back is tried sooner.
        let mut pause = match self.connected_hedge < self.hedge {
            true => self.hedge,
            false => FAILBACK_EVERY,
        };
        loop {
            sleep(pause).await;
            pause = FAILBACK_EVERY.min(pause * 2);
            for &index in &nearest {
                // The first try may be spent on logging in. The second must be as quick as a renewal.
                let endpoint = &self.endpoints[index];
                if let Ok(Some(_)) = self.read_at(endpoint, self.timeout).await
                    && let Ok(Some(_)) = self.read_at(endpoint, self.connected_hedge).await
                {
                    return self.prefer(index);
                }
            }
        }
    }
}
