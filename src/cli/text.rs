//! This module formats `status` and `upgrade-check` for people, and parses a number of seconds.

use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::doctor::status::{ClaimState, LockStatus, Status, UpgradeCheck, VipStatus};
use crate::sys::clock::age_s;

pub fn seconds(text: &str) -> Result<Duration, String> {
    let number = text.strip_suffix('s').unwrap_or(text).parse().ok();
    number
        .filter(|&seconds: &f64| seconds <= 1e8)
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .ok_or_else(|| "write a number of seconds, such as 300".to_owned())
}

pub fn status(status: &Status) -> String {
    let mut lines = Vec::new();
    for vip in &status.vips {
        let addresses: Vec<_> = vip.addresses.iter().map(ToString::to_string).collect();
        lines.push(format!("{} ({})", vip.name, addresses.join(", ")));
        lines.push(row("  holder", &holder(vip)));
        lines.push(row("  here", &vip.reason));
        for check in &vip.checks {
            let verdict = match (check.healthy, &check.excuse) {
                (Some(false), _) => "FAILS".to_owned(),
                (_, Some(excuse)) => format!("fails, and is excused for now: {excuse}"),
                (Some(true), None) => "passes".to_owned(),
                (None, None) => "has no verdict yet".to_owned(),
            };
            lines.push(row("  check", &format!("{} {verdict}", check.name)));
        }
    }
    lines.push(row(
        "node",
        &format!(
            "{}{}",
            status.node,
            if status.drained { " (drained)" } else { "" }
        ),
    ));
    let unready: Vec<_> = status
        .nodes
        .iter()
        .filter_map(|node| node.reason.as_deref())
        .collect();
    let ready = status
        .nodes
        .iter()
        .filter(|node| !node.ready_for.is_empty());
    let ready: Vec<_> = ready.map(|node| node.name.as_str()).collect();
    if !ready.is_empty() {
        lines.push(row("ready", &ready.join(", ")));
    }
    lines.extend(unready.iter().map(|reason| row("not ready", reason)));
    lines.push(row(
        "etcd",
        status.etcd.problem.as_deref().unwrap_or("answers"),
    ));
    lines.extend(status.etcd.alarms.iter().map(|alarm| row("alarm", alarm)));
    if status.etcd.reachable {
        lines.push(lock(status.lock.as_ref()));
    }
    lines.extend(
        status
            .problems
            .iter()
            .map(|it| row("PROBLEM", &it.to_string())),
    );
    lines.join("\n")
}

/// Formats one entry of `status --watch`.
pub fn change(now: &Status) -> String {
    format!(
        "--- {}\n{}",
        jiff::ZonedDateTime::now().strftime("%F %T%.3f"),
        status(now)
    )
}

pub fn upgrade_check(check: &UpgradeCheck) -> String {
    let mut lines = Vec::new();
    for voter in &check.voters {
        let health = if voter.healthy {
            "healthy"
        } else {
            "NOT healthy"
        };
        let place = if voter.local { " (this node)" } else { "" };
        lines.push(row("voter", &format!("{} is {health}{place}", voter.name)));
    }
    lines.push(lock(check.lock.as_ref()));
    lines.push(row(
        "VIPs here",
        &if check.vips.is_empty() {
            "none".to_owned()
        } else {
            check.vips.join(", ")
        },
    ));
    lines.extend(check.warnings.iter().map(|it| row("warning", it)));
    lines.push(
        if check.safe {
            "safe to upgrade this node"
        } else {
            "do not upgrade this node now:"
        }
        .to_owned(),
    );
    lines.extend(check.problems.iter().map(|problem| format!("  {problem}")));
    lines.join("\n")
}

fn holder(vip: &VipStatus) -> String {
    let tenure = format!(
        "epoch {}, since {}",
        vip.epoch,
        vip.since.map(when).unwrap_or_default()
    );
    let name = vip.holder.as_deref().unwrap_or("nobody");
    match vip.state {
        ClaimState::Held => format!("{name}, {tenure}"),
        ClaimState::Challenged => {
            format!("{name}, {tenure}; challenged, as it has stopped renewing")
        }
        ClaimState::Released => format!("nobody; released at {tenure}"),
        ClaimState::Unclaimed => "nobody yet".to_owned(),
        ClaimState::Unknown => "unknown, as etcd cannot be read".to_owned(),
    }
}

fn lock(lock: Option<&LockStatus>) -> String {
    row(
        "lock",
        &lock.map_or("free".to_owned(), |it| {
            format!("{}, for {}", it.lock, span(it.age_s))
        }),
    )
}

fn row(label: &str, value: &str) -> String {
    format!("{label:<10} {value}")
}

fn when(moment: Timestamp) -> String {
    let local = moment.to_zoned_datetime(TimeZone::system());
    format!(
        "{} ({} ago)",
        local.strftime("%F %T %Z"),
        span(age_s(moment))
    )
}

fn span(seconds: u64) -> String {
    match seconds {
        ..120 => format!("{seconds} s"),
        120..7_200 => format!("{} min", seconds / 60),
        7_200..172_800 => format!("{} h", seconds / 3_600),
        _ => format!("{} days", seconds / 86_400),
    }
}
