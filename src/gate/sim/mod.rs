//! Seeded histories of restarts and reboots, which take their turns through the gate that ships.

mod etcd;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::task::{LocalSet, spawn_local};
use tokio::time::{Instant, sleep, timeout};

use super::{Gate, Turn};
use crate::etcd::Purpose;
use crate::testing::seeds::seeds;
use etcd::{Cluster, Link, Shared, name};

/// Longer than any history. The wait that runs out is the one case that quorum kept leaves open.
const FOREVER: Duration = Duration::from_secs(3_600);

/// A machine with an etcd member.
#[derive(Clone)]
struct Node {
    cluster: Shared,
    index: usize,
}

impl Node {
    /// As a new process has it.
    fn gate(&self) -> Gate<Link> {
        Gate {
            etcd: Link {
                cluster: self.cluster.clone(),
                node: self.index,
                looked_at: Cell::new(None),
            },
            unit: String::new(),
            me: name(self.index),
            boot: self.cluster.borrow().members[self.index].boots.to_string(),
            local_member: None,
            activity: Default::default(),
        }
    }

    /// Sleeps for a time of any order of magnitude up to `most` milliseconds.
    async fn linger(&self, most: u64) {
        let time = {
            let mut cluster = self.cluster.borrow_mut();
            let most = most >> cluster.rng.u32(..10);
            cluster.millis(most.max(1))
        };
        sleep(time).await;
    }

    async fn live(self) {
        let count = self.cluster.borrow_mut().rng.usize(1..=3);
        for _ in 0..count {
            self.linger(2_000).await;
            if self.cluster.borrow_mut().rng.u8(..3) == 0 {
                self.reboot().await;
            } else {
                self.restart().await;
            }
        }
    }

    /// What systemd does with the drop-in.
    async fn restart(&self) {
        let mut gate = self.gate();
        let turn = gate.queue(FOREVER, |_| {}).await;
        let passed = matches!(turn, Turn::Taken(_));
        self.cluster.borrow().trace.require(passed, "self-repair");
        self.go_down(&gate).await;
        let _ = timeout(Duration::from_secs(60), self.gate().rejoin()).await;
    }

    /// What `holdfast reboot` does, and then the unit that runs beside whatever comes next.
    async fn reboot(&self) {
        let mut gate = self.gate();
        let lock = loop {
            match gate.take_turn(Purpose::Reboot).await {
                Turn::Taken(lock) => break lock,
                _ => sleep(Duration::from_secs(1)).await,
            }
        };
        if !gate.keep(&lock).await.unwrap_or(false) {
            // If this fails too, the command says so and the operator runs it again.
            if gate.abandon(&lock.value).await.is_err() {
                Box::pin(self.reboot()).await;
            }
            return;
        }
        if let Some(unit) = &self.cluster.borrow().members[self.index].rebooted {
            unit.abort();
        }
        self.go_down(&gate).await;
        self.cluster.borrow_mut().members[self.index].boots += 1;
        let (node, mut gate) = (self.clone(), self.gate());
        let unit = spawn_local(async move {
            node.linger(1_000).await;
            while !gate.return_from_reboot().await {
                sleep(Duration::from_secs(1)).await;
            }
        });
        self.cluster.borrow_mut().members[self.index].rebooted = Some(unit);
    }

    async fn go_down(&self, gate: &Gate<Link>) {
        self.linger(100).await;
        stop(
            &mut self.cluster.borrow_mut(),
            self.index,
            gate.etcd.looked_at.get(),
        );
        self.linger(4_000).await;
        let mut cluster = self.cluster.borrow_mut();
        cluster.members[self.index].stopped = false;
        cluster.note(self.index, "its member is back");
    }

    async fn suffer(self) {
        self.linger(8_000).await;
        if self.cluster.borrow_mut().rng.bool() {
            return self.cluster.borrow_mut().take_leases(|_| true);
        }
        self.fail(true);
        self.linger(10_000).await;
        self.fail(false);
    }

    fn fail(&self, begins: bool) {
        let mut cluster = self.cluster.borrow_mut();
        let member = &mut cluster.members[self.index];
        if begins {
            member.failures += 1;
            member.surprised_at = Some(Instant::now());
        } else {
            member.failures -= 1;
        }
        cluster.note(self.index, if begins { "FAULT" } else { "its fault ends" });
    }
}

/// Stops a member that the gate has let through, and checks quorum kept.
///
/// No gate can see what comes after its last look. So it is not blamed for a member that fails
/// later, nor for what follows if etcd then ends its lease.
fn stop(cluster: &mut Cluster, node: usize, looked_at: Option<Instant>) {
    cluster.expire_leases();
    cluster.note(node, "its member stops");
    let me = &cluster.members[node];
    // What never happened is not later than anything.
    let is_since =
        |event: Option<Instant>, start| event.zip(start).is_some_and(|(it, start)| it >= start);
    let (robbed, locked_at) = (is_since(me.robbed_at, looked_at), me.locked_at);
    let others = || {
        (cluster.members.iter().enumerate())
            .filter_map(|(it, member)| (it != node).then_some(member))
    };
    let staying = others().filter(|it| it.runs() || is_since(it.surprised_at, locked_at));
    let alone = others().all(|it| !it.stopped || it.robbed_at.is_some());
    let kept = robbed || alone && cluster.is_majority(staying.count());
    cluster.trace.require(kept, "quorum kept");
    let me = &mut cluster.members[node];
    me.stopped = true;
    if robbed {
        me.surprised_at = Some(Instant::now());
    }
}

async fn history(seed: u64) {
    let mut cluster = Cluster::new(seed);
    cluster.malice = [0.0, 0.01, 0.05][cluster.rng.usize(..3)];
    let (size, faults) = (cluster.members.len(), cluster.rng.usize(..4));
    let victims: Vec<_> = (0..faults).map(|_| cluster.rng.usize(..size)).collect();
    let cluster = Rc::new(RefCell::new(cluster));
    let node = |index| Node {
        cluster: cluster.clone(),
        index,
    };
    let faults = async {
        join_all(victims.into_iter().map(node).map(Node::suffer)).await;
        node(0).linger(10_000).await;
        cluster.borrow_mut().malice = 0.0;
    };
    let lives = join_all((0..size).map(node).map(Node::live));
    let finished = timeout(FOREVER / 2, async { tokio::join!(faults, lives) }).await;
    // Long enough for any stall to end, and then any lease.
    sleep(Duration::from_secs(400)).await;
    let mut cluster = cluster.borrow_mut();
    cluster.expire_leases();
    let is_free = cluster.lock.is_none();
    cluster
        .trace
        .require(finished.is_ok() && is_free, "self-repair");
}

#[test]
fn simulated_restarts_and_reboots_keep_quorum() {
    for seed in seeds(0..200) {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.enable_time().start_paused(true).build().unwrap();
        LocalSet::new().block_on(&runtime, history(seed));
    }
}
