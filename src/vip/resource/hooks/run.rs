//! Runs the hooks of one event in order, and saves the record before each.

use std::cell::RefCell;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use futures_util::future::join_all;

use super::record::{Entry, PendingRelease, Record, Run};
use super::retry::Retry;
use crate::config::model::{Hook, Part, Transition};
use crate::sys::command::{self, Failure};
use crate::sys::{clock, log};
use crate::vip::election::{Problem, ProblemKind};
use crate::vip::runner::{self, Client, Facts, HookRequest, Request, Step};
use crate::vip::state::runtime_file;

const FILE: &str = "hooks.json";

pub struct Hooks<'a> {
    record: RefCell<Record>,
    /// This receives all the current failures whenever hooks have run.
    report: &'a dyn Fn(Vec<Problem>),
}

impl<'a> Hooks<'a> {
    pub fn load(report: &'a dyn Fn(Vec<Problem>)) -> Self {
        let record = RefCell::new(runtime_file::load::<Record>(FILE).upgraded());
        Self { record, report }
    }

    pub fn adopt(&self, parts: &[&Part], me: &str) -> Vec<PendingRelease> {
        let orphans = self.record.borrow_mut().adopt(parts, me);
        self.report_failures();
        orphans
    }

    pub fn entry(&self, vip: &str) -> Entry {
        self.record.borrow().entry(vip)
    }

    pub async fn acquire(&self, part: &Part, me: &str, epoch: u64) {
        let pending = PendingRelease::new(part, me, epoch);
        self.record.borrow_mut().set_notice(&pending.facts, None);
        self.record.borrow_mut().set_pending(&pending, Some(false));
        self.run(&pending.facts, Transition::Acquire, &part.hooks)
            .await;
        self.save(|it| it.set_pending(&pending, Some(true)));
    }

    pub async fn release(&self, pending: PendingRelease) {
        self.record.borrow_mut().set_pending(&pending, Some(false));
        self.run(&pending.facts, Transition::Release, &pending.hooks)
            .await;
        self.save(|it| {
            it.set_pending(&pending, None);
            it.untold.insert(pending.facts.vip.clone());
        });
    }

    /// Runs the release hooks for addresses that this node's config does not have, and then the last
    /// hooks for `event`.
    pub async fn release_orphan(&self, pending: PendingRelease, event: Transition) {
        self.record.borrow_mut().set_pending(&pending, Some(false));
        self.run(&pending.facts, Transition::Release, &pending.hooks)
            .await;
        if pending.last_hooks.iter().any(|it| it.on == event) {
            self.run(&pending.facts, event, &pending.last_hooks).await;
        }
        self.save(|it| it.set_pending(&pending, None));
    }

    pub async fn retry(&self, part: &Part, me: &str, retry: &Retry, epoch: u64) {
        let hooks = Vec::from_iter(part.hooks.iter().filter(|it| retry.has(it)));
        let facts = Facts::new(part, me, epoch);
        self.attempt(&facts, retry.event, &hooks, Some(retry)).await;
        self.save(|_| {});
    }

    /// Runs the standby hooks or the fault hooks.
    pub async fn notify(&self, part: &Part, me: &str, event: Transition, epoch: u64) {
        let facts = Facts::new(part, me, epoch);
        self.record.borrow_mut().set_notice(&facts, None);
        self.run(&facts, event, &part.hooks).await;
        self.save(|it| it.set_notice(&facts, Some(event)));
    }

    /// Runs every pending release and then the stop hooks of `parts`, and leaves the record as a first
    /// start would find it.
    pub async fn stop(&self, parts: &[&Part], me: &str) {
        let pending = self.record.borrow().pending_releases.clone();
        let is_kept = |vip: &str| parts.iter().any(|it| it.name == vip);
        let release = async |pending: PendingRelease| match is_kept(&pending.facts.vip) {
            true => self.release(pending).await,
            false => self.release_orphan(pending, Transition::Stop).await,
        };
        join_all(pending.into_iter().map(release)).await;
        let tell = async |part: &&Part| {
            self.run(&Facts::new(part, me, 0), Transition::Stop, &part.hooks)
                .await;
            self.save(|_| {});
        };
        let has_hooks = |part: &&&Part| part.hooks.iter().any(|it| it.on == Transition::Stop);
        join_all(parts.iter().filter(has_hooks).map(tell)).await;
        let unfinished = self.record.borrow().runs.clone();
        join_all(unfinished.iter().map(abandon)).await;
        let is_blank =
            |it: &Record| it.notices.is_empty() && it.untold.is_empty() && it.retries.is_empty();
        if !(unfinished.is_empty() && is_blank(&self.record.borrow())) {
            self.save(|it| (it.runs, it.notices, it.untold, it.retries) = Default::default());
        }
    }

    /// Runs those of `hooks` that are for `event`. One that fails is logged, and the next still
    /// runs. The caller saves the record afterwards.
    async fn run(&self, facts: &Facts, event: Transition, hooks: &[Hook]) {
        let hooks = Vec::from_iter(hooks.iter().filter(|it| it.on == event));
        self.attempt(facts, event, &hooks, None).await;
    }

    /// Runs `hooks` for the first time, or as this `retry`, and plans the next.
    async fn attempt(
        &self,
        facts: &Facts,
        event: Transition,
        hooks: &[&Hook],
        retry: Option<&Retry>,
    ) {
        let mut run = self.begin(facts, event, hooks).await;
        while let Some(hook) = hooks.get(run.done) {
            self.save(|record| {
                record.runs.retain(|it| it.id != run.id);
                record.runs.push(run.clone());
            });
            // The log names only the program, because an argument may be a secret.
            let program = hook.command.first().map_or("", String::as_str);
            match execute(hook, facts, &run).await {
                Ok(_) => log::info(format_args!("{}: {event} hook {program} ran", facts.vip)),
                Err(why) => {
                    let failed = format!("{event} hook {program} failed");
                    log::warn(format_args!("{}: {failed}: {why}", facts.vip));
                    let cause = format!("{failed}: {}", why.cause);
                    run.first_failure.get_or_insert(cause.clone());
                    run.failures.push((run.done, cause));
                }
            }
            run.done += 1;
        }
        let mut record = self.record.borrow_mut();
        record.runs.retain(|it| it.id != run.id);
        if event.is_retried() {
            let failed = run.failures.iter();
            let failed = Vec::from_iter(
                failed.filter_map(|(index, cause)| Some((*hooks.get(*index)?, cause.as_str()))),
            );
            let next = Retry::after(&facts.vip, &failed, retry, clock::now());
            record.set_retry(&facts.vip, next);
        }
        let given_up = retry.and_then(|it| it.given_up.clone());
        record.set_failure(&facts.vip, event, given_up.or(run.first_failure));
        drop(record);
        self.report_failures();
    }

    /// Resumes the run that an earlier process left if it is the same, and ends it otherwise.
    async fn begin(&self, facts: &Facts, event: Transition, hooks: &[&Hook]) -> Run {
        let epoch = (!event.is_idle()).then_some(facts.epoch);
        let digest = runner::digest(&(event, epoch, &facts.addresses, hooks));
        let is_left = |it: &mut Run| !it.is_own && it.vip == facts.vip;
        let left = Vec::from_iter(self.record.borrow_mut().runs.extract_if(.., is_left));
        let mut run = Run {
            id: RandomState::new().hash_one(&digest),
            vip: facts.vip.clone(),
            digest,
            done: 0,
            first_failure: None,
            failures: Vec::new(),
            has_accounts: hooks.iter().any(|it| it.account.is_some()),
            is_own: true,
        };
        for earlier in left {
            if earlier.digest == run.digest {
                run = earlier;
                run.is_own = true;
            } else {
                abandon(&earlier).await;
            }
        }
        run
    }

    fn save(&self, change: impl FnOnce(&mut Record)) {
        let mut record = self.record.borrow_mut();
        change(&mut record);
        runtime_file::save(FILE, &*record).unwrap_or_else(log::warn_of);
    }

    fn report_failures(&self) {
        let record = self.record.borrow();
        let problems = record
            .failures
            .iter()
            .map(|it| Problem::of_vip(ProblemKind::HookFailed, &it.vip, it.cause.clone()));
        (self.report)(problems.collect());
    }
}

async fn execute(hook: &Hook, facts: &Facts, run: &Run) -> Result<String, Failure> {
    if hook.account.is_none() {
        let environment = facts.environment(hook.on);
        return command::run(&hook.command, &environment, hook.timeout, false).await;
    }
    let request = Request::Hook(HookRequest {
        digest: runner::hook_digest(hook),
        vip: facts.vip.clone(),
        addresses: facts.addresses.clone(),
        epoch: facts.epoch,
        step: Step {
            run: run.id,
            index: run.done,
        },
    });
    Client::default().ask(&request, hook.timeout).await
}

async fn abandon(run: &Run) {
    let vip = &run.vip;
    let request = Request::Abandon { vip: vip.clone() };
    if run.has_accounts
        && let Err(why) = Client::default().ask(&request, Duration::ZERO).await
    {
        log::warn(format_args!("{vip}: cannot end an earlier hook: {why}"));
    }
}
