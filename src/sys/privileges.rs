//! Giving up root and capabilities. Both belong to one thread, so call these before there are more.

use std::ffi::CString;

use anyhow::{Context, Result, ensure};
use caps::{CapSet, Capability, CapsHashSet};
use nix::sys::prctl;
use nix::unistd::{Uid, User, getgrouplist, setgid, setgroups, setuid};

const NETWORK: [Capability; 2] = [Capability::CAP_NET_ADMIN, Capability::CAP_NET_RAW];

/// The user that the daemon runs as. Without the package, which creates it, that is `nobody`.
pub fn service_user() -> Result<User> {
    let named = |name| User::from_name(name).ok().flatten();
    named("holdfast")
        .or_else(|| named("nobody"))
        .context("there is no user named holdfast")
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

fn leave_root() -> Result<()> {
    if !Uid::effective().is_root() {
        return Ok(());
    }
    let user = service_user()?;
    // As systemd gives the daemon: they may be what lets it read a key.
    let groups = getgrouplist(&CString::new(user.name.as_str())?, user.gid)?;
    prctl::set_keepcaps(true)?;
    setgroups(&groups)
        .and_then(|()| setgid(user.gid))
        .and_then(|()| setuid(user.uid))
        .with_context(|| format!("cannot become the user {}", user.name))
}

fn set_all(wanted: &CapsHashSet) -> Result<(), caps::errors::CapsError> {
    // The effective set may never exceed the permitted one, nor the ambient set any other.
    [
        CapSet::Effective,
        CapSet::Permitted,
        CapSet::Inheritable,
        CapSet::Ambient,
    ]
    .into_iter()
    .try_for_each(|set| caps::set(None, set, wanted))
}
