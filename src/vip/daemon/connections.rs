//! This module limits the connections of untrusted clients, without letting idle ones keep a new
//! one out.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::Poll;

use futures_util::future::poll_fn;

const MAX_CONNECTIONS: usize = 64;

/// The oldest exchange comes first.
pub struct Connections<F>(VecDeque<Pin<Box<F>>>);

impl<F: Future> Connections<F> {
    pub fn new() -> Self {
        Self(VecDeque::new())
    }

    /// Ends the oldest exchange if there is no room.
    pub fn admit(&mut self, exchange: F) {
        if self.0.len() == MAX_CONNECTIONS {
            self.0.pop_front();
        }
        self.0.push_back(Box::pin(exchange));
    }

    /// Carries the exchanges on until `other` is ready.
    pub async fn serve_until<T>(&mut self, other: impl Future<Output = T>) -> T {
        let mut other = std::pin::pin!(other);
        poll_fn(|context| -> Poll<T> {
            self.0
                .retain_mut(|it| it.as_mut().poll(context).is_pending());
            other.as_mut().poll(context)
        })
        .await
    }
}
