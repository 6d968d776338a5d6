//! Makes the source of the `holdfast` package from the project's own `debian/` folder and an
//! executable.

use super::Executable;
use crate::package::{Source, changelog, folder};

/// This build profile tells `debian/rules` to install `./holdfast` instead of compiling it.
const PREBUILT: &str = "pkg.holdfast.prebuilt";
const NO_ADD_ON: &str = "pkg.holdfast.noaddon";
/// This one tells it to run no tool that must understand the executable.
const FOREIGN: &str = "pkg.holdfast.foreign";

macro_rules! embed {
    ($($path:literal),*) => {
        &[$(($path, include_str!(concat!("../../../", $path)))),*]
    };
}

const FILES: &[(&str, &str)] = embed!(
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
    "debian/holdfast.tmpfiles",
    "debian/rules",
    "debian/source/format",
    "monitoring/alerts.yml"
);

/// Returns the source package, which packs `other` or else the running executable. With `add_on` it
/// also builds `dh-holdfast`, which is for build machines.
pub(super) fn source(add_on: bool, other: Option<Executable>) -> anyhow::Result<Source> {
    let mut source = Source::new("holdfast");
    source.build_profiles.push(PREBUILT);
    source.build_profiles.extend((!add_on).then_some(NO_ADD_ON));
    for &(path, text) in FILES {
        source.add(path, text);
    }
    changelog::stamp(&mut source, include_str!("../../../debian/changelog"));

    let running = Executable::running()?;
    let packed = other.as_ref().unwrap_or(&running);
    if packed.architecture != folder::native_architecture()? {
        source.foreign = Some(packed.architecture);
        source.build_profiles.push(FOREIGN);
        let variables = format!("shlibs:Depends={}\n", packed.dependencies()?);
        source.add("debian/foreign.substvars", variables);
    }
    source.add("holdfast", running.content);
    if let Some(other) = other {
        source.add("runtime", other.content);
    }
    Ok(source)
}
