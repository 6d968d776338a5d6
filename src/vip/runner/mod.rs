//! The runner is a root process that runs the checks and hooks that have a `user`. systemd starts
//! one for each connection to its socket.
//!
//! Root does not trust the daemon. A request only points at a command, and the runner takes the
//! command, its user, its timeout and its environment from the config.

mod catalog;
mod client;
mod server;
mod turn;

use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::config::model::{Check, Hook, Part, Probe, Transition};
use crate::sys::command::Failure;
pub use client::{Client, adopt_config};
pub use server::{sample, serve};

/// A request and its reply are each one line of JSON, which bears a version.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "request", rename_all = "snake_case")]
pub enum Request {
    /// The runner takes a sample of the check with this digest. It kills the command if the daemon
    /// hangs up.
    Check { digest: String },
    /// The runner runs a hook to its end, even if the daemon hangs up.
    Hook(HookRequest),
    /// The runner kills any hook of this VIP that is still running.
    Abandon { vip: String },
    /// The daemon has run the release hooks of its last config, so root may forget that config.
    Adopt,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct HookRequest {
    pub digest: String,
    pub vip: String,
    /// The config must give each of these to the VIP.
    pub addresses: Vec<IpAddr>,
    pub epoch: u64,
    /// A second request for the same step gets the outcome of the first, and runs nothing.
    pub step: Step,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub run: u64,
    pub index: usize,
}

#[derive(Serialize, Deserialize)]
struct Reply {
    outcome: Result<String, Failure>,
}

/// A hook is told these facts in its environment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Facts {
    pub vip: String,
    pub node: String,
    pub addresses: Vec<IpAddr>,
    pub interface: String,
    pub epoch: u64,
}

impl Facts {
    pub fn new(part: &Part, me: &str, epoch: u64) -> Self {
        Self {
            vip: part.name.clone(),
            node: me.to_owned(),
            addresses: part.ips().collect(),
            interface: part.interface.on(me).to_owned(),
            epoch,
        }
    }

    pub fn environment(&self, event: Transition) -> [(&'static str, String); 6] {
        let addresses: Vec<_> = self.addresses.iter().map(ToString::to_string).collect();
        [
            ("HOLDFAST_EVENT", event.to_string()),
            ("HOLDFAST_VIP", self.vip.clone()),
            ("HOLDFAST_ADDRESSES", addresses.join(" ")),
            ("HOLDFAST_INTERFACE", self.interface.clone()),
            ("HOLDFAST_NODE", self.node.clone()),
            ("HOLDFAST_EPOCH", self.epoch.to_string()),
        ]
    }
}

/// Returns `None` for a check that has no `user`.
pub fn check_digest(check: &Check) -> Option<String> {
    let Probe::Command(words) = &check.probe else {
        return None;
    };
    Some(digest(&(words, check.account.as_ref()?, check.timeout)))
}

pub fn hook_digest(hook: &Hook) -> String {
    digest(&(hook.on, &hook.command, &hook.account, hook.timeout))
}

/// A daemon and a runner of different releases must agree on these, so what goes into one is part
/// of the protocol.
pub fn digest(value: &impl Serialize) -> String {
    let text = serde_json::to_vec(value).expect("no value here has a map or can fail");
    hex::encode(Sha256::digest(text))
}
