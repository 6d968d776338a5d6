//! Commands reach the daemon through a socket. A connection carries one [`Request`] in and its
//! [`Reply`] out, each as a line of JSON.
//!
//! Until the reply is ready the daemon sends spaces, which tell a busy daemon from a frozen one.

mod client;
mod release_0_2;
mod server;

use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use crate::vip::election::Report;
use crate::vip::placement::UnitsReport;
pub use client::Follower;
pub use server::{Call, Caller, listen};

/// A change that the last release could not read needs a new version.
const VERSION: u32 = 1;

/// Only root may send a request that changes anything.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Report,
    /// The daemon replies again whenever its report differs.
    Follow,
    /// The daemon gives up every VIP and takes none, as the node is about to go down.
    Resign,
    /// For the next few seconds, the daemon hands over what a peer can take and keeps the rest.
    Drain(DrainCause),
    /// The daemon ends a resignation or a [`Self::Drain`].
    Resume,
    /// The command has set the flag that makes a drain last, which only root can write.
    Drained,
    /// The command has cleared that flag, and the daemon also resumes.
    Undrained,
    Force {
        vip: String,
    },
    Unforce {
        vip: String,
    },
    ServiceStopped {
        unit: String,
    },
    ServiceStarted {
        unit: String,
    },
    /// The supervisor sends this after each look at its units, which also shows that it runs.
    Units(UnitsReport),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DrainCause {
    Operator,
    Reboot,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    /// The daemon has acted on the request, and the kernel has lost any address that this lacks.
    Report(Report),
    /// This answers [`Request::Units`], which comes too often to be worth a report.
    Noted,
    /// A daemon runs, and has done nothing, for this reason.
    Refused(String),
    /// No daemon is running.
    #[serde(skip)]
    Absent,
    /// This process is the daemon, and it does not answer.
    #[serde(skip)]
    Silent(Pid),
}

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    version: u32,
    request: T,
}

impl Reply {
    pub fn report(self) -> Option<Report> {
        match self {
            Self::Report(report) => Some(report),
            _ => None,
        }
    }

    /// Returns whether a daemon is at work.
    pub fn is_answer(&self) -> bool {
        !matches!(self, Self::Absent | Self::Silent(_))
    }
}

fn line(message: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(message).expect("a message has only text keys");
    line.push(b'\n');
    line
}
