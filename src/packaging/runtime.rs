//! The `holdfast` package: the project's own `debian/` folder around the running executable.

use std::fs;

use anyhow::Context;

use super::Source;

pub(super) const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Tells `debian/rules` to install `./holdfast` instead of compiling it.
pub(super) const PREBUILT_PROFILE: &str = "pkg.holdfast.prebuilt";

macro_rules! embed {
    ($($path:literal),*) => {
        &[$(($path, include_str!(concat!("../../", $path)))),*]
    };
}

const DEBIAN: &[(&str, &str)] = embed!(
    "debian/changelog",
    "debian/control",
    "debian/copyright",
    "debian/holdfast.dirs",
    "debian/holdfast.lintian-overrides",
    "debian/holdfast.postrm",
    "debian/holdfast.sysusers",
    "debian/rules",
    "debian/source/format"
);

pub fn runtime() -> anyhow::Result<Source> {
    let mut source = Source::new("holdfast");
    for &(path, text) in DEBIAN {
        source.add(path, text);
    }
    // Unlike its path, this is the running code even if the file has been replaced since.
    let program = fs::read("/proc/self/exe").context("cannot read holdfast's own executable")?;
    source.add("holdfast", program);
    Ok(source)
}
