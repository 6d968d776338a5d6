//! Makes the source of the `holdfast` package from the project's own `debian/` folder and the
//! running executable.

use std::fs;

use anyhow::Context;

use crate::package::Source;

/// This build profile tells `debian/rules` to install `./holdfast` instead of compiling it.
const PREBUILT: &str = "pkg.holdfast.prebuilt";
const NO_ADD_ON: &str = "pkg.holdfast.noaddon";

macro_rules! embed {
    ($($path:literal),*) => {
        &[$(($path, include_str!(concat!("../../../", $path)))),*]
    };
}

const FILES: &[(&str, &str)] = embed!(
    "debian/changelog",
    "debian/control",
    "debian/copyright",
    "debian/dh-holdfast.install",
    "debian/dh/dh_holdfast",
    "debian/dh/holdfast.pm",
    "debian/holdfast-runner.socket",
    "debian/holdfast-runner@.service",
    "debian/holdfast.dirs",
    "debian/holdfast.install",
    "debian/holdfast.lintian-overrides",
    "debian/holdfast.postrm",
    "debian/holdfast.sysusers",
    "debian/rules",
    "debian/source/format",
    "monitoring/alerts.yml"
);

/// Returns the source package. With `add_on` it also builds `dh-holdfast`, which is for build
/// machines.
pub(super) fn source(add_on: bool) -> anyhow::Result<Source> {
    let mut source = Source::new("holdfast");
    source.build_profiles = if add_on {
        &[PREBUILT]
    } else {
        &[PREBUILT, NO_ADD_ON]
    };
    for &(path, text) in FILES {
        source.add(path, text);
    }
    // Unlike its path, this is the running code even if the file has been replaced since.
    let program = fs::read("/proc/self/exe").context("cannot read holdfast's own executable")?;
    source.add("holdfast", program);
    Ok(source)
}
