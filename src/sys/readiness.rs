//! Lets tokio wait for input on a descriptor that it never reads.

use std::io::{self, ErrorKind};
use std::os::fd::AsFd;

use tokio::net::unix::pipe::Receiver;

/// tokio waits for any descriptor as it does for a pipe.
pub struct Readiness(Receiver);

impl Readiness {
    pub fn of(source: &impl AsFd) -> io::Result<Self> {
        Receiver::from_owned_fd_unchecked(source.as_fd().try_clone_to_owned()?).map(Self)
    }

    /// Returns once input has arrived since the last call, whether or not earlier input was read.
    pub async fn next(&self) -> io::Result<()> {
        self.0.readable().await?;
        // This error makes tokio forget the readiness, with no system call.
        let _ = self.0.try_io::<()>(|| Err(ErrorKind::WouldBlock.into()));
        Ok(())
    }
}
