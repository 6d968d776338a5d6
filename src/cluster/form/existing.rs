//! Examines the etcd that is on the machine already, and decides whether replacing it would lose
//! anything.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use etcd_client::{Client, GetOptions};
use tokio::time::timeout;

use crate::sys::service::Unit;

#[derive(Clone, Debug)]
pub struct ExistingEtcd {
    command: String,
    environment: BTreeMap<String, String>,
    state: State,
}

#[derive(Clone, Debug)]
enum State {
    Stopped { has_files: bool },
    Silent,
    Serving { members: usize, keys: i64 },
}

pub(super) const DEBIAN_COMMAND: &str = "/usr/bin/etcd $DAEMON_ARGS";
/// Each of these would outrank the member's settings, or make etcd reject them.
const OVERRIDES: [&str; 7] = [
    "DAEMON_ARGS",
    "ETCD_CONFIG_FILE",
    "ETCD_DISCOVERY",
    "ETCD_DISCOVERY_SRV",
    "ETCD_FORCE_NEW_CLUSTER",
    "ETCD_PROXY",
    "ETCD_WAL_DIR",
];
const ETCD_TIMEOUT: Duration = Duration::from_secs(5);

impl ExistingEtcd {
    pub async fn examine(unit: &Unit) -> Self {
        let environment = unit.environment();
        let setting = |name, default| environment.get(name).map_or(default, String::as_str);
        let state = if unit.has_process() {
            let urls = setting("ETCD_LISTEN_CLIENT_URLS", "http://localhost:2379");
            let url = urls.split(',').next().unwrap_or_default();
            let answer = timeout(ETCD_TIMEOUT, ask(url)).await;
            answer.ok().flatten().unwrap_or(State::Silent)
        } else {
            let files = Path::new(setting("ETCD_DATA_DIR", "/var/lib/etcd/default")).join("member");
            State::Stopped {
                has_files: files.try_exists().unwrap_or(true),
            }
        };
        Self {
            command: unit.commands("ExecStart").collect(),
            environment,
            state,
        }
    }

    /// Returns why this etcd must stay, as a phrase to follow "it". Whatever cannot be seen counts
    /// as a reason.
    pub fn obstacle(&self) -> Option<String> {
        let setting = |name| self.environment.get(name).filter(|it| !it.is_empty());
        let names_peers = setting("ETCD_INITIAL_CLUSTER").is_some_and(|it| it.contains(','));
        let overridden = OVERRIDES.into_iter().find(|name| setting(name).is_some());
        Some(match (&self.state, overridden) {
            (State::Serving { members: 2.., .. }, _) => "has peers".to_owned(),
            _ if names_peers => "has peers in ETCD_INITIAL_CLUSTER".to_owned(),
            (&State::Serving { keys, .. }, _) if keys > 0 => format!("holds data (keys: {keys})"),
            (_, Some(name)) => format!("has been set up with {name}"),
            _ if setting("ETCD_ENABLE_V2").is_some_and(|it| it != "false") => {
                "may hold data under the v2 API".to_owned()
            }
            _ if self.command != DEBIAN_COMMAND => "has a command line of its own".to_owned(),
            (State::Silent, _) => {
                "does not let its keys be counted, so it may hold data".to_owned()
            }
            (State::Stopped { has_files: true }, _) => {
                "is stopped and may hold data; start it, so that its keys can be counted".to_owned()
            }
            (State::Stopped { .. } | State::Serving { .. }, None) => return None,
        })
    }
}

async fn ask(url: &str) -> Option<State> {
    let mut client = Client::connect([url], None).await.ok()?;
    let members = client.member_list().await.ok()?.members().len();
    let everything = GetOptions::new()
        .with_all_keys()
        .with_count_only()
        .with_serializable();
    let keys = client.get("", Some(everything)).await.ok()?.count();
    Some(State::Serving { members, keys })
}

#[cfg(test)]
mod tests {
    use super::*;

    const EMPTY: State = State::Serving {
        members: 1,
        keys: 0,
    };
    const NEVER_RUN: State = State::Stopped { has_files: false };

    fn obstacle(state: State, (name, value): (&str, &str)) -> Option<String> {
        let existing = ExistingEtcd {
            command: DEBIAN_COMMAND.to_owned(),
            environment: [(name.to_owned(), value.to_owned())].into(),
            state,
        };
        existing.obstacle()
    }

    #[test]
    fn only_an_etcd_that_is_seen_to_be_empty_and_alone_may_go() {
        let plain = ("DAEMON_ARGS", "");
        assert_eq!(obstacle(EMPTY, plain), None);
        assert_eq!(obstacle(NEVER_RUN, plain), None);
        let serving = |members, keys| State::Serving { members, keys };
        for (state, setting, word) in [
            (serving(1, 1), plain, "holds data"),
            (serving(2, 0), plain, "has peers"),
            (State::Silent, plain, "may hold data"),
            (State::Stopped { has_files: true }, plain, "start it"),
            (NEVER_RUN, ("ETCD_INITIAL_CLUSTER", "a=x,b=y"), "has peers"),
            (EMPTY, ("DAEMON_ARGS", "--name x"), "DAEMON_ARGS"),
            (EMPTY, ("ETCD_ENABLE_V2", "true"), "v2"),
        ] {
            assert!(obstacle(state, setting).unwrap().contains(word), "{word}");
        }
    }
}
