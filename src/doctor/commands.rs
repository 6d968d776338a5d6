//! The doctor checks the commands that have a `user`, and the socket through which they run.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;

use super::Finding;
use crate::config::model::{Account, Probe, Vip};
use crate::names::{NODE_CONFIG, RUNNER_SOCKET_UNIT};
use crate::sys::service::Unit;
use crate::sys::trust::Exposure;
use crate::sys::{account, trust};

/// `vips` are those that this node may carry.
pub fn examine(vips: &[&Vip]) -> Result<Vec<Finding>> {
    let checks = vips.iter().flat_map(|vip| &vip.checks);
    let checks = checks.filter_map(|check| match &check.probe {
        Probe::Command(words) => Some((check.account.as_ref()?, words)),
        _ => None,
    });
    let hooks = vips
        .iter()
        .flat_map(|it| &it.parts)
        .flat_map(|it| &it.hooks);
    let hooks = hooks.filter_map(|hook| Some((hook.account.as_ref()?, &hook.command)));
    let commands = Vec::from_iter(checks.chain(hooks));
    if commands.is_empty() {
        return Ok(Vec::new());
    }
    let mut findings = Vec::from_iter(socket()?);
    if let Err(exposure) = trust::file(Path::new(NODE_CONFIG)) {
        let problem = format!("no command in {NODE_CONFIG} is run as its `user`: {exposure}");
        findings.push(Finding::new("program", problem, exposure.fix()));
    }
    // Many hooks often share one script.
    let mut distinct = BTreeMap::new();
    for (account, words) in commands {
        distinct.extend(command(account, words)?.map(|it| (it.problem.clone(), it)));
    }
    findings.extend(distinct.into_values());
    Ok(findings)
}

fn socket() -> Result<Option<Finding>> {
    let is_active = Unit::show(RUNNER_SOCKET_UNIT)?.get("ActiveState") == "active";
    Ok((!is_active).then(|| {
        Finding::new(
            "unit",
            format!("{RUNNER_SOCKET_UNIT} is not running, so no command with a `user` can run"),
            format!(
                "run `systemctl start {RUNNER_SOCKET_UNIT}`; an overlay that is built from this \
                 config starts it at boot"
            ),
        )
    }))
}

fn command(account: &Account, words: &[String]) -> Result<Option<Finding>> {
    if let Err(error) = account::launch(account, words) {
        let fix = error.downcast_ref().map_or(
            "create it on this node, or correct its check or hook".to_owned(),
            Exposure::fix,
        );
        return Ok(Some(Finding::new("program", format!("{error:#}"), fix)));
    }
    let ((user, group), program) = (account::look_up(account)?, &words[0]);
    let can_run = account::can_access(&user, group, "-x", Path::new(program))?;
    Ok((!can_run).then(|| {
        Finding::new(
            "program",
            format!("the user {} cannot run {program}", user.name),
            format!("run `chmod a+rx {program}`, and check the folders above it"),
        )
    }))
}
