//! This module finds out whether a kernel has been installed that only a reboot will run.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use anyhow::{Context, Result};
use debversion::Version;
use jiff::Timestamp;
use nix::unistd::{SysconfVar, sysconf};

use super::clock;

/// Returns whether a kernel, no older than the running one, was installed since this boot.
///
/// A kernel that was there at the boot does not count, so one that the boot loader passes over
/// causes one reboot and no loop. The same release counts, as Debian also updates a kernel in
/// place.
pub fn awaits_reboot() -> Result<bool> {
    let running = fs::read_to_string("/proc/sys/kernel/osrelease")?;
    let now = Timestamp::now().as_second();
    let since_boot = now - system_age()?.as_secs().cast_signed()..=now;
    for image in glob::glob("/boot/vmlinu[xz]-*")?.flatten() {
        let name = image.to_string_lossy();
        let release = name.split_once('-').map_or("", |(_, release)| release);
        if is_no_older(release, running.trim())
            && image
                .metadata()
                .is_ok_and(|it| since_boot.contains(&it.ctime()))
        {
            return Ok(true);
        }
    }
    Ok(false)
}

fn is_no_older(release: &str, running: &str) -> bool {
    match (release.parse::<Version>(), running.parse::<Version>()) {
        (Ok(release), Ok(running)) => release >= running,
        // A release that is no Debian version has no order.
        _ => true,
    }
}

/// Returns how long ago the first process started.
fn system_age() -> Result<Duration> {
    let stat = fs::read_to_string("/proc/1/stat")?;
    // The process's name may hold anything. The start time is the 20th field after it.
    let field = stat
        .rsplit_once(") ")
        .and_then(|(_, rest)| rest.split(' ').nth(19));
    let ticks: u64 = field.context("/proc/1/stat is too short")?.parse()?;
    let per_second = sysconf(SysconfVar::CLK_TCK)?.context("the clock has no rate")?;
    let started = Duration::from_millis(ticks * 1000 / per_second.unsigned_abs());
    Ok(clock::now().0.saturating_sub(started))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn releases_are_ordered_as_debian_orders_them() {
        assert!(is_no_older("6.1.0-10-amd64", "6.1.0-9-amd64"));
        assert!(is_no_older("6.12.43+deb13-amd64", "6.1.0-40-amd64"));
        assert!(is_no_older("6.1.0-9-amd64", "6.1.0-9-amd64"));
        assert!(!is_no_older("6.1.0-9-amd64", "6.1.0-10-amd64"));
    }
}
