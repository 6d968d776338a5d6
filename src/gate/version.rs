//! Decides whether etcd supports a step from one of its versions to another.

use anyhow::{Context, Result, ensure};

/// This is the major, minor and patch number.
type Version = [u32; 3];

/// etcd 3.6 takes its members from a list that only this release and later ones keep right.
const BEFORE_3_6: Version = [3, 5, 26];

/// `present` has the versions of the cluster's members and of the installed package. A cluster works
/// at the level of its oldest member, and takes members of that minor version and of the next.
pub fn require_supported_step(present: &[String], next: &str) -> Result<()> {
    let present: Result<Vec<_>> = present.iter().map(|it| parse(it)).collect();
    let Some(oldest @ [major, minor, patch]) = present?.into_iter().min() else {
        return Ok(());
    };
    let [to_major, to_minor, _] = parse(next)?;
    let step = format!("etcd supports no step from {major}.{minor}.{patch} to {next}");
    ensure!(
        (to_major, to_minor) >= (major, minor),
        "{step}, as an older minor version cannot open the data"
    );
    ensure!(
        (to_major, to_minor) <= (major, minor + 1),
        "{step}; first upgrade every member to {major}.{}",
        minor + 1
    );
    ensure!(
        (to_major, to_minor) != (3, 6) || oldest >= BEFORE_3_6,
        "{step}; first upgrade every member to 3.5.26 or a later 3.5"
    );
    Ok(())
}

/// Reads etcd's own version, or the upstream part of a Debian one.
fn parse(text: &str) -> Result<Version> {
    let upstream = text.split_once(':').map_or(text, |(_epoch, rest)| rest);
    let mut numbers = upstream.split(|it: char| !it.is_ascii_digit());
    let mut next = || {
        let number = numbers.next().and_then(|it| it.parse().ok());
        number.with_context(|| format!("{text:?} is no version of etcd"))
    };
    Ok([next()?, next()?, next()?])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_is_judged_from_the_oldest_member() {
        for (present, next, is_supported) in [
            (&[][..], "3.6.4-1", true),
            (&["3.4.23-4+b4"], "3.5.16-4", true),
            (&["3.5.16"], "1:3.5.9+dfsg-1", true),
            (&["3.4.23", "3.5.16-4"], "3.4.23-4", true),
            (&["3.5.26", "3.6.4"], "3.6.4-1", true),
            (&["3.5.16-4"], "3.4.23-4", false),
            (&["3.4.23-4"], "3.6.4-1", false),
            (&["3.5.30-1", "3.5.16"], "3.6.4-1", false),
            (&["3.6.4"], "4.0.0-1", false),
            (&["3.6.4"], "new", false),
        ] {
            let present = Vec::from_iter(present.iter().map(ToString::to_string));
            let verdict = require_supported_step(&present, next);
            assert_eq!(verdict.is_ok(), is_supported, "{present:?} to {next}");
        }
    }
}
