//! Speaks the protocol of 0.2.0, for the time in which an upgrade has replaced the program and not
//! yet every process. Nothing else knows of that release, and this can go once no upgrade starts
//! from it.
//!
//! Until the package's trigger has run, the audit, the stop commands of other units and the operator
//! meet the old daemon, which hangs up on a request that it does not know. After that, the new daemon
//! meets old followers until their own restart, and an old `holdfast reboot` that waited for dpkg.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncReadExt;
use tokio::sync::{mpsc, oneshot};
use tokio::time::sleep;

use super::client::exchange;
use super::server::Connection;
use super::{Call, DrainCause, Reply, Request, line};
use crate::names::RUN_REPORT;
use crate::sys::files::{self, Durability};
use crate::sys::moment::Moment;
use crate::vip::election::{
    Arming, Basis, Eligibility, Override, Phase, Report, Successor, Tenure, VipReport,
};
use crate::vip::placement::UnitsReport;
use crate::vip::state::{Flag, runtime_file};
use crate::vip::store::Fitness;

pub const FOLLOW: &[u8] = b"follow";
const RELAY_EVERY: Duration = Duration::from_millis(200);

/// The fields in `rest` have not changed, and each release ignores those that it does not know.
#[derive(Serialize, Deserialize)]
struct OldReport {
    vips: Vec<OldVip>,
    #[serde(flatten)]
    rest: Report,
}

#[derive(Serialize, Deserialize)]
struct OldVip {
    carried: bool,
    claimed: bool,
    handing_over: bool,
    on_promises_alone: bool,
    without_quorum: Option<Override>,
    stopping: Option<Moment>,
    eligible: bool,
    willing: bool,
    faulty: bool,
    arriving: bool,
    outranks_holder: bool,
    healthier_peer: bool,
    relief: Option<Fitness>,
    heir: Option<String>,
    armed: bool,
    #[serde(flatten)]
    rest: VipReport,
}

/// Asks the old daemon, which learns from files whatever it has no word for.
pub async fn send(request: &Request) -> Reply {
    let (word, stored) = match request {
        Request::Resign => (b"resign", Ok(())),
        Request::Drain(_) => (b"drains", Ok(())),
        Request::Resume | Request::Undrained => (b"resume", Ok(())),
        Request::Force { vip } => (b"report", Flag::forced(vip).set(true)),
        Request::Unforce { vip } => (b"report", Flag::forced(vip).set(false)),
        Request::Units(word) => (b"report", store_units(word)),
        _ => (b"report", Ok(())),
    };
    match stored {
        Ok(()) => exchange(word, decode).await.unwrap_or(Reply::Absent),
        Err(error) => Reply::Refused(format!("{error:#}")),
    }
}

/// Answers an old command or follower, which writes its word at once.
pub async fn serve(mut connection: Connection) -> Option<()> {
    let mut word = [0; 6];
    connection.stream.read_exact(&mut word).await.ok()?;
    connection.encode = encode;
    let request = match &word[..] {
        FOLLOW if connection.is_root => {
            let relay = relay_units(connection.calls.clone());
            return tokio::select! {
                ended = connection.answer(Request::Follow) => ended,
                ended = relay => ended,
            };
        }
        FOLLOW => Request::Follow,
        b"report" if connection.is_root => Request::Drained,
        b"report" => Request::Report,
        b"resign" => Request::Resign,
        b"drains" => Request::Drain(DrainCause::Operator),
        b"resume" => Request::Undrained,
        _ => return None,
    };
    connection.answer(request).await
}

fn store_units(word: &UnitsReport) -> Result<()> {
    let (path, text) = (Path::new(RUN_REPORT), runtime_file::encode(word)?);
    Ok(files::replace(path, &text, 0o644, Durability::Process)?)
}

/// Passes on what an old supervisor stores. Without that, a holder would give its VIP up.
async fn relay_units(calls: mpsc::UnboundedSender<Call>) -> Option<()> {
    loop {
        let request = Request::Units(runtime_file::load_from(Path::new(RUN_REPORT)));
        let (caller, _) = oneshot::channel();
        calls.send(Call { request, caller }).ok()?;
        sleep(RELAY_EVERY).await;
    }
}

pub fn decode(text: &[u8]) -> serde_json::Result<Reply> {
    let OldReport { vips, rest } = serde_json::from_slice(text)?;
    Ok(Reply::Report(Report {
        vips: vips.into_iter().map(VipReport::from).collect(),
        forced: Flag::forced_vips(),
        ..rest
    }))
}

fn encode(reply: &Reply) -> Vec<u8> {
    let Reply::Report(report) = reply else {
        return Vec::new();
    };
    let mut rest = report.clone();
    let vips = rest.vips.drain(..).map(OldVip::from).collect();
    line(&OldReport { vips, rest })
}

impl From<OldVip> for VipReport {
    fn from(old: OldVip) -> Self {
        let basis = match old.without_quorum {
            Some(by) => Some(Basis::WithoutQuorum {
                by,
                has_claim: old.claimed,
            }),
            None if old.on_promises_alone => Some(Basis::PromisesAlone),
            None => old.claimed.then_some(Basis::Claim),
        };
        Self {
            phase: Phase::new(basis, old.carried, old.handing_over).stopping(old.stopping),
            eligibility: match (old.eligible, old.willing, old.faulty) {
                (true, true, _) => Eligibility::Willing,
                (true, false, _) => Eligibility::Draining,
                (false, _, true) => Eligibility::Faulty,
                (false, _, false) => Eligibility::Excluded,
            },
            tenure: match old.rest.holder {
                None => Tenure::Vacant,
                _ if old.arriving => Tenure::Arriving,
                _ if old.outranks_holder => Tenure::Outranked,
                _ => Tenure::Settled,
            },
            successor: match old.relief {
                None => Successor::Nobody,
                _ if old.healthier_peer => Successor::Healthier,
                _ => Successor::NoHealthier,
            },
            arming: Arming::new(old.heir, old.armed),
            ..old.rest
        }
    }
}

impl From<VipReport> for OldVip {
    fn from(vip: VipReport) -> Self {
        Self {
            carried: vip.phase.is_carried(),
            claimed: vip.phase.has_claim(),
            handing_over: matches!(vip.phase, Phase::Releasing | Phase::HandingOver),
            on_promises_alone: vip.phase.is_on_promises_alone(),
            without_quorum: vip.phase.without_quorum(),
            stopping: vip.phase.stopping_since(),
            eligible: vip.eligibility.is_eligible(),
            willing: vip.eligibility == Eligibility::Willing,
            faulty: vip.eligibility == Eligibility::Faulty,
            arriving: vip.tenure == Tenure::Arriving,
            outranks_holder: vip.tenure == Tenure::Outranked,
            healthier_peer: vip.successor == Successor::Healthier,
            relief: (vip.successor != Successor::Nobody).then_some(Fitness::Ready),
            heir: vip.arming.heir().map(str::to_owned),
            armed: vip.arming.is_armed(),
            rest: vip,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STOPPING: &str = r#"{"in_touch":true,"published":true,"draining":true,"drained":false,
        "vips":[{"name":"web","carried":true,"eligible":true,"willing":false,"faulty":false,"epoch":3,
        "checks":[{"name":"up","healthy":true,"excuse":null}],"claimed":true,"handing_over":false,
        "holder":"n1","arriving":false,"outranks_holder":false,"healthier_peer":true,"relief":"ready",
        "heir":"n2","armed":true,"outlasts_etcd":true,"on_promises_alone":false,"without_quorum":null,
        "heard_from":null,"unarmed":{},"stopping":{"secs":9,"nanos":0},"reason":"why"}],"problems":[]}"#;

    #[test]
    fn an_old_report_gets_its_phase_and_goes_back_with_every_field() {
        let reply = decode(STOPPING.as_bytes()).unwrap();
        let sent: serde_json::Value = serde_json::from_slice(&encode(&reply)).unwrap();
        let old: serde_json::Value = serde_json::from_str(STOPPING).unwrap();
        for (key, value) in old["vips"][0].as_object().unwrap() {
            assert_eq!(sent["vips"][0].get(key), Some(value), "{key}");
        }
        let vip = reply.report().unwrap().vips.remove(0);
        let (since, carried) = (Moment(Duration::from_secs(9)), Some(Basis::Claim));
        assert_eq!(vip.phase, Phase::Stopping { since, carried });
        assert_eq!(
            (vip.eligibility, vip.successor),
            (Eligibility::Draining, Successor::Healthier)
        );
    }
}
