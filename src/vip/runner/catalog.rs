//! The catalog has the commands that the daemon may ask for: those of the node's config, and those
//! of root's copy of the config that the daemon last started with.
//!
//! The copy serves while the file has an edit that the daemon has not loaded, and for the release
//! hooks of a VIP that the file no longer has.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize};

use super::{Facts, HookRequest, check_digest, hook_digest};
use crate::config::Canonical;
use crate::config::model::{Check, Cluster, Config, Hook};
use crate::names::RUNNER_CONFIG;
use crate::sys::files::{self, Durability};
use crate::sys::site::Site;
use crate::sys::trust;
use crate::vip::state::runtime_file;
use crate::vip::vips_for;

#[derive(Default, Serialize, Deserialize)]
struct Copy {
    text: Option<String>,
}

pub fn check(site: &Site, digest: &str) -> Result<Check> {
    search(site, |cluster, me| {
        let mut checks = vips_for(cluster, me).flat_map(|vip| &vip.checks);
        let found = checks.find(|it| check_digest(it).is_some_and(|it| it == digest));
        found.cloned()
    })
}

pub fn hook(site: &Site, request: &HookRequest) -> Result<(Hook, Facts)> {
    search(site, |cluster, me| hook_in(cluster, me, request))
}

/// Replaces the copy with the node's config.
pub fn adopt(site: &Site) -> Result<()> {
    let Canonical { config, text } = read(site)?;
    let path = Path::new(RUNNER_CONFIG);
    let written = if config.cluster().is_some_and(Cluster::has_accounts) {
        let content = runtime_file::encode(&Copy { text: Some(text) })?;
        files::replace(path, &content, 0o600, Durability::Process)
    } else {
        std::fs::remove_file(path)
    };
    written.with_context(|| format!("cannot replace {RUNNER_CONFIG}"))
}

fn read(site: &Site) -> Result<Canonical> {
    trust::file(site.path()).context("refusing to take commands from the config")?;
    // The error can quote the file, and anyone may read the daemon's problems.
    Canonical::read(site.path()).map_err(|_| {
        let path = site.path().display();
        anyhow!("{path} is missing or invalid; `holdfast validate` says why")
    })
}

fn search<T>(site: &Site, find: impl Fn(&Cluster, &str) -> Option<T>) -> Result<T> {
    let within = |config: Config| {
        let cluster = config.cluster()?;
        find(cluster, &cluster.node(&site.host)?.name)
    };
    let in_copy = || {
        let path = Path::new(RUNNER_CONFIG);
        within(Config::parse(&runtime_file::load_from::<Copy>(path).text?, path).ok()?)
    };
    let in_file = read(site).and_then(|it| {
        within(it.config).with_context(|| format!("{} has no such command", site.path().display()))
    });
    in_file.or_else(|error| in_copy().ok_or(error))
}

fn hook_in(cluster: &Cluster, me: &str, request: &HookRequest) -> Option<(Hook, Facts)> {
    let part = vips_for(cluster, me).find_map(|vip| vip.part(&request.vip))?;
    let mut hooks = part.hooks.iter().filter(|it| it.account.is_some());
    let hook = hooks.find(|it| hook_digest(it) == request.digest)?;
    let mut facts = Facts::new(part, me, request.epoch);
    facts.addresses.retain(|it| request.addresses.contains(it));
    let is_whole = facts.addresses.len() == request.addresses.len();
    (is_whole && !facts.addresses.is_empty()).then(|| (hook.clone(), facts))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::vip::runner::Step;

    #[test]
    fn a_request_can_name_only_a_hook_and_addresses_that_the_config_gives_this_node() {
        let text = "package = { name = 'a1', version = '1', maintainer = 'A <a@example.org>' }
            node = [{ name = 'n1', address = '192.0.2.11' }, { name = 'n2', address = '192.0.2.12' }]
            [[vip]]
            name = 'web'
            addresses = ['192.0.2.50', '192.0.2.51']
            interface = 'eth0'
            candidates = ['n1']
            hook = [{ on = 'release', command = ['/a'], user = 'root' }, { on = 'release', command = ['/b'] }]";
        let config = Config::parse(text, "test".as_ref()).unwrap();
        let cluster = config.cluster().unwrap().clone();
        let [rooted, sandboxed] = &cluster.vips[0].parts[0].hooks[..] else {
            panic!()
        };
        let told = |me, vip: &str, hook, addresses: &[&str]| {
            let request = HookRequest {
                digest: hook_digest(hook),
                vip: vip.to_owned(),
                addresses: addresses.iter().map(|it| it.parse().unwrap()).collect(),
                epoch: 3,
                step: Step { run: 1, index: 0 },
            };
            let (hook, facts) = hook_in(&cluster, me, &request)?;
            Some(facts.environment(hook.on).map(|(_, it)| it).join(" "))
        };
        let own = ["192.0.2.51"];
        assert_eq!(
            told("n1", "web", rooted, &own).unwrap(),
            "release web 192.0.2.51 eth0 n1 3"
        );
        let altered = Hook {
            command: vec!["/a".into(), "-x".into()],
            ..rooted.clone()
        };
        assert_eq!(told("n1", "web", &altered, &own), None);
        assert_eq!(told("n1", "web", sandboxed, &own), None);
        assert_eq!(told("n2", "web", rooted, &own), None);
        assert_eq!(told("n1", "../web", rooted, &own), None);
        assert_eq!(
            told("n1", "web", rooted, &["192.0.2.51", "192.0.2.9"]),
            None
        );
        assert_eq!(told("n1", "web", rooted, &[]), None);
    }
}
