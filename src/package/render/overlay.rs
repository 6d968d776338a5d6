//! Renders the `debian/` folder that every overlay has around its units and files.

use std::collections::BTreeSet;

use askama::Template;

use super::fill;
use crate::config::Package;
use crate::names::{
    self, AUDIT_TIMER, DAEMON_UNIT, PROGRAM, REBOOT_TIMER, REBOOTED_UNIT, RESIGN_UNIT, RUN_UNIT,
    UNIT_FOLDER, WIREGUARD_UNIT, in_package,
};
use crate::package::Source;
use crate::package::version::RELEASE;

pub(super) struct Overlay<'a> {
    pub role: Role,
    pub package: &'a Package,
    units: Vec<Unit>,
    /// The overlay also installs these. Each has a path relative to `/`, and a text.
    files: Vec<(String, String)>,
    pub forms_etcd: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Vip,
    Etcd,
    Services,
}

struct Unit {
    name: String,
    start: Start,
    text: String,
}

#[derive(PartialEq)]
pub(super) enum Start {
    /// The first installation starts the unit, and so does every boot.
    OnInstall,
    /// Only a boot starts the unit.
    OnBoot,
    ByTimer,
    /// The unit runs whenever this service does.
    With(String),
}

macro_rules! overlay_templates {
    ($($name:ident = $path:tt),*) => {$(
        #[derive(Template)]
        #[template(path = $path, escape = "none")]
        struct $name<'a> {
            overlay: &'a Overlay<'a>,
        }
    )*};
}

overlay_templates!(
    Control = "debian/control",
    Changelog = "debian/changelog",
    Postinst = "debian/postinst",
    Prerm = "debian/prerm",
    Postrm = "debian/postrm"
);

#[derive(Template)]
#[template(path = "debian/triggers", escape = "none")]
pub(super) struct Triggers {
    pub paths: BTreeSet<String>,
}

impl<'a> Overlay<'a> {
    pub fn new(role: Role, package: &'a Package) -> Self {
        Self {
            role,
            package,
            units: Vec::new(),
            files: Vec::new(),
            forms_etcd: false,
        }
    }

    pub fn add_unit(&mut self, name: &str, start: Start, template: impl Template) {
        let (name, text) = (name.to_owned(), fill(template));
        self.units.push(Unit { name, start, text });
    }

    pub fn add_file(&mut self, path: &str, text: &str) {
        self.files.push((in_package(path), text.to_owned()));
    }

    /// Adds holdfast's usual drop-in to `unit`, which may be another package's.
    pub fn add_drop_in(&mut self, unit: &str, template: impl Template) {
        self.add_file(&names::drop_in(unit), &fill(template));
    }

    pub fn add_named_drop_in(&mut self, unit: &str, name: &str, template: impl Template) {
        let path = format!("{UNIT_FOLDER}/{unit}.d/{name}.conf");
        self.add_file(&path, &fill(template));
    }

    pub fn source(&self) -> Source {
        let mut source = self.skeleton();
        let path_of = |unit: &Unit| in_package(&format!("{UNIT_FOLDER}/{}", unit.name));
        let units = self.units.iter().map(|it| (path_of(it), it.text.clone()));
        let mut install = String::new();
        for (path, text) in self.files.iter().cloned().chain(units) {
            install += &format!("{path}\n");
            source.add(path, text);
        }
        source.add("debian/install", install);
        source.add("debian/postinst", fill(Postinst { overlay: self }));
        source.add("debian/prerm", fill(Prerm { overlay: self }));
        source.add("debian/postrm", fill(Postrm { overlay: self }));
        if self.daemons().is_some() {
            let listed = self.package.restart_on.iter().flat_map(|it| spellings(it));
            let paths = listed.chain([PROGRAM.to_owned()]).collect();
            source.add("debian/triggers", fill(Triggers { paths }));
        }
        source
    }

    /// Returns the dependency on holdfast. An older release might refuse the config, or lack a
    /// command that the units call.
    fn runtime(&self) -> String {
        format!("holdfast (>= {RELEASE})")
    }

    /// Returns a source package that has nothing to install.
    pub fn skeleton(&self) -> Source {
        let mut source = Source::new(self.role.folder());
        // Format 3.0 (native) refuses a version with a Debian revision.
        if self.package.version.contains('-') {
            source.add("debian/source/format", "1.0\n");
            source.add(
                "debian/source/lintian-overrides",
                include_str!("../../../templates/debian/revision-overrides"),
            );
        } else {
            source.add("debian/source/format", "3.0 (native)\n");
        }
        source.add(
            "debian/rules",
            include_str!("../../../templates/debian/rules"),
        );
        source.add(
            "debian/copyright",
            include_str!("../../../templates/debian/copyright"),
        );
        source.add("debian/control", fill(Control { overlay: self }));
        source.add("debian/changelog", fill(Changelog { overlay: self }));
        source
    }

    /// Returns whether the overlay owns the node's config, as all but the generic VIP overlay do.
    fn ships_config(&self) -> bool {
        self.files
            .iter()
            .any(|(path, _)| *path == in_package(names::PACKAGED_CONFIG))
    }

    pub fn name(&self) -> String {
        format!("{}-{}", self.package.name, self.role.folder())
    }

    /// Returns the long-running units, which are the only ones that an upgrade restarts.
    fn daemons(&self) -> Option<String> {
        let mut names = self.unit_names();
        names.retain(|name| [DAEMON_UNIT, RUN_UNIT, WIREGUARD_UNIT].contains(name));
        (!names.is_empty()).then(|| names.join(" "))
    }

    fn unit_names(&self) -> Vec<&str> {
        self.names(|_| true)
    }

    fn enabled(&self) -> Vec<&str> {
        self.names(|start| matches!(start, Start::OnInstall | Start::OnBoot))
    }

    fn started(&self) -> Vec<&str> {
        self.names(|start| *start == Start::OnInstall)
    }

    /// Returns each unit that runs with a service, and that service.
    fn followers(&self) -> Vec<(&str, &str)> {
        self.units
            .iter()
            .filter_map(|unit| match &unit.start {
                Start::With(service) => Some((unit.name.as_str(), service.as_str())),
                _ => None,
            })
            .collect()
    }

    fn names(&self, wanted: impl Fn(&Start) -> bool) -> Vec<&str> {
        self.units
            .iter()
            .filter(|unit| wanted(&unit.start))
            .map(|unit| unit.name.as_str())
            .collect()
    }
}

impl Role {
    pub fn folder(self) -> &'static str {
        match self {
            Self::Vip => "overlay-vip",
            Self::Etcd => "overlay-etcd",
            Self::Services => "overlay-services",
        }
    }

    fn name(self) -> &'static str {
        self.folder().trim_start_matches("overlay-")
    }

    /// Returns every unit that some version of this overlay may have enabled. The lists must never
    /// get shorter, or an upgrade would leave an older version's unit enabled.
    fn ever_enabled(self) -> &'static [&'static str] {
        match self {
            Self::Vip => &[DAEMON_UNIT, AUDIT_TIMER, RESIGN_UNIT, WIREGUARD_UNIT],
            Self::Etcd => &[REBOOTED_UNIT, REBOOT_TIMER],
            Self::Services => &[],
        }
    }
}

/// Returns `path` both with and without /usr where the two are merged. dpkg matches triggers as
/// text, and Debian 13 ships under /usr what Debian 12 ships outside it.
pub(super) fn spellings(path: &str) -> Vec<String> {
    let outside = path
        .strip_prefix("/usr")
        .filter(|rest| rest.starts_with('/'))
        .unwrap_or(path);
    match outside.split('/').nth(1) {
        Some("bin" | "sbin" | "lib" | "lib64") => {
            vec![outside.to_owned(), format!("/usr{outside}")]
        }
        _ => vec![path.to_owned()],
    }
}
