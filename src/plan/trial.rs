//! Runs a check once, as the daemon would: under a passing unit that has the settings of the
//! daemon's, or of the runner's if the check has a `user`.

use std::io::{Seek, Write};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::config::Canonical;
use crate::config::model::{Check, Cluster, Config, Probe};
use crate::names::{DAEMON_UNIT, PROGRAM, RUNNER_UNIT};
use crate::sys::service::systemctl;
use crate::sys::{privileges, unit_file};
use crate::vip::health::{NeighbourSockets, Sampler};
use crate::vip::runner::{self, Client};
use crate::vip::vips_for;

/// The settings that begin with these run the daemon, and are no part of its checks' sandbox.
const LIFECYCLE: [&str; 12] = [
    "Exec",
    "Type",
    "Notify",
    "Restart",
    "Watchdog",
    "Kill",
    "Timeout",
    "RuntimeDirectory",
    "Standard",
    "AmbientCapabilities",
    "RemoveIPC",
    "Nice",
];

/// This is part of the command's JSON, so a release may only add fields.
#[derive(Serialize, Deserialize)]
pub struct Trial {
    pub vip: String,
    pub check: String,
    pub passed: bool,
    pub cause: Option<String>,
    /// This is the end of the command's output, or of the page.
    pub output: String,
}

/// Returns the checks that node `me` would begin to run, with the names of their VIPs.
pub fn new_checks<'a>(
    old: Option<&Cluster>,
    new: &'a Cluster,
    me: &'a str,
) -> Vec<(&'a str, &'a Check)> {
    let is_running = |check: &Check| {
        let mut running = old
            .iter()
            .flat_map(|it| vips_for(it, me))
            .flat_map(|it| &it.checks);
        running.any(|it| it == check)
    };
    let mut found: Vec<(&str, &Check)> = Vec::new();
    for vip in vips_for(new, me) {
        for check in &vip.checks {
            let follows_a_key = matches!(check.probe, Probe::EtcdKey { .. });
            if !follows_a_key && !is_running(check) && found.iter().all(|(_, it)| *it != check) {
                found.push((&vip.name, check));
            }
        }
    }
    found
}

/// The config goes by standard input, because the sandbox hides /root, /home and /tmp.
pub fn run(config: &Canonical, vip: &str, check: &Check) -> Result<Trial> {
    let mut input = tempfile::tempfile().context("cannot make a temporary file")?;
    input.write_all(config.text.as_bytes())?;
    input.rewind()?;
    let unit = check.account.as_ref().map_or(DAEMON_UNIT, |_| RUNNER_UNIT);
    // The trial opens its packet socket and then drops this, as the daemon does.
    let is_neighbour = matches!(check.probe, Probe::Neighbour { .. });
    let output = Command::new("systemd-run")
        .args(["--quiet", "--wait", "--pipe", "--collect"])
        .args(properties(&systemctl(&["cat", "--", unit])?))
        .args(is_neighbour.then_some("--property=AmbientCapabilities=CAP_NET_RAW"))
        .args([
            "--",
            PROGRAM,
            "sample",
            "--",
            vip,
            &hex::encode(&check.name),
        ])
        .stdin(input)
        .output()
        .context("cannot run systemd-run")?;
    ensure!(
        output.status.success(),
        "cannot try check {} with the settings of {unit}: {}",
        check.name,
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(serde_json::from_slice(&output.stdout)?)
}

fn properties(unit: &str) -> Vec<String> {
    let mut settings = unit_file::settings(unit);
    settings.retain(|it| {
        it.section == "Service" && !LIFECYCLE.iter().any(|start| it.key.starts_with(start))
    });
    // Lines of a unit add their capabilities up, while a property replaces the one before it.
    let mut capabilities = String::new();
    let property = |it: &unit_file::Setting| {
        if it.key != "CapabilityBoundingSet" {
            return format!("--property={}={}", it.key, it.value);
        }
        if it.value.is_empty() || it.value.starts_with('~') {
            capabilities.clear();
        }
        capabilities = format!("{capabilities} {}", it.value).trim().to_owned();
        format!("--property={}={capabilities}", it.key)
    };
    settings.iter().map(property).collect()
}

/// This is the other end of [`run`], and returns the JSON of a [`Trial`]. The check's name is in
/// hexadecimal, as systemd would expand a `$` in it.
pub async fn sample(host: &str, vip: &str, check: &str) -> Result<String> {
    let config = Config::parse(
        &std::io::read_to_string(std::io::stdin())?,
        Path::new("standard input"),
    )?;
    let cluster = config.cluster().context("the config has no checks")?;
    let mut checks = cluster.vip(vip).into_iter().flat_map(|it| &it.checks);
    let check = checks.find(|it| hex::encode(&it.name) == check);
    let check = check.context("the config has no such check")?;
    let sampled = if check.account.is_some() {
        privileges::require_root("try a check that has a user")?;
        runner::sample(check).await
    } else {
        let me = cluster.node(host).map_or(host, |it| &it.name);
        let sockets = NeighbourSockets::open(cluster, me);
        privileges::drop_all()?;
        let sampler = Sampler::new(cluster, me, sockets);
        sampler.sample(check, &mut Client::default()).await
    };
    let (cause, output) = match sampled {
        Ok(output) => (None, output),
        Err(failure) => (Some(failure.cause), failure.output),
    };
    let (vip, check) = (vip.to_owned(), check.name.clone());
    Ok(serde_json::to_string(&Trial {
        vip,
        check,
        passed: cause.is_none(),
        cause,
        output,
    })?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn capabilities_on_several_lines_add_up() {
        let unit = "[Service]\nCapabilityBoundingSet=CAP_KILL\nCapabilityBoundingSet=\n\
                    CapabilityBoundingSet=CAP_NET_RAW\nCapabilityBoundingSet=CAP_BPF";
        let last = properties(unit).pop().unwrap();
        assert_eq!(last, "--property=CapabilityBoundingSet=CAP_NET_RAW CAP_BPF");
    }

    #[test]
    fn the_trial_has_the_sandbox_and_its_drop_ins_but_not_the_daemons_capabilities() {
        let unit = "[Unit]\nAfter=a\n[Service]\nExecStart=/a\nUser=holdfast\nAmbientCapabilities=CAP_NET_RAW\n\
                    RestrictRealtime=yes\n# /etc/x.conf\n[Service]\nReadWritePaths=/srv";
        let expected = [
            "User=holdfast",
            "RestrictRealtime=yes",
            "ReadWritePaths=/srv",
        ];
        assert_eq!(
            properties(unit),
            expected.map(|it| format!("--property={it}"))
        );
    }
}
