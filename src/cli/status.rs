//! This module formats `status` and `upgrade-check` for people.

use std::collections::BTreeMap;

use super::text::{row, span, table, when};
use crate::doctor::status::{ClaimState, LockStatus, NodeStatus, Status, VipStatus, VoterStatus};
use crate::doctor::takeover::ArmingStatus;
use crate::doctor::upgrade::UpgradeCheck;
use crate::vip::daemon::journal::list;

/// A site with more VIPs than this gets a table, with one line for each.
const DETAILED_VIPS: usize = 3;

pub fn status(status: &Status) -> String {
    let mut lines = vec![status.summary.text.clone(), String::new()];
    if status.vips.len() > DETAILED_VIPS {
        let header = ["VIP", "ADDRESS", "HOLDER", "EPOCH", "HEIR", "NOTE"];
        let mut rows = Vec::from_iter(status.vips.iter().map(brief));
        say_notes_once(&mut rows);
        lines.extend(table(header, rows.into_iter()));
        lines.push(String::new());
    } else {
        lines.extend(status.vips.iter().flat_map(|vip| details(vip, status)));
    }
    let role = match (status.witness, status.drained) {
        (true, _) => " (a witness, which votes and carries nothing)",
        (_, true) => " (drained)",
        _ => "",
    };
    lines.push(row("node", &format!("{}{role}", status.node)));
    lines.extend(readiness(&status.nodes));
    lines.extend(status.differences.iter().map(|it| row("differs", it)));
    lines.push(row(
        "etcd",
        status.etcd.problem.as_deref().unwrap_or("answers"),
    ));
    lines.extend(voters(status));
    for it in &status.certificates {
        let left = match it.days_left {
            ..0 => "has EXPIRED".to_owned(),
            days => format!("has {days} days left"),
        };
        lines.push(row("cert", &format!("{} {left}", it.file)));
    }
    lines.extend(status.etcd.alarms.iter().map(|alarm| row("alarm", alarm)));
    if status.etcd.reachable {
        lines.push(lock(status.lock.as_ref()));
    }
    let causes = status.problems.iter();
    for (cause, vips) in grouped(causes.map(|it| (&it.cause, it.vip.as_ref()))) {
        lines.push(match &vips[..] {
            [] => row("PROBLEM", cause),
            vips => row("PROBLEM", &format!("{}: {cause}", list(vips))),
        });
    }
    lines.extend(fixes(&status.vips));
    lines.join("\n")
}

/// Says how to arm the VIPs that are not armed.
fn fixes(vips: &[VipStatus]) -> Vec<String> {
    let fixes = vips
        .iter()
        .filter(|it| it.follows.is_none())
        .filter_map(|it| Some((it.arming.unarmed.fix.as_ref()?, Some(&it.name))));
    let line = |(fix, vips): (_, Vec<_>)| row("fix", &format!("to arm {}, {fix}", list(&vips)));
    grouped(fixes).into_iter().map(line).collect()
}

/// Returns each text once, in the order given, with the VIPs that it is about.
fn grouped<'a>(
    texts: impl Iterator<Item = (&'a String, Option<&'a String>)>,
) -> Vec<(&'a str, Vec<&'a str>)> {
    let mut groups: Vec<(&str, Vec<&str>)> = Vec::new();
    for (text, vip) in texts {
        let vip = vip.map(String::as_str);
        match groups.iter_mut().find(|(known, _)| known == text) {
            Some((_, vips)) => vips.extend(vip),
            None => groups.push((text, Vec::from_iter(vip))),
        }
    }
    groups
}

/// Names the VIPs only for a node that is not in one state for all of its own.
fn readiness(nodes: &[NodeStatus]) -> Vec<String> {
    let (mut ready, mut unready) = (Vec::new(), Vec::new());
    for node in nodes {
        let reasons = grouped(node.not_ready_for.iter().map(|(vip, why)| (why, Some(vip))));
        let ready_for = Vec::from_iter(node.ready_for.iter().map(String::as_str));
        match (&ready_for[..], &reasons[..]) {
            ([], [(why, _)]) => {
                unready.push(row("not ready", why));
                continue;
            }
            ([], _) => {}
            (_, []) => ready.push(node.name.clone()),
            (vips, _) => ready.push(format!("{} (for {})", node.name, list(vips))),
        }
        for (why, vips) in &reasons {
            unready.push(row("not ready", &format!("for {}: {why}", list(vips))));
        }
    }
    let ready = (!ready.is_empty()).then(|| row("ready", &ready.join(", ")));
    ready.into_iter().chain(unready).collect()
}

/// Has a note that an earlier line of the table gave refer to that line, if that is shorter.
fn say_notes_once(rows: &mut [[String; 6]]) {
    let mut first = BTreeMap::new();
    for [name, .., note] in rows {
        let reference = first.get(note).map(|it| format!("the same as {it}"));
        match reference {
            Some(reference) if reference.len() < note.len() => *note = reference,
            Some(_) => {}
            None => _ = first.insert(note.clone(), name.clone()),
        }
    }
}

fn details(vip: &VipStatus, status: &Status) -> Vec<String> {
    let mut lines = vec![format!("{} ({})", vip.name, vip.networks.join(", "))];
    lines.extend(vip.follows.iter().map(|it| row("  follows", it)));
    lines.push(row("  holder", &holder(vip)));
    lines.extend(vip.mac.iter().map(|it| row("  MAC", it)));
    lines.extend(vip.routes.iter().map(|it| row("  route", it)));
    lines.extend(vip.rules.iter().map(|it| row("  rule", it)));
    lines.extend(vip.run.iter().map(|it| row("  runs", it)));
    if vip.follows.is_some() {
        return lines;
    }
    lines.extend((!status.witness).then(|| row("  here", &vip.reason)));
    if vip.without_quorum.is_none() {
        lines.extend(arming(vip));
    }
    for check in &vip.checks {
        let verdict = match (check.healthy, &check.excuse) {
            (Some(false), _) => "FAILS".to_owned(),
            (_, Some(excuse)) => format!("fails, and is excused for now: {excuse}"),
            (Some(true), None) => "passes".to_owned(),
            (None, None) => "has no verdict yet".to_owned(),
        };
        lines.push(row("  check", &format!("{} {verdict}", check.name)));
    }
    lines
}

/// Returns a VIP's line in the table. Its note has the worst that there is to say of it.
fn brief(vip: &VipStatus) -> [String; 6] {
    let more = vip.addresses.len() - 1;
    let failing = vip.checks.iter().find(|it| it.healthy == Some(false));
    let excused = vip
        .checks
        .iter()
        .find_map(|it| Some((&it.name, it.excuse.as_ref()?)));
    let unarmed = &vip.arming.unarmed;
    let note = (!matches!(vip.state, ClaimState::Held) || vip.arming.on_promises_alone)
        .then(|| holder(vip))
        .or_else(|| failing.map(|it| format!("check {} FAILS here", it.name)))
        .or_else(|| excused.map(|(name, why)| format!("check {name} is excused for now: {why}")))
        .or_else(|| Some(format!("NOT armed: {}", unarmed.takeover.as_ref()?)))
        .or_else(|| Some(format!("needs etcd: {}", unarmed.outage.as_ref()?)))
        .or_else(|| vip.follows.as_ref().map(|it| format!("follows {it}")));
    let or_dash = |name: &Option<String>| name.clone().unwrap_or("-".to_owned());
    [
        vip.name.clone(),
        if more == 0 {
            vip.addresses[0].to_string()
        } else {
            format!("{} +{more}", vip.addresses[0])
        },
        or_dash(&vip.holder),
        vip.epoch.to_string(),
        or_dash(&vip.arming.heir),
        note.unwrap_or_default(),
    ]
}

fn voters(status: &Status) -> Option<String> {
    let state = |it: &VoterStatus| format!("{} {}", it.name, health(it));
    let states = Vec::from_iter(status.voters.iter().map(state)).join(", ");
    let margin = match status.spare_voters? {
        _ if !status.etcd.reachable => "no quorum".to_owned(),
        0 => "none may fail".to_owned(),
        count => format!("{count} may fail"),
    };
    Some(row("voters", &format!("{states}; {margin}")))
}

fn health(voter: &VoterStatus) -> &'static str {
    match voter.healthy {
        true => "healthy",
        false => "NOT healthy",
    }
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
        let health = health(voter);
        let place = if voter.local { " (this node)" } else { "" };
        lines.push(row("voter", &format!("{} is {health}{place}", voter.name)));
    }
    lines.push(lock(check.lock.as_ref()));
    lines.push(match &check.vips[..] {
        [] => row("VIPs here", "none"),
        vips => row("VIPs here", &vips.join(", ")),
    });
    lines.extend(check.warnings.iter().map(|it| row("warning", it)));
    lines.push(match check.safe {
        true => "safe to upgrade this node".to_owned(),
        false => "do not upgrade this node now:".to_owned(),
    });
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
    if let Some(kind) = vip.without_quorum {
        return format!("this node, WITHOUT QUORUM, {}", kind.in_words());
    }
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
fn arming(vip: &VipStatus) -> Vec<String> {
    let arming = &vip.arming;
    let is_held = matches!(vip.state, ClaimState::Held | ClaimState::Challenged);
    if !is_held && arming.outlasts_etcd && !arming.armed {
        return vec![row("  takeover", "NOT possible until etcd answers")];
    }
    if !is_held && *arming == ArmingStatus::default() {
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
    match lock {
        Some(it) => row("lock", &format!("{}, for {}", it.lock, span(it.age_s))),
        None => row("lock", "free"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::vip::store::{ReasonKind, Unarmed};

    fn web(state: ClaimState, arming: ArmingStatus) -> VipStatus {
        VipStatus {
            name: "web".into(),
            addresses: Vec::new(),
            holder: None,
            epoch: 0,
            since: None,
            state,
            follows: None,
            interface: "eth0".to_owned(),
            networks: vec!["192.0.2.50".to_owned()],
            mac: None,
            routes: Vec::new(),
            rules: Vec::new(),
            run: Vec::new(),
            carried_here: arming.on_promises_alone,
            reason: String::new(),
            checks: Vec::new(),
            without_quorum: None,
            arming,
            last_holder: Some("n1".into()),
        }
    }

    fn rows(state: ClaimState, arming: ArmingStatus) -> String {
        let vip = web(state, arming);
        [vec![holder(&vip)], super::arming(&vip)]
            .concat()
            .join("\n")
    }

    #[test]
    fn without_etcd_the_holder_says_that_it_carries_and_a_standby_names_it() {
        let during_outage = |on_promises_alone| {
            let arming = ArmingStatus {
                outlasts_etcd: true,
                on_promises_alone,
                ..ArmingStatus::default()
            };
            rows(ClaimState::Unknown, arming)
        };
        assert!(during_outage(true).starts_with("this node, which still carries it"));
        assert!(during_outage(false).starts_with("last known to be n1"));
        assert!(during_outage(false).ends_with("NOT possible until etcd answers"));
        let blind = rows(ClaimState::Unknown, ArmingStatus::default());
        assert_eq!(blind, "unknown, as etcd cannot be read");
    }

    #[test]
    fn a_node_that_is_ready_for_some_vips_says_which() {
        let node = |name: &str, ready: &[&str], unready: &[(&str, &str)]| NodeStatus {
            impairment: None,
            name: name.into(),
            present: true,
            ready_for: ready.iter().map(|&it| it.into()).collect(),
            reason: None,
            not_ready_for: unready
                .iter()
                .map(|it| (it.0.into(), it.1.into()))
                .collect(),
            versions: None,
        };
        let nodes = [
            node("n1", &["db", "web"], &[]),
            node("n2", &["web"], &[("db", "n2 is no leader")]),
            node("n3", &[], &[("db", "n3 is off"), ("web", "n3 is off")]),
        ];
        let expected = [
            "ready      n1, n2 (for web)",
            "not ready  for db: n2 is no leader",
            "not ready  n3 is off",
        ];
        assert_eq!(readiness(&nodes), expected);
    }

    #[test]
    fn a_closed_port_is_named_with_its_fix() {
        let cause = ReasonKind::Silent.of("n2", "UDP port 9588 is closed".into());
        let unarmed = Unarmed {
            takeover: vec![cause],
            outage: Vec::new(),
        };
        let vip = web(
            ClaimState::Held,
            ArmingStatus {
                unarmed: (&unarmed).into(),
                ..ArmingStatus::default()
            },
        );
        assert!(arming(&vip)[0].ends_with("NOT armed: UDP port 9588 is closed"));
        assert!(fixes(&[vip])[0].contains("to arm web, start that node, or open that UDP port"));
        assert!(fixes(&[web(ClaimState::Held, ArmingStatus::default())]).is_empty());
    }

    #[test]
    fn a_held_vip_always_says_whether_it_is_armed() {
        assert!(rows(ClaimState::Held, ArmingStatus::default()).contains("takeover not armed"));
    }
}
