//! Root prepares a command here to run as the `user` of its check or hook.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use nix::unistd::{Gid, Group, User};

use super::trust;
use crate::config::model::Account;

pub struct Launch {
    pub words: Vec<String>,
    pub environment: Vec<(&'static str, String)>,
}

/// Returns how to run `words` as `account`, or else why that cannot or must not be done.
pub fn launch(account: &Account, words: &[String]) -> Result<Launch> {
    let (user, group) = look_up(account)?;
    let program = words.first().context("the command is empty")?;
    ensure!(Path::new(program).is_file(), "there is no file {program}");
    if user.uid.is_root() {
        trust::command(words).with_context(|| format!("refusing to run {program} as root"))?;
    }
    let is_plain_root = user.uid.is_root() && account.group.is_none();
    let switch = Vec::from_iter((!is_plain_root).then(|| setpriv(&user, group))).concat();
    Ok(Launch {
        words: [&switch, words].concat(),
        environment: vec![
            ("HOME", user.dir.to_string_lossy().into_owned()),
            ("LOGNAME", user.name.clone()),
            ("USER", user.name),
        ],
    })
}

/// Returns the user, and the group that is to be the primary one.
pub fn look_up(Account { user, group }: &Account) -> Result<(User, Gid)> {
    let found = User::from_name(user).with_context(|| format!("cannot look up the user {user}"))?;
    let user = found.with_context(|| format!("there is no user named {user}"))?;
    let Some(group) = group else {
        let primary = user.gid;
        return Ok((user, primary));
    };
    let found =
        Group::from_name(group).with_context(|| format!("cannot look up the group {group}"))?;
    let group = found.with_context(|| format!("there is no group named {group}"))?;
    Ok((user, group.gid))
}

/// Tries an option of `test`, such as `-r`, as that user. This accounts for every folder on the
/// way, for groups and for ACLs.
pub fn can_access(user: &User, group: Gid, test: &str, path: &Path) -> Result<bool> {
    let words = setpriv(user, group);
    let status = Command::new(&words[0])
        .args(&words[1..])
        .args(["/usr/bin/test", test])
        .arg(path)
        .status();
    Ok(status.context("cannot run setpriv")?.success())
}

/// Returns the words that make the command after them run as `user`, with all of its groups.
fn setpriv(user: &User, group: Gid) -> Vec<String> {
    vec![
        "/usr/bin/setpriv".to_owned(),
        format!("--reuid={}", user.uid),
        format!("--regid={group}"),
        "--init-groups".to_owned(),
        "--".to_owned(),
    ]
}
