//! `holdfast rehearse` upgrades a throwaway copy of a site under pings, and reports what happened.

mod etcd;
mod lab;
mod release;
mod report;
mod site;
mod sockets;
mod stage;
mod survey;
#[cfg(test)]
mod tests;
mod units;
mod verdict;
mod watch;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::try_join_all;
use tokio::time::sleep;

pub use lab::{Lab, WaitRanOut};
pub use release::Upgrade;
pub use report::{Guarantee, Report};
pub use units::Effect;

use crate::sys::log;
use report::Broken;
use site::Site;
use sockets::Answers;
use stage::Stage;
use survey::Status;
use units::Snapshot;
use verdict::State;
use watch::Watch;

/// A new site's first claim takes up to 17 s, and its checks must then pass.
const SETTLING: Duration = Duration::from_secs(90);
const ARMING: Duration = Duration::from_secs(15);
const TRIAL_PINGS: Duration = Duration::from_secs(1);
const TRIALS: usize = 10;
/// A unit must run for this long to count as running, and an address must outlast its lifetime by it.
const LINGER: Duration = Duration::from_secs(2);

pub struct Rehearsal {
    upgrade: Upgrade,
    site: Site,
    suite: String,
    /// Further packages of Debian's for the nodes.
    with: Vec<String>,
    /// This script runs on each node once the old packages are installed.
    setup: Option<String>,
}

impl Rehearsal {
    /// Fails if the lab cannot stand in for the site.
    pub fn new(
        upgrade: Upgrade,
        suite: String,
        with: Vec<String>,
        setup: Option<String>,
    ) -> Result<Self> {
        ensure!(
            upgrade.clusters().all(|it| it.etcd.cluster_id.is_none()),
            "no throwaway etcd can have the `cluster_id` that the config demands\n  \
             fix: rehearse packages that are built without that key"
        );
        let site = Site::new(upgrade.old.cluster(), upgrade.new.cluster())?;
        Ok(Self {
            upgrade,
            site,
            suite,
            with,
            setup,
        })
    }

    pub async fn run(&self, lab: &Lab) -> Result<Report> {
        let (old, new) = (self.upgrade.old.cluster(), self.upgrade.new.cluster());
        let stage = Stage {
            lab,
            site: &self.site,
        };
        let mut report = Report {
            version: 1,
            suite: self.suite.clone(),
            notes: verdict::caveats(&self.upgrade, &self.site),
            ..Report::default()
        };
        let start = Instant::now();
        let progress = |step: u8, what: &str| {
            let seconds = start.elapsed().as_secs();
            log::info(format_args!("[{step}/6 {seconds:>3} s] {what}"));
        };
        let credentials = self.prepare(&stage, progress).await?;
        let watch = old.map(|it| Watch::new(lab, &self.site, it, &credentials));

        progress(4, "Waiting for the site to come to rest");
        self.come_to_rest(&stage, &mut report).await?;
        let idle = stage.units(&[]).await?;
        let answered = self.try_sockets(&stage, &idle, &[]).await?;
        let first = stage.units(&idle).await?;
        stage.offer(&self.upgrade.new).await?;
        match &watch {
            Some(watch) => try_out(watch).await?,
            None => sleep(LINGER).await,
        }
        let last = stage.units(&first).await?;
        let (running, was) = (last.clone(), stage.status(old).await?);
        let before = State::new(stage.packages().await?, first, &last);

        progress(5, "Running apt-get full-upgrade on every machine at once");
        if let Some(watch) = &watch {
            watch.start().await?;
        }
        let outputs = stage.full_upgrade().await.context("cannot upgrade")?;

        progress(6, "Waiting for the site to come to rest again");
        let turns = new.map_or(Duration::ZERO, |it| it.etcd.wait);
        stage.settle(None, turns + SETTLING, |_| true).await?;
        let has_settled = stage.settle(new, SETTLING / 3, |_| true).await?;
        stage.reload_systemd().await?;
        let first = stage.units(&last).await?;
        let lifetimes = self.upgrade.clusters().map(|it| it.timing.release_after());
        sleep(lifetimes.max().unwrap_or_default() + LINGER).await;
        let last = stage.units(&first).await?;
        let seen = match &watch {
            Some(watch) => Some(watch.finish().await?),
            None => None,
        };
        let after = State::new(stage.packages().await?, first, &last);
        let lost =
            |now: &Status| new.map_or(Vec::new(), |it| verdict::lost_standbys(it, &was, now));
        let is_at_rest = has_settled
            && stage
                .settle(new, SETTLING / 3, |it| lost(it).is_empty())
                .await?;

        let machines = self.site.own().zip(&outputs);
        for (machine, output) in machines.filter(|(_, it)| !it.succeeded) {
            let detail = format!("apt failed on {}", machine.name);
            let mut failed = Broken::new(Guarantee::Upgraded, detail).at(&machine.name, None);
            failed.log = output.end();
            report.broken.push(failed);
        }
        verdict::judge(&mut report, &self.upgrade, &self.site, &before, &after);
        if let Some((old, seen)) = old.zip(seen) {
            let now = stage.status(new).await?;
            let fenced = &was.fenced_addresses(Some(old)) | &now.fenced_addresses(new);
            report.add_seen(&self.site, old, new, &seen, &fenced);
        }
        if !is_at_rest {
            let mut causes = vec!["the site has not come to rest".to_owned()];
            causes.extend(lost(&stage.status(new).await?));
            let mut restless = Broken::new(Guarantee::Upgraded, causes.join("; "));
            restless.log = stage.complaint(new).await?;
            report.broken.push(restless);
        }
        // This comes last, because it stops services.
        let answers = self.try_sockets(&stage, &last, &running).await?;
        for (machine, (before, after)) in self.site.own().zip(answered.iter().zip(&answers)) {
            sockets::judge(&mut report, &machine.name, before, after);
        }
        let tried = stage.units(&last).await?;
        (report.notes).extend(verdict::untried(&self.upgrade, &running, &tried));

        let mut shown = BTreeSet::new();
        for broken in &mut report.broken {
            let machine = self
                .site
                .own()
                .find(|it| Some(&it.name) == broken.machine.as_ref());
            if let Some((machine, unit)) = machine.zip(broken.unit.clone())
                && shown.insert((&machine.id, unit.clone()))
            {
                broken.log = stage.journal(machine, &unit).await?;
            }
        }
        Ok(report)
    }

    /// `now` has each machine's units, and `earlier` has those before the upgrade, if it is over.
    async fn try_sockets(
        &self,
        stage: &Stage<'_>,
        now: &[Snapshot],
        earlier: &[Snapshot],
    ) -> Result<Vec<Answers>> {
        // A standby refuses to start such a service.
        let runs_on_holder = |unit: &str| {
            let mut clusters = self.upgrade.clusters();
            clusters.any(|it| verdict::runs_on_holder(unit, Some(it)))
        };
        let none = Snapshot::default();
        let machines = self.site.own().enumerate();
        try_join_all(machines.map(|(at, machine)| {
            let earlier = earlier.get(at).unwrap_or(&none);
            stage.try_sockets(machine, &now[at], earlier, runs_on_holder)
        }))
        .await
        .context("cannot connect to the sockets")
    }

    /// Brings the site up on the old release, and returns a folder with an etcd client's files.
    async fn prepare(&self, stage: &Stage<'_>, progress: impl Fn(u8, &str)) -> Result<PathBuf> {
        let Self {
            upgrade,
            site,
            suite,
            with,
            ..
        } = self;
        progress(
            1,
            &format!("Preparing Debian {suite}, which takes some minutes the first time"),
        );
        let built = stage.lab.run(&["image", suite]).await;
        built.context("cannot build the image; --mirror names another Debian mirror")?;
        for (release, which) in [(&upgrade.old, "old"), (&upgrade.new, "new")] {
            let fetched = stage.download(suite, release, with).await;
            fetched.with_context(|| {
                format!("cannot fetch what the {which} packages need from Debian {suite}")
            })?;
        }
        let names = Vec::from_iter(site.machines.iter().map(|it| it.name.as_str()));
        progress(2, &format!("Booting {}", names.join(", ")));
        stage
            .boot(suite)
            .await
            .context("cannot boot the machines")?;

        progress(3, "Installing the old packages");
        let clusters = Vec::from_iter(upgrade.clusters());
        let configs = Vec::from_iter(clusters.iter().map(|it| &it.etcd));
        let credentials = etcd::certify(stage.lab, site, &configs).await?;
        stage
            .install(&upgrade.old, clusters.first().copied(), with)
            .await
            .context("cannot install the old packages")?;
        if upgrade.old.cluster().is_some() {
            etcd::fill(stage.lab, site, &clusters)
                .await
                .context("cannot write to etcd")?;
        }
        if let Some(script) = &self.setup {
            stage
                .set_up(script)
                .await
                .context("cannot run the script from --setup")?;
        }
        if let Some(cluster) = clusters.first() {
            stage.start_services(cluster).await?;
        }
        Ok(credentials)
    }

    async fn come_to_rest(&self, stage: &Stage<'_>, report: &mut Report) -> Result<()> {
        let old = self.upgrade.old.cluster();
        if !stage.settle(old, SETTLING, |_| true).await? {
            bail!(WaitRanOut(format!(
                "the site does not come to rest on the old packages, so nothing was upgraded\n{}\n  \
                 fix: give the nodes what their checks and units need, with --with and --setup",
                stage.complaint(old).await?.join("\n")
            )));
        }
        let Some(cluster) = old else { return Ok(()) };
        stage.fail_back(cluster).await?;
        let is_armed = |status: &Status| status.vips.iter().all(|it| it.armed);
        if !stage.settle(old, ARMING, is_armed).await? {
            for vip in stage.status(old).await?.vips.iter().filter(|it| !it.armed) {
                report.notes.push(format!(
                    "fast takeover was not armed for {} when the upgrade began",
                    vip.name
                ));
            }
        }
        Ok(())
    }
}

/// Shows that a quiet site loses no ping, so that the upgrade is not blamed for the lab.
async fn try_out(watch: &Watch<'_>) -> Result<()> {
    let mut trouble = String::new();
    for _ in 0..TRIALS {
        watch.start().await?;
        sleep(TRIAL_PINGS).await;
        let seen = watch.finish().await?;
        trouble = match seen.addresses.iter().find(|(_, it)| it.pings_lost > 0) {
            Some((address, _)) => format!("{address} does not answer every ping"),
            None if seen.most_members_down > Some(0) => "an etcd member is down".to_owned(),
            None => return Ok(()),
        };
    }
    bail!(WaitRanOut(format!(
        "{trouble} on the old packages, so nothing was upgraded"
    )))
}
