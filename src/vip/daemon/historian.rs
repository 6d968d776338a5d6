//! This module stores the node's moves in the site's history. While etcd will not take them, they
//! wait in a file under /run.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{sleep, timeout};

use crate::config::model::Cluster;
use crate::sys::log::{self, Once};
use crate::vip::state::runtime_file;
use crate::vip::store::history::{self, Entry, History};

const FILE: &str = "history.json";
/// The VIPs that move together arrive within this time, and their move must not wait for the history.
const GATHER_FOR: Duration = Duration::from_millis(200);
const RETRY_EVERY: Duration = Duration::from_secs(2);

#[derive(Default, Serialize, Deserialize)]
struct Unstored {
    entries: Vec<Entry>,
}

/// Returns this node's moves that etcd does not have yet.
pub fn unstored() -> Vec<Entry> {
    runtime_file::load::<Unstored>(FILE).entries
}

pub async fn store(cluster: &Cluster, me: &str, mut moves: UnboundedReceiver<Entry>) {
    let mut waiting = Unstored {
        entries: unstored(),
    };
    let (mut failure, mut history) = (Once::default(), None);
    loop {
        let first = match waiting.entries.is_empty() {
            true => moves.recv().await,
            false => timeout(RETRY_EVERY, moves.recv()).await.unwrap_or_default(),
        };
        if moves.is_closed() {
            return;
        }
        // The first save is for a daemon that ends within the pause.
        waiting.add(first);
        sleep(GATHER_FOR).await;
        waiting.add(std::iter::from_fn(|| moves.try_recv().ok()));
        let client = history.get_or_insert_with(|| History::new(cluster, me));
        match client.write(&waiting.entries).await {
            Ok(()) => {
                // An idle daemon keeps no connection for the history.
                (waiting, failure, history) = Default::default();
                runtime_file::remove(FILE).unwrap_or_else(log::warn_of);
            }
            Err(_) => {
                _ = failure.info("the history will be stored when etcd takes writes".to_owned())
            }
        }
    }
}

impl Unstored {
    fn add(&mut self, new: impl IntoIterator<Item = Entry>) {
        let mut new = new.into_iter().peekable();
        if new.peek().is_some() {
            new.for_each(|it| history::append(&mut self.entries, it));
            self.entries
                .drain(..self.entries.len().saturating_sub(history::KEPT));
            // A full /run is reported as a problem already, and the entries are still in memory.
            let _ = runtime_file::save_public(FILE, self);
        }
    }
}
