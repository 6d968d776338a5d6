//! The doctor checks the files that the config names: certificates, keys, the password and
//! programs.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use jiff::Timestamp;
use nix::unistd::User;

use super::Finding;
use crate::cluster::certs::MEMBER;
use crate::config::TLS_FOLDER;
use crate::config::model::{Cluster, Probe, Vip};
use crate::etcd::certificate::Certificate;
use crate::names::{DAEMON_UNIT, DAEMON_USER, NODE_CONFIG};
use crate::sys::account;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    Authority,
    Certificate,
    Secret,
    Program,
}

/// A need is a file that a user must be able to read or run.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Need {
    role: Role,
    path: PathBuf,
    user: &'static str,
}

enum State {
    Missing,
    Denied,
    Damaged(String),
    /// The list has the expiry of each certificate in the file.
    Usable(Vec<Timestamp>),
}

const DAY_S: i64 = 24 * 3600;
pub(super) const WARNING_DAYS: i64 = 30;
/// The daemon's sandbox shows it none of these.
const HIDDEN: [&str; 5] = ["/home", "/root", "/run/user", "/tmp", "/var/tmp"];

/// `vips` are those that this node may carry.
pub fn examine(cluster: &Cluster, vips: &[&Vip], is_member: bool) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for need in needs(cluster, vips, is_member) {
        let state = need.state()?;
        let is_formed = cluster.etcd.form && need.path.starts_with(TLS_FOLDER);
        findings.extend(need.judge(&state, is_formed, Timestamp::now()));
    }
    if Path::new(&format!("{NODE_CONFIG}.dpkg-dist")).exists() {
        findings.push(Finding::new(
            "edited-config",
            format!("{NODE_CONFIG} was edited here, so the packaged config is not in use"),
            format!(
                "carry the edit over to the site's config, run `mv {NODE_CONFIG}.dpkg-dist {NODE_CONFIG}`, \
                 and restart {DAEMON_UNIT}"
            ),
        ));
    }
    Ok(findings)
}

fn needs(cluster: &Cluster, vips: &[&Vip], is_member: bool) -> BTreeSet<Need> {
    let etcd = &cluster.etcd;
    let mut needs = BTreeSet::new();
    let mut add = |role, path: &Path, user| {
        let path = path.to_owned();
        needs.insert(Need { role, path, user });
    };
    let checks = vips.iter().flat_map(|vip| &vip.checks);
    for tls in etcd.tls.iter().chain(checks.flat_map(|it| &it.tls)) {
        if let Some(ca) = &tls.ca_file {
            add(Role::Authority, ca, DAEMON_USER);
        }
        if let Some((certificate, key)) = &tls.identity {
            add(Role::Certificate, certificate, DAEMON_USER);
            add(Role::Secret, key, DAEMON_USER);
        }
    }
    if let Some(login) = &etcd.login {
        add(Role::Secret, &login.password_file, DAEMON_USER);
    }
    if etcd.form && is_member {
        let [certificate, key] = MEMBER.map(|name| Path::new(TLS_FOLDER).join(name));
        add(Role::Certificate, &certificate, "etcd");
        add(Role::Secret, &key, "etcd");
    }
    for vip in vips {
        let checks = vip.checks.iter().filter_map(|check| match &check.probe {
            Probe::Command(words) if check.account.is_none() => Some(words),
            _ => None,
        });
        let hooks = vip.parts.iter().flat_map(|it| &it.hooks);
        let sandboxed = hooks.filter(|it| it.account.is_none());
        for words in checks.chain(sandboxed.map(|it| &it.command)) {
            add(Role::Program, Path::new(&words[0]), DAEMON_USER);
        }
    }
    needs
}

impl Need {
    fn state(&self) -> Result<State> {
        if !self.path.is_file() {
            return Ok(State::Missing);
        }
        if !self.is_permitted()? {
            return Ok(State::Denied);
        }
        if matches!(self.role, Role::Secret | Role::Program) {
            return Ok(State::Usable(Vec::new()));
        }
        let read = || Certificate::all(&fs::read(&self.path)?);
        Ok(match read() {
            Ok(all) => State::Usable(all.iter().map(|it| it.expires).collect()),
            Err(error) => State::Damaged(error.to_string()),
        })
    }

    /// Tests the access as that user, which accounts for every folder on the way, for groups and
    /// for ACLs.
    fn is_permitted(&self) -> Result<bool> {
        // A user that is not there yet means a missing package, which is reported as that.
        let Some(user) = User::from_name(self.user)? else {
            return Ok(true);
        };
        let test = if self.role == Role::Program {
            "-x"
        } else {
            "-r"
        };
        account::can_access(&user, user.gid, test, &self.path)
    }

    fn judge(&self, state: &State, formed: bool, now: Timestamp) -> Option<Finding> {
        let (path, user) = (self.path.display(), self.user);
        let is_program = self.role == Role::Program;
        let kind = if is_program { "program" } else { "credentials" };
        let supply = match self.role {
            Role::Program => "install it, or correct the `command` of its check or hook",
            _ if formed => {
                "run `holdfast certs`, copy this node's folder here, and run its `install`"
            }
            _ => "put the right file there, or correct its path in the config",
        };
        let (problem, fix) = match state {
            State::Missing => (format!("there is no file {path}"), supply.to_owned()),
            _ if HIDDEN.iter().any(|folder| self.path.starts_with(folder)) => (
                format!("the daemon's sandbox hides {path}"),
                "move it below /etc or /usr/local, and change the config to match".to_owned(),
            ),
            State::Denied if is_program => (
                format!("the user {user} cannot run {path}"),
                format!("run `chmod a+rx {path}`, and check the folders above it"),
            ),
            State::Denied => (
                format!("the user {user} cannot read {path}"),
                format!(
                    "run `chgrp {user} {path} && chmod g+r {path}`, and check the folders above it"
                ),
            ),
            State::Damaged(why) => (format!("cannot use {path}: {why}"), supply.to_owned()),
            State::Usable(ends) => return self.expiry(ends, formed, now),
        };
        Some(Finding::new(kind, problem, fix))
    }

    fn expiry(&self, ends: &[Timestamp], formed: bool, now: Timestamp) -> Option<Finding> {
        // A chain needs all of its links. A bundle of CAs may keep an old one beside its successor.
        let is_ca = self.role == Role::Authority;
        let end = if is_ca {
            ends.iter().max()
        } else {
            ends.iter().min()
        }?;
        let left_s = end.as_second() - now.as_second();
        let fix = match (formed, is_ca) {
            (true, false) => {
                "run `holdfast certs --renew`, copy this node's folder here, and run its `install`"
            }
            (_, true) => {
                "add a successor to this file and to the server's, then reissue the certificates"
            }
            (false, false) => "replace it and its key; holdfast needs no restart",
        };
        let tense = if left_s < 0 { "expired" } else { "expires" };
        (left_s < WARNING_DAYS * DAY_S).then(|| {
            let problem = format!("the certificate {} {tense} at {end}", self.path.display());
            Finding::new("certificate-expiry", problem, fix)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn problem(role: Role, path: &str, days: &[i64]) -> Option<String> {
        let at = |day| Timestamp::from_second(day * DAY_S).unwrap();
        let need = Need {
            role,
            path: path.into(),
            user: DAEMON_USER,
        };
        let state = State::Usable(days.iter().copied().map(at).collect());
        need.judge(&state, false, at(0)).map(|it| it.problem)
    }

    #[test]
    fn a_chain_ends_with_its_first_link_and_a_bundle_with_its_last_ca() {
        let expiry = |role, days| problem(role, "/etc/x", days);
        assert_eq!(expiry(Role::Certificate, &[30]), None);
        assert!(
            expiry(Role::Certificate, &[99, 29])
                .unwrap()
                .contains("expires")
        );
        assert_eq!(expiry(Role::Authority, &[-5, 99]), None);
        assert!(expiry(Role::Authority, &[-5]).unwrap().contains("expired"));
    }

    #[test]
    fn a_file_that_the_sandbox_hides_is_not_usable() {
        assert!(problem(Role::Program, "/home/a/check", &[]).is_some());
        assert_eq!(problem(Role::Program, "/homely/check", &[]), None);
    }
}
