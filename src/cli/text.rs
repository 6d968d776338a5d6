//! This module formats `status` and `upgrade-check` for people, and parses a number of seconds.

use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::doctor::status::{ClaimState, LockStatus, Status, UpgradeCheck, VipStatus};
use crate::doctor::takeover::Arming;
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
        lines.extend(arming(vip, status.takeover_ms.is_some()));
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
        ClaimState::Unknown if vip.arming.on_promises_alone => {
            "this node, which still carries it on its peers' promises alone".to_owned()
        }
        _ if vip.arming.on_promises_alone => format!("{name}, {tenure}; on promises alone"),
        ClaimState::Held => format!("{name}, {tenure}"),
        ClaimState::Challenged => {
            format!("{name}, {tenure}; challenged, as it has stopped renewing")
        }
        ClaimState::Released => format!("nobody; released at {tenure}"),
        ClaimState::Unclaimed => "nobody yet".to_owned(),
        ClaimState::Unknown => match &vip.last_holder {
            Some(last) if vip.arming.outlasts_etcd => format!(
                "last known to be {last}, which keeps it without etcd while every candidate answers"
            ),
            _ => "unknown, as etcd cannot be read".to_owned(),
        },
    }
}

/// Returns the rows that say what a crash of the holder, or an outage of etcd, would do to `vip`.
fn arming(vip: &VipStatus, has_takeover: bool) -> Vec<String> {
    let arming = &vip.arming;
    let is_held = matches!(vip.state, ClaimState::Held | ClaimState::Challenged);
    if !is_held && arming.outlasts_etcd && !arming.armed {
        return vec![row("  takeover", "NOT possible until etcd answers")];
    }
    if !(is_held && has_takeover) && *arming == Arming::default() {
        return Vec::new();
    }
    let takeover = match (&arming.heir, &arming.unarmed.takeover) {
        (Some(heir), _) if arming.armed => format!("armed; the heir is {heir}"),
        (_, Some(reason)) => format!("NOT armed: {reason}"),
        _ => "not armed".to_owned(),
    };
    let outage = match &arming.unarmed.outage {
        _ if arming.outlasts_etcd => "would outlast an outage of etcd".to_owned(),
        Some(reason) => format!("would NOT outlast an outage of etcd: {reason}"),
        None => "would not outlast an outage of etcd".to_owned(),
    };
    vec![row("  takeover", &takeover), row("  outage", &outage)]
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

#[cfg(test)]
mod tests {
    use super::*;

    fn rows(state: ClaimState, arming: Arming, has_takeover: bool) -> String {
        let vip = VipStatus {
            name: "web".into(),
            addresses: Vec::new(),
            holder: None,
            epoch: 0,
            since: None,
            state,
            carried_here: arming.on_promises_alone,
            reason: String::new(),
            checks: Vec::new(),
            arming,
            last_holder: Some("n1".into()),
        };
        [vec![holder(&vip)], super::arming(&vip, has_takeover)]
            .concat()
            .join("\n")
    }

    #[test]
    fn without_etcd_the_holder_says_that_it_carries_and_a_standby_names_it() {
        let during_outage = |on_promises_alone| {
            let arming = Arming {
                outlasts_etcd: true,
                on_promises_alone,
                ..Arming::default()
            };
            rows(ClaimState::Unknown, arming, true)
        };
        assert!(during_outage(true).starts_with("this node, which still carries it"));
        assert!(during_outage(false).starts_with("last known to be n1"));
        assert!(during_outage(false).ends_with("NOT possible until etcd answers"));
        let blind = rows(ClaimState::Unknown, Arming::default(), true);
        assert_eq!(blind, "unknown, as etcd cannot be read");
    }

    #[test]
    fn only_a_site_with_takeover_hears_that_it_is_not_armed() {
        let says = |has_takeover| rows(ClaimState::Held, Arming::default(), has_takeover);
        assert!(says(true).contains("takeover not armed"));
        assert_eq!(says(false).lines().count(), 1);
    }
}
