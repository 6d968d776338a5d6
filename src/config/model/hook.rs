//! Defines the commands that run when a node's part in a VIP changes.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hook {
    pub on: Transition,
    /// The first word is the program's absolute path, and the rest are its arguments.
    pub command: Vec<String>,
    pub timeout: Duration,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub account: Option<Account>,
    /// A hook that fails runs again at most this many times. No stored hook is retried, and the
    /// digest of a run must not depend on the release.
    #[serde(skip)]
    pub retries: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Transition {
    Acquire,
    Release,
    /// The node is eligible, and does not carry the VIP.
    Standby,
    /// A check or a link keeps the node from carrying the VIP.
    Fault,
    /// holdfast has stopped on the node, and no restart follows.
    Stop,
}

/// A command that has an account runs as its user, outside the daemon's sandbox.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Account {
    pub user: String,
    /// This takes the place of the user's primary group.
    pub group: Option<String>,
}

impl Transition {
    pub(in crate::config) const ALL: [Self; 5] = [
        Self::Acquire,
        Self::Release,
        Self::Standby,
        Self::Fault,
        Self::Stop,
    ];

    /// Returns whether the event names a state of a node that does not carry the VIP.
    pub fn is_idle(self) -> bool {
        matches!(self, Self::Standby | Self::Fault)
    }

    /// Returns whether a hook that fails may be retried. A late release could undo the next holder's
    /// acquire, and nothing is left to retry a stop.
    pub fn is_retried(self) -> bool {
        self == Self::Acquire || self.is_idle()
    }
}

impl fmt::Display for Transition {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Acquire => "acquire",
            Self::Release => "release",
            Self::Standby => "standby",
            Self::Fault => "fault",
            Self::Stop => "stop",
        })
    }
}
