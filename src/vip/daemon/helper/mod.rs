//! The helper is the daemon's child, and keeps the capabilities that the daemon gives up. From the
//! network it reads only the answers to its probes.
//!
//! Its first line of input is a [`Setup`], which is sent before the daemon has spoken to anyone. Each
//! later line is an [`Order`], answered by a [`Reply`].

mod dependents;
mod process;

use std::fs::File;
use std::io::ErrorKind;
use std::net::IpAddr;
use std::os::fd::AsFd;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::unix::pipe::Sender;
use tokio::process::{Child, ChildStdout, Command};

pub use process::main;

use super::orders::{Answer, Order, Queue};
use crate::config::model::Cluster;
use crate::sys::moment::Moment;
use crate::sys::packets::{Classifier, Programs};
use crate::sys::{clock, log};
use crate::vip::resource::addresses::Places;
use crate::vip::resource::packets::macs::VirtualMac;
use crate::vip::resource::routing::{self, Paths};

/// The daemon starts the helper with this as its only argument.
pub const COMMAND: &str = "helper";

/// A helper that takes longer over one order is frozen. Under `lan` timing its successor is still
/// in time.
pub const HELPER_TIMEOUT: Duration = Duration::from_secs(2);
/// That time is counted in slices, so that a stall of the daemon itself costs the helper only one.
const SLICE: Duration = Duration::from_millis(100);

/// This fixes which addresses and routes the helper may touch, and which programs it may attach.
#[derive(Serialize, Deserialize)]
struct Setup {
    configured: Places,
    paths: Vec<Paths>,
    macs: Vec<VirtualMac>,
    programs: Option<Programs>,
    tiebreaker: Option<IpAddr>,
    node_addresses: Vec<IpAddr>,
}

#[derive(Serialize, Deserialize)]
struct Reply {
    answer: Answer,
    /// The daemon logs these, as the helper must never wait for the journal.
    warnings: Vec<String>,
}

/// The daemon gives its orders through this handle, and never waits for one to be done.
pub struct Helper {
    pub timeout: Duration,
    process: Child,
    input: Sender,
    replies: Lines<BufReader<ChildStdout>>,
    queue: Queue,
    /// The pipe has had no room for this end of the current order.
    unsent: Vec<u8>,
    slice_ends: Option<Moment>,
    /// The current order has taken this long, in whole slices.
    waited: Duration,
}

impl Helper {
    /// Starts the helper. It shares `lock`, so nobody else can take charge while it might still
    /// act.
    pub async fn spawn(
        cluster: &Cluster,
        me: &str,
        lock: &File,
        classifier: Option<Classifier>,
    ) -> Result<Self> {
        let programs = classifier.iter().flat_map(|it| &it.descriptors);
        for inherited in programs.map(AsFd::as_fd).chain([lock.as_fd()]) {
            fcntl(inherited, FcntlArg::F_SETFD(FdFlag::empty()))?;
        }
        // This path runs the same code as this process, even if dpkg has replaced the file.
        let mut process = Command::new("/proc/self/exe")
            .arg0("holdfast")
            .arg(COMMAND)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .context("cannot start the helper")?;
        fcntl(lock, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
        let pipes = process.stdin.take().zip(process.stdout.take());
        let (input, replies) = pipes.context("the helper has no pipes")?;
        let mut input = Sender::from_owned_fd(input.into_owned_fd()?)?;
        let setup = Setup {
            configured: cluster.places(me),
            paths: routing::paths(cluster, me),
            macs: VirtualMac::all(cluster, me),
            programs: classifier.map(|it| it.programs),
            tiebreaker: cluster.timing.tiebreaker(),
            node_addresses: cluster.nodes.iter().map(|it| it.address).collect(),
        };
        input.write_all(&line(&setup)?).await.context(DIED)?;
        Ok(Self {
            timeout: HELPER_TIMEOUT,
            process,
            input,
            replies: BufReader::new(replies).lines(),
            queue: Queue::default(),
            unsent: Vec::new(),
            slice_ends: None,
            waited: Duration::ZERO,
        })
    }

    /// Queues the order behind the others, and sends it at once if the helper is free.
    pub fn order(&mut self, order: Order) -> Result<()> {
        self.queue.push(order);
        self.proceed()
    }

    /// Sends the next order if the helper is free.
    pub fn proceed(&mut self) -> Result<()> {
        if let Some(order) = self.queue.start() {
            self.unsent = line(order)?;
            (self.slice_ends, self.waited) = (Some(clock::now() + SLICE), Duration::ZERO);
            self.send()?;
        }
        Ok(())
    }

    pub fn outstanding(&self) -> impl Iterator<Item = &Order> {
        self.queue.outstanding()
    }

    /// Returns the answer to an order once the kernel has acknowledged every part of it. The next
    /// order waits for [`Self::proceed`]. Nothing is lost if the call is cancelled.
    pub async fn answer(&mut self) -> Result<Answer> {
        while !self.unsent.is_empty() {
            self.input.writable().await?;
            self.send()?;
        }
        let Some(line) = self.replies.next_line().await? else {
            return Err(anyhow!("{DIED}: {}", self.process.wait().await?));
        };
        self.slice_ends = None;
        let Reply { answer, warnings } = serde_json::from_str(&line)?;
        warnings.iter().for_each(log::warn);
        self.queue
            .finish(answer)
            .context("the helper spoke unasked")
    }

    /// Returns when [`Self::check`] is next due.
    pub fn wake_at(&self) -> Option<Moment> {
        self.slice_ends
    }

    /// Fails if the helper is frozen.
    pub fn check(&mut self, now: Moment) -> Result<()> {
        if let Some(ends) = self.slice_ends.as_mut().filter(|it| **it <= now) {
            *ends = now + SLICE;
            self.waited += SLICE;
            ensure!(self.waited < self.timeout, "the helper does not answer");
        }
        Ok(())
    }

    fn send(&mut self) -> Result<()> {
        match self.input.try_write(&self.unsent) {
            Ok(length) => self.unsent = self.unsent.split_off(length),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) => return Err(error).context(DIED),
        }
        Ok(())
    }
}

const DIED: &str = "the helper has died";

fn line(message: &impl Serialize) -> Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}
