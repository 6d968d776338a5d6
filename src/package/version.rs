//! Knows this executable's version, and which version of the runtime an overlay needs.

use jiff::Timestamp;

/// The runtime package has this version, which rises with every commit.
pub const VERSION: &str = env!("HOLDFAST_BUILD_VERSION");

/// The overlays depend on this. Unlike [`VERSION`], it does not change with every commit.
pub(super) const RELEASE: &str = env!("CARGO_PKG_VERSION");

/// `--runtime` finds this in an executable that it cannot run.
const STAMP: &str = concat!("holdfast-version-v1=", env!("HOLDFAST_BUILD_VERSION"), ";");

/// Returns when the source of this executable was last changed.
pub fn date() -> Timestamp {
    let seconds = env!("HOLDFAST_BUILD_DATE").parse().ok();
    seconds
        .and_then(|it| Timestamp::from_second(it).ok())
        .expect("the build script gives a date")
}

/// Returns the version of the holdfast in `executable`, if it states one.
pub(super) fn of_executable(executable: &[u8]) -> Option<&str> {
    // An optimiser that could see the text would keep only the part that is used.
    let (name, _) = std::hint::black_box(STAMP).split_once('=')?;
    let mut starts = executable.windows(name.len() + 1).enumerate();
    starts.find_map(|(at, window)| {
        if window[name.len()] != b'=' || !window.starts_with(name.as_bytes()) {
            return None;
        }
        let rest = &executable[at + window.len()..];
        let end = rest.iter().take(100).position(|byte| *byte == b';')?;
        str::from_utf8(&rest[..end]).ok()
    })
}

/// Returns the version after `version`, in which its last number is one higher.
pub(super) fn next(version: &str) -> String {
    let stem = version.trim_end_matches(|it: char| it.is_ascii_digit());
    let digits = &version[stem.len()..];
    match digits.parse::<u64>().ok().and_then(|it| it.checked_add(1)) {
        Some(number) => format!("{stem}{number:0width$}", width = digits.len()),
        None => format!("{version}.1"),
    }
}

/// Returns the version for other contents under the version `base`. Like that of one of Debian's
/// own rebuilds, it stays below any version that would normally follow `base`.
pub(super) fn raised(base: &str, raises: u32) -> String {
    format!("{base}+b{raises}")
}

/// Returns how often `base` was raised to give `version`, if it was.
pub(super) fn raises(base: &str, version: &str) -> Option<u32> {
    let count: u16 = version
        .strip_prefix(base)?
        .strip_prefix("+b")?
        .parse()
        .ok()?;
    Some(count.into())
}

pub(super) fn unraised(version: &str) -> &str {
    let base = version.rsplit_once("+b").map(|(base, _)| base);
    base.filter(|it| raises(it, version).is_some())
        .unwrap_or(version)
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    fn dpkg_agrees(left: &str, relation: &str, right: &str) -> bool {
        let mut dpkg = Command::new("dpkg");
        dpkg.args(["--compare-versions", left, relation, right]);
        dpkg.status().unwrap().success()
    }

    #[test]
    fn the_next_version_is_higher_for_dpkg() {
        for (version, wanted) in [
            ("1.0.9", "1.0.10"),
            ("2:1.0~rc1-3", "2:1.0~rc1-4"),
            ("2026.01", "2026.02"),
            ("1.0a", "1.0a.1"),
            ("99999999999999999999", "99999999999999999999.1"),
        ] {
            assert_eq!(next(version), wanted);
            assert!(dpkg_agrees(wanted, "gt", version));
        }
    }

    #[test]
    fn a_raised_version_lies_between_its_base_and_the_next_release() {
        for (base, later) in [
            ("0.2.0+20260101.120000", "0.2.0+20260101.120001"),
            ("1.0", "1.0.1"),
            ("1.0+beta", "1.0+beta.1"),
            ("2:1.0~rc1-3", "2:1.0~rc1-4"),
        ] {
            let rising = [base, &raised(base, 9), &raised(base, 10), later];
            assert!(rising.windows(2).all(|it| dpkg_agrees(it[0], "lt", it[1])));
            assert_eq!(
                rising.map(|it| raises(base, it)),
                [None, Some(9), Some(10), None]
            );
            assert_eq!(rising.map(unraised), [base, base, base, later]);
        }
    }

    #[test]
    fn this_runtime_satisfies_every_overlay() {
        assert!(dpkg_agrees(VERSION, "ge", RELEASE));
    }
}
