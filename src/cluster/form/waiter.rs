//! Goes on with `holdfast form` in a unit of its own, so that no install waits for another machine.
//!
//! The unit exists only while there is something to wait for, and outlasts a reboot.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use askama::Template;
use tokio::time::sleep;

use super::{Survey, prepare, relocate};
use crate::cluster::certs::{self, Machine};
use crate::cluster::disk::{self, Lock};
use crate::cluster::founding::{self, Listener, Record, Step};
use crate::cluster::state::State;
use crate::cluster::{local, membership, origin};
use crate::config::model::Cluster;
use crate::names::{NODE_CONFIG, PROGRAM};
use crate::sys::log::{self, Once};
use crate::sys::service::systemctl;
use crate::sys::site::Site;

pub const UNIT: &str = "holdfast-form.service";
const UNIT_FOLDER: &str = "/etc/systemd/system";
const SHORTEST_PAUSE: Duration = Duration::from_millis(400);
/// A wait may last for days, so the pause grows to this while nothing changes.
const LONGEST_PAUSE: Duration = Duration::from_secs(3);

#[derive(Template)]
#[template(path = "form/holdfast-form.service", escape = "none")]
struct UnitFile {
    /// This is quoted for systemd.
    config: Option<String>,
}

enum Progress {
    /// The text follows the words "waiting for".
    Waiting(String),
    Done(String),
}

/// Starts the unit, or restarts it, with the config at `config`.
pub(in crate::cluster) fn start(config: &Path) -> Result<()> {
    // A witness has no config of its own, and must be left to fall back on the packaged one.
    let config = (config != Path::new(NODE_CONFIG)).then(|| std::path::absolute(config));
    let config = config.transpose()?.map(|it| quoted(&it));
    local::write(&Path::new(UNIT_FOLDER).join(UNIT), UnitFile { config })?;
    systemctl(&["enable", UNIT])?;
    systemctl(&["restart", UNIT]).map(drop)
}

fn quoted(path: &Path) -> String {
    let escape = |&byte: &u8| match byte {
        b'%' => "%%".to_owned(),
        b'$' => "$$".to_owned(),
        _ if byte.is_ascii_alphanumeric() || b"/._-".contains(&byte) => char::from(byte).into(),
        _ => format!("\\x{byte:02x}"),
    };
    path.as_os_str()
        .as_encoded_bytes()
        .iter()
        .map(escape)
        .collect()
}

/// Returns when the member needs no more help, or needs the operator's.
pub async fn run(site: &Site) -> Result<()> {
    let (mut listener, mut said) = (None, Once::default());
    let mut pause = SHORTEST_PAUSE;
    loop {
        let has_changed = match Lock::take_if_free()? {
            // A command is at work on the member, and may start etcd.
            None => {
                close(&mut listener).await;
                true
            }
            Some(_lock) => match advance(site, &mut listener).await {
                Ok(Progress::Done(news)) => {
                    log::info(news);
                    systemctl(&["disable", "--no-reload", UNIT])?;
                    disk::remove(&Path::new(UNIT_FOLDER).join(UNIT))?;
                    return systemctl(&["daemon-reload"]).map(drop);
                }
                Ok(Progress::Waiting(reason)) => said.info(format!("waiting for {reason}")),
                Err(error) => {
                    close(&mut listener).await;
                    said.info(format!("will try again: {error:#}"))
                }
            },
        };
        pause = match has_changed {
            true => SHORTEST_PAUSE,
            false => LONGEST_PAUSE.min(pause + pause / 4),
        };
        sleep(pause).await;
    }
}

async fn advance(site: &Site, listener: &mut Option<Listener>) -> Result<Progress> {
    let done = |news: &str| Ok(Progress::Done(news.to_owned()));
    if site.has_no_config() {
        return done("there is no config any more");
    }
    let cluster = &site.cluster_or_packaged()?;
    let me = certs::machine(cluster, &site.host);
    let Some(me) = &me.filter(|it| it.runs_etcd && cluster.etcd.form) else {
        return done("the config gives this machine no etcd member to form");
    };
    prepare(&cluster.etcd, me).await?;
    let survey = Survey::take(&cluster.etcd, me).await?;
    if !matches!(survey.state, State::Blank | State::Founding) {
        close(listener).await;
    }
    match survey.state {
        State::Blank | State::Founding => found(cluster, me, &survey, listener).await,
        State::Joining => membership::join(cluster, me)
            .await
            .and_then(|()| done("joined the etcd that was running")),
        State::Renumbered | State::Moving { .. } | State::Isolated => {
            match relocate(cluster, me, &survey).await? {
                Some(reason) => Ok(Progress::Waiting(reason)),
                None => done("the member is at the config's address"),
            }
        }
        State::Starting => {
            local::start(&cluster.etcd)?;
            Ok(Progress::Waiting("etcd to have a quorum".to_owned()))
        }
        State::Voting => {
            if let Some(roster) = &survey.roster {
                origin::record(&cluster.etcd, roster).await?;
            }
            done("the member votes")
        }
        State::Lost | State::Removed | State::Stray => {
            founding::forget().and_then(|()| done(&survey.advice(me.name)))
        }
    }
}

async fn found(
    cluster: &Cluster,
    me: &Machine<'_>,
    survey: &Survey<'_>,
    listener: &mut Option<Listener>,
) -> Result<Progress> {
    let mut record = Record::current(&cluster.etcd)?;
    if listener.is_none() {
        *listener = Some(Listener::open(&cluster.etcd, me).await?);
    }
    Ok(match record.offer.step(&survey.peers, &record.excused) {
        Step::Wait(reason) => Progress::Waiting(reason),
        Step::Offer(pact) => {
            record.offer.pact = pact;
            record.save()?;
            Progress::Waiting("the others to agree".to_owned())
        }
        Step::Start { token } => {
            close(listener).await;
            founding::start(cluster, me, &record, token)?;
            log::info("founded a new etcd cluster with the others");
            Progress::Waiting("etcd to have a quorum".to_owned())
        }
    })
}

async fn close(listener: &mut Option<Listener>) {
    if let Some(listener) = listener.take() {
        listener.close().await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_stays_one_word_of_the_unit() {
        assert_eq!(
            quoted(Path::new("/a b/%n$X\"\n")),
            r"/a\x20b/%%n$$X\x22\x0a"
        );
    }
}
