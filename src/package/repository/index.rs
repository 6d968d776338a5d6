//! Makes the text of a flat repository's `Packages` and `Release`.

use std::collections::BTreeMap;
use std::env;
use std::path::Path;
use std::process::Command;

use anyhow::Context;
use jiff::Timestamp;
use jiff::fmt::rfc2822;

use crate::package::source::sha256;
use crate::package::tool::{self, field};

const LABEL: &str = "holdfast";
/// The first release began every `Release` with this.
const FIRST_FORMAT: &str = "Date: Wed, 01 Jan 2025 00:00:00 UTC\nSHA256:\n";

/// Lists what `folder` will hold once the packages in `new` are in it. Older versions are listed
/// too, so that apt can go back to them.
pub(super) fn packages(folder: &Path, new: &Path) -> anyhow::Result<String> {
    let mut stanzas = BTreeMap::new();
    for folder in [folder, new] {
        let mut scan = Command::new("dpkg-scanpackages");
        scan.args(["--multiversion", "--hash", "sha256", "."]);
        let listing = tool::output(scan.current_dir(folder))
            .with_context(|| format!("cannot index the packages in {}", folder.display()))?;
        for stanza in listing.split_terminator("\n\n") {
            let file = field(stanza, "Filename").unwrap_or_default();
            stanzas.insert(file.to_owned(), format!("{stanza}\n\n"));
        }
    }
    Ok(stanzas.into_values().collect())
}

/// Returns the `Release` for `packages`. That is `old` itself if only its date would change.
pub(super) fn release(origin: &str, packages: &str, old: &str) -> anyhow::Result<String> {
    let dated = |date: Timestamp| {
        format!(
            "Origin: {origin}\nLabel: {LABEL}\nSuite: stable\nDate: {}\nAcquire-By-Hash: yes\n\
             SHA256:\n {} {} Packages\n",
            date.strftime("%a, %d %b %Y %T UTC"),
            sha256(packages.as_bytes()),
            packages.len()
        )
    };
    let now = Timestamp::now();
    let date = match env::var("SOURCE_DATE_EPOCH") {
        Ok(text) if !text.is_empty() => (text.parse().ok())
            .and_then(|seconds| Timestamp::from_second(seconds).ok())
            .with_context(|| {
                format!("SOURCE_DATE_EPOCH is {text:?}, and not a number of seconds")
            })?,
        _ => now,
    };
    let before = field(old, "Date")
        .and_then(|it| rfc2822::parse(&it.replace("UTC", "+0000")).ok())
        .map(|it| it.timestamp())
        .filter(|it| *it <= now);
    Ok(match before {
        Some(before) if dated(before) == old => old.to_owned(),
        // apt ignores a Release that is older than the one that it has.
        Some(before) => dated(date.max(before)),
        None => dated(date),
    })
}

/// Returns whether some version of holdfast wrote `release`.
pub(super) fn is_ours(release: &str) -> bool {
    release.starts_with(FIRST_FORMAT) || field(release, "Label") == Some(LABEL)
}
