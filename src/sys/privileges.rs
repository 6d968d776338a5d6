//! These functions give up root and capabilities. Capabilities belong to one thread, so a process
//! must call them before it starts another.

use std::ffi::CString;

use anyhow::{Context, Result, ensure};
use caps::CapSet::{Ambient, Effective, Inheritable, Permitted};
use caps::{Capability, CapsHashSet};
use nix::sys::prctl;
use nix::unistd::{Uid, User, getgrouplist, setfsuid, setgid, setgroups, setuid};

use crate::names::DAEMON_USER;

const NETWORK: [Capability; 2] = [Capability::CAP_NET_ADMIN, Capability::CAP_NET_RAW];

/// Returns the user that the daemon runs as.
pub fn service_user() -> Result<User> {
    let user = User::from_name(DAEMON_USER);
    let user = user.with_context(|| format!("cannot look up the user {DAEMON_USER}"))?;
    user.with_context(|| {
        format!(
            "there is no user named {DAEMON_USER}; install the holdfast package, which creates it"
        )
    })
}

pub fn require_root(command: &str) -> Result<()> {
    ensure!(
        Uid::effective().is_root(),
        "only root can {command}; try again with sudo"
    );
    Ok(())
}

/// Leaves this process as its unit starts the daemon: not root, and with only the two network
/// capabilities, which a child inherits.
pub fn keep_only_network() -> Result<()> {
    leave_root()?;
    set_all(&CapsHashSet::from(NETWORK))
        .context("this needs CAP_NET_ADMIN and CAP_NET_RAW; run it from its unit, or as root")
}

pub fn drop_all() -> Result<()> {
    leave_root()?;
    set_all(&CapsHashSet::new()).context("cannot drop capabilities")?;
    prctl::set_no_new_privs().context("cannot set no_new_privs")
}

/// Runs `read` with the daemon's access to files, which root lacks in the unit's sandbox.
pub fn as_service_user<T>(read: impl FnOnce() -> T) -> Result<T> {
    let before = setfsuid(service_user()?.uid);
    let result = read();
    setfsuid(before);
    Ok(result)
}

fn leave_root() -> Result<()> {
    if !Uid::effective().is_root() {
        return Ok(());
    }
    let user = service_user()?;
    // systemd gives the daemon these groups too, and it may need one of them to read a key.
    let groups = getgrouplist(&CString::new(user.name.as_str())?, user.gid)?;
    prctl::set_keepcaps(true)?;
    setgroups(&groups)
        .and_then(|()| setgid(user.gid))
        .and_then(|()| setuid(user.uid))
        .with_context(|| format!("cannot become the user {}", user.name))
}

fn set_all(wanted: &CapsHashSet) -> Result<(), caps::errors::CapsError> {
    // The effective set may never exceed the permitted one, nor the ambient set any other.
    for set in [Effective, Permitted, Inheritable, Ambient] {
        caps::set(None, set, wanted)?;
    }
    Ok(())
}
