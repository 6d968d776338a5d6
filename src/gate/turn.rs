//! A node has its turn to stop etcd or to reboot while it holds the lock. This module takes the
//! lock, keeps it and gives it back.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use super::store::Store;
use super::{Gate, RETRY_EVERY, Survey, Verdict};
use crate::etcd::{self, Lock, Purpose, Stored};

/// A restart that has not finished by then is a missing voter, and is waited for as one.
const LOCK_TTL: Duration = Duration::from_secs(120);

pub enum Turn {
    /// This node has the lock, and the cluster could do without it while it did.
    Taken(Stored<Lock>),
    Exempt(String),
    Wait(String),
}

impl<E: Store> Gate<E> {
    /// Asks for a turn to restart until `wait` is over, and gives `waiting` the reason for each
    /// refusal.
    pub(super) async fn queue(&mut self, wait: Duration, mut waiting: impl FnMut(&str)) -> Turn {
        let deadline = Instant::now() + wait;
        loop {
            match self.take_turn(Purpose::Restart).await {
                Turn::Wait(reason) if Instant::now() < deadline => waiting(&reason),
                turn => return turn,
            }
            sleep(RETRY_EVERY).await;
        }
    }

    pub async fn take_turn(&mut self, purpose: Purpose) -> Turn {
        let rule = match purpose {
            Purpose::Restart => Survey::stop,
            Purpose::Reboot => Survey::reboot,
        };
        self.take_turn_by(rule, purpose).await
    }

    pub(super) async fn take_turn_by(
        &mut self,
        rule: fn(&Survey) -> Verdict,
        purpose: Purpose,
    ) -> Turn {
        let before = self.survey().await;
        match rule(&before) {
            Verdict::Clear => {}
            Verdict::Exempt(reason) => return Turn::Exempt(reason),
            Verdict::Wait(reason) => return Turn::Wait(reason),
        }
        let lock = match self.take_lock(purpose, before.lock_revision).await {
            Ok(lock) => lock,
            Err(reason) => return Turn::Wait(reason),
        };
        // Only what is seen under the lock counts: a peer may have come and gone since the first look.
        let under = self.survey().await;
        let turn = match rule(&under) {
            Verdict::Clear if under.lock_revision == lock.revision => return Turn::Taken(lock),
            Verdict::Clear => Turn::Wait("its turn: the lock was lost".to_owned()),
            Verdict::Exempt(reason) => Turn::Exempt(reason),
            Verdict::Wait(reason) => Turn::Wait(reason),
        };
        // If this fails, the next round finds the lock its own, or the lease ends it.
        let _ = self.etcd.revoke(lock.lease).await;
        turn
    }

    /// Takes the lock for the removal of the member on the machine `leaving`, from that machine if
    /// need be. An error says what there is to wait for.
    pub async fn lock_for_removal(&mut self, leaving: &str) -> anyhow::Result<Stored<Lock>> {
        let held = self.etcd.lock().await?;
        if let Some(other) = held.as_ref().filter(|it| it.value.owner != leaving) {
            anyhow::bail!("{}", other.value);
        }
        let taken = self
            .take_lock(Purpose::Restart, held.map_or(0, |it| it.revision))
            .await;
        taken.map_err(|reason| anyhow::anyhow!("still waiting for {reason}"))
    }

    /// The removed member may have led etcd, so this outlasts an election. After that the lease
    /// ends the lock.
    pub async fn end_removal(&self, lock: Stored<Lock>) {
        let deadline = Instant::now() + LOCK_TTL / 8;
        while self.give_back(|it| *it == lock.value).await.is_err() && Instant::now() < deadline {
            sleep(RETRY_EVERY).await;
        }
    }

    /// Takes `lock` off its lease, so that a node which never returns stops the others.
    /// Returns false if the lock has been lost meanwhile.
    pub async fn keep(&self, lock: &Stored<Lock>) -> etcd::Result<bool> {
        let kept = self.etcd.put_lock(lock.revision, &lock.value, 0).await?;
        Ok(kept.is_some_and(|kept| kept.value == lock.value && kept.lease == 0))
    }

    /// Ends a turn to reboot that came to nothing.
    pub async fn abandon(&self, lock: &Lock) -> etcd::Result<()> {
        self.give_back(|it| it == lock).await
    }

    /// Frees this node's lock for a reboot whatever boot it is from, as after a soft reboot or an
    /// interrupted command. The caller knows that no reboot is to come.
    pub async fn end_any_reboot(&self) -> etcd::Result<()> {
        self.give_back(|it| it.purpose == Purpose::Reboot && it.owner == self.me)
            .await
    }

    /// Ends this node's turn to restart, once its member serves.
    pub(super) async fn rejoin(&mut self) {
        loop {
            self.local_member = self.etcd.follow_local_member().await;
            let ours = |lock: &Lock| lock.owner == self.me && lock.purpose == Purpose::Restart;
            if self.etcd.local_member_serves().await && self.give_back(ours).await.is_ok() {
                return;
            }
            sleep(RETRY_EVERY).await;
        }
    }

    /// Ends the turn that this node took before it rebooted, if its member serves again.
    pub async fn return_from_reboot(&mut self) -> bool {
        let is_back = self.survey().await.is_back();
        let ours = |lock: &Lock| {
            lock.owner == self.me && lock.purpose == Purpose::Reboot && !lock.is_from(&self.boot)
        };
        is_back && self.give_back(ours).await.is_ok()
    }

    /// Frees the lock if `is_meant` picks it. It reads the lock again afterwards, as a put that
    /// timed out may have committed in between.
    async fn give_back(&self, is_meant: impl Fn(&Lock) -> bool) -> etcd::Result<()> {
        while let Some(lock) = self.etcd.lock().await?.filter(|it| is_meant(&it.value)) {
            match lock.lease {
                0 => self.etcd.unlock(&lock).await?,
                lease => self.etcd.revoke(lease).await?,
            }
        }
        Ok(())
    }

    /// Replaces the lock that was judged free at `revision`. An error says what to wait for.
    async fn take_lock(&self, purpose: Purpose, revision: i64) -> Result<Stored<Lock>, String> {
        let describe = |error: etcd::Error| format!("etcd: {error}");
        let lease = self.etcd.grant(LOCK_TTL).await.map_err(describe)?;
        let wanted = Lock {
            owner: self.me.clone(),
            purpose,
            boot: self.boot.clone(),
            since: Timestamp::now(),
        };
        let reason = match self.etcd.put_lock(revision, &wanted, lease).await {
            Ok(Some(lock)) if lock.lease == lease => return Ok(lock),
            Ok(Some(other)) => format!("its turn: {}", other.value),
            Ok(None) => "its turn: the lock was lost".to_owned(),
            Err(error) => describe(error),
        };
        // A put that timed out must not take the lock later, when nobody waits for it.
        let _ = self.etcd.revoke(lease).await;
        Err(reason)
    }
}
