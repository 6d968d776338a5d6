//! Runs seeded histories of restarts and reboots, which take their turns through the real gate.

mod etcd;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::task::{LocalSet, spawn_local};
use tokio::time::{Instant, sleep, timeout};

use super::{Gate, Turn};
use crate::etcd::Purpose;
use crate::testing::seeds::for_each_seed;
use etcd::{Client, Cluster, Shared, name};

/// This outlasts any history, because quorum kept guarantees nothing once the gate's wait runs out.
const FOREVER: Duration = Duration::from_secs(3_600);

/// Each node runs one etcd member.
#[derive(Clone)]
struct Node {
    cluster: Shared,
    index: usize,
}

impl Node {
    /// Returns a gate in the state in which a new process has it.
    fn gate(&self) -> Gate<Client> {
        Gate {
            etcd: Client {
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
    async fn sleep_up_to(&self, most: u64) {
        let time = {
            let mut cluster = self.cluster.borrow_mut();
            let most = most >> cluster.rng.u32(..10);
            cluster.millis(most.max(1))
        };
        sleep(time).await;
    }

    async fn restart_and_reboot(self) {
        let count = self.cluster.borrow_mut().rng.usize(1..=3);
        for _ in 0..count {
            self.sleep_up_to(2_000).await;
            if self.cluster.borrow_mut().rng.u8(..3) == 0 {
                self.reboot().await;
            } else {
                self.restart().await;
            }
        }
    }

    /// Does what systemd does with the gate's drop-in.
    async fn restart(&self) {
        let mut gate = self.gate();
        let turn = gate.queue(FOREVER, |_| {}).await;
        let passed = matches!(turn, Turn::Taken(_));
        self.cluster.borrow().trace.require(passed, "self-repair");
        self.go_down(&gate).await;
        let _ = timeout(Duration::from_secs(60), self.gate().rejoin()).await;
    }

    /// Does what `holdfast reboot` does, and starts `holdfast rebooted` beside whatever comes next.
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
            node.sleep_up_to(1_000).await;
            while !gate.return_from_reboot().await {
                sleep(Duration::from_secs(1)).await;
            }
        });
        self.cluster.borrow_mut().members[self.index].rebooted = Some(unit);
    }

    async fn go_down(&self, gate: &Gate<Client>) {
        self.sleep_up_to(100).await;
        stop(
            &mut self.cluster.borrow_mut(),
            self.index,
            gate.etcd.looked_at.get(),
        );
        self.sleep_up_to(4_000).await;
        let mut cluster = self.cluster.borrow_mut();
        cluster.members[self.index].stopped = false;
        cluster.note(self.index, "its member is back");
    }

    async fn inject_fault(self) {
        self.sleep_up_to(8_000).await;
        if self.cluster.borrow_mut().rng.bool() {
            return self.cluster.borrow_mut().end_leases(|_| true);
        }
        self.fail(true);
        self.sleep_up_to(10_000).await;
        self.fail(false);
    }

    fn fail(&self, begins: bool) {
        let mut cluster = self.cluster.borrow_mut();
        let member = &mut cluster.members[self.index];
        if begins {
            member.note_failure();
            member.failures += 1;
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
    let has_lost_lock = is_since(me.lock_lost_at, looked_at);
    // A look counts only if it was made under the lock.
    let last_look = me
        .locked_at
        .map(|locked_at| looked_at.map_or(locked_at, |it| it.max(locked_at)));
    let others = || {
        (cluster.members.iter().enumerate())
            .filter_map(|(it, member)| (it != node).then_some(member))
    };
    let staying = others().filter(|it| it.runs() || is_since(it.failed_at, last_look));
    let alone = others().all(|it| !it.stopped || it.lock_lost_at.is_some());
    let kept = has_lost_lock || alone && cluster.is_majority(staying.count());
    cluster.trace.require(kept, "quorum kept");
    let me = &mut cluster.members[node];
    if has_lost_lock {
        me.note_failure();
    }
    me.stopped = true;
}

async fn history(seed: u64) {
    let mut cluster = Cluster::new(seed);
    cluster.glitch_rate = [0.0, 0.01, 0.05][cluster.rng.usize(..3)];
    let (size, faults) = (cluster.members.len(), cluster.rng.usize(..4));
    let is_fault_free = faults == 0 && cluster.glitch_rate == 0.0;
    let victims: Vec<_> = (0..faults).map(|_| cluster.rng.usize(..size)).collect();
    let cluster = Rc::new(RefCell::new(cluster));
    let node = |index| Node {
        cluster: cluster.clone(),
        index,
    };
    let faults = async {
        join_all(victims.into_iter().map(node).map(Node::inject_fault)).await;
        node(0).sleep_up_to(10_000).await;
        cluster.borrow_mut().glitch_rate = 0.0;
    };
    let turns = join_all((0..size).map(node).map(Node::restart_and_reboot));
    let finished = timeout(FOREVER / 2, async { tokio::join!(faults, turns) }).await;
    // This is long enough for any stall to end, and then any lease.
    sleep(Duration::from_secs(400)).await;
    let mut cluster = cluster.borrow_mut();
    cluster.expire_leases();
    // The expiry of a lease would otherwise hide a node that never gives the lock back.
    let is_free = cluster.lock.is_none() && !(is_fault_free && cluster.lost_locks > 0);
    cluster
        .trace
        .require(finished.is_ok() && is_free, "self-repair");
}

#[test]
fn simulated_restarts_and_reboots_keep_quorum() {
    for_each_seed(0..200, |seed| {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.enable_time().start_paused(true).build().unwrap();
        LocalSet::new().block_on(&runtime, history(seed));
    });
}
