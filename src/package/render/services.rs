//! Renders `NAME-overlay-services`, whose scripts and triggers carry out `[[service]]`.

use std::collections::BTreeSet;

use askama::Template;

use super::fill;
use super::overlay::{Overlay, Role, Triggers, spellings};
use super::units::{Name, Origin, UnitFiles};
use crate::config::Upgrade;
use crate::config::model::{Config, Service};
use crate::package::Source;

/// `dh_holdfast` puts this script ahead of the snippets with which debhelper starts units.
pub(super) const EARLY_POSTINST: &str = "debian/postinst-early";

/// The scripts look after this unit, because it has a table or is the companion of one that has.
struct Managed {
    unit: String,
    is_listed: bool,
    /// Only a unit of the package itself is enabled, or stopped on removal.
    origin: Origin,
    start: bool,
    enable: Option<bool>,
    policy: Policy,
    paths: Vec<String>,
}

/// A new release does this to a running unit.
#[derive(Clone, Copy)]
enum Policy {
    Always(Upgrade),
    /// The unit is another package's, and is restarted only if a file of this one has changed.
    FollowFiles,
}

macro_rules! scripts {
    ($($name:ident = $path:tt),*) => {$(
        #[derive(Template)]
        #[template(path = $path, escape = "none")]
        struct $name<'a> {
            overlay: &'a Overlay<'a>,
            services: &'a [Managed],
        }
    )*};
}

scripts!(
    Preinst = "services/preinst",
    EarlyPostinst = "services/postinst-early",
    Prerm = "services/prerm",
    Postrm = "services/postrm"
);

#[derive(Template)]
#[template(path = "services/postinst", escape = "none")]
struct Postinst<'a> {
    overlay: &'a Overlay<'a>,
    services: &'a [Managed],
    paths: &'a BTreeSet<String>,
    /// In any other package, `EarlyPostinst` retires the dropped units.
    is_overlay: bool,
}

pub(super) fn source(config: &Config, files: &UnitFiles) -> Source {
    // Another package needs the scripts with no table too, to retire the cluster's units one day.
    if config.services.is_empty() && files.is_overlay() {
        return Source::new(Role::Services.folder());
    }
    let overlay = &Overlay::new(Role::Services, &config.package);
    let services = &managed(&config.services, files);
    let paths = services.iter().flat_map(|it| it.paths.clone()).collect();
    let postinst = Postinst {
        overlay,
        services,
        paths: &paths,
        is_overlay: files.is_overlay(),
    };
    let mut source = overlay.skeleton();
    source.add("debian/preinst", fill(Preinst { overlay, services }));
    if !services.is_empty() {
        source.add("debian/postinst", fill(postinst));
    }
    source.add("debian/prerm", fill(Prerm { overlay, services }));
    source.add("debian/postrm", fill(Postrm { overlay, services }));
    source.add(
        "debian/lintian-overrides",
        include_str!("../../../templates/services/lintian-overrides"),
    );
    if !files.is_overlay() {
        source.add(EARLY_POSTINST, fill(EarlyPostinst { overlay, services }));
    }
    if !paths.is_empty() {
        source.add("debian/triggers", fill(Triggers { paths }));
    }
    source
}

/// Returns the units in the order of the tables, but with sockets first and services last.
fn managed(tables: &[Service], files: &UnitFiles) -> Vec<Managed> {
    let listed = tables.iter().map(|table| Managed {
        unit: table.unit.clone(),
        is_listed: true,
        origin: files.origin(&table.unit),
        start: starts(table),
        enable: table.enable,
        policy: policy(table, files),
        paths: Vec::from_iter(table.restart_on.iter().flat_map(|path| spellings(path))),
    });
    // A socket cannot start once its service runs, so it has to start whenever the service does.
    let precedes_start: BTreeSet<_> = tables
        .iter()
        .filter(|table| starts(table))
        .flat_map(|table| files.activators_of(&table.unit))
        .filter(|unit| Name::of(unit).kind == "socket")
        .collect();
    let companions = files.companions(tables).into_iter().map(|unit| Managed {
        is_listed: false,
        origin: files.origin(&unit),
        start: precedes_start.contains(&unit),
        enable: Some(false),
        policy: Policy::Always(Upgrade::Leave),
        paths: Vec::new(),
        unit,
    });
    let mut units: Vec<_> = listed.chain(companions).collect();
    units.sort_by_key(|it| (!it.is_socket(), it.name().kind == "service"));
    units
}

fn policy(table: &Service, files: &UnitFiles) -> Policy {
    let is_only_triggered = table.upgrade.is_none() && !table.restart_on.is_empty();
    match files.origin(&table.unit) {
        _ if files.is_overlay() => Policy::Always(table.upgrade_in_overlay()),
        Origin::OtherPackage if is_only_triggered => Policy::FollowFiles,
        _ => Policy::Always(table.upgrade.unwrap_or_default()),
    }
}

fn starts(table: &Service) -> bool {
    table.start.unwrap_or(true) && !Name::of(&table.unit).is_template()
}

impl Managed {
    fn any_socket(services: &[Self]) -> bool {
        services.iter().any(Self::is_socket)
    }

    fn any_instance(services: &[Self]) -> bool {
        services.iter().any(Self::is_instance_of_own_template)
    }

    fn name(&self) -> Name<'_> {
        Name::of(&self.unit)
    }

    fn is_socket(&self) -> bool {
        self.name().kind == "socket"
    }

    fn is_shipped(&self) -> bool {
        self.origin != Origin::OtherPackage
    }

    /// Returns true if the scripts enable and purge the unit with deb-systemd-helper. For a
    /// companion, `dh_installsystemd` does.
    fn has_own_file(&self) -> bool {
        self.is_listed && self.origin == Origin::OwnFile && !self.name().is_template()
    }

    fn is_instance_of_own_template(&self) -> bool {
        self.is_listed && self.origin == Origin::OwnTemplate
    }

    /// Returns true if the unit is disabled unless the operator enables it.
    fn is_never_enabled(&self) -> bool {
        match self.origin {
            Origin::OtherPackage => self.name().is_instance() && !self.is_enabled_on_request(),
            _ if self.is_listed => !self.enables(),
            _ => self.name().is_instance(),
        }
    }

    fn enables(&self) -> bool {
        self.enable.unwrap_or(true)
    }

    /// Another package's unit is enabled only if its table says so.
    fn is_enabled_on_request(&self) -> bool {
        !self.is_shipped() && self.enable == Some(true)
    }

    /// Returns what the record notes of the unit, for a later version that lists it otherwise or
    /// not at all.
    fn marks(&self) -> Vec<&'static str> {
        let is_own_instance = self.origin == Origin::OwnTemplate;
        let is_unstarted = self.is_listed && !self.start && !self.name().is_template();
        let marks = [
            ("unstarted", is_unstarted),
            ("idle", is_own_instance && is_unstarted && !self.enables()),
            ("own", is_own_instance && !self.is_listed),
        ];
        marks.iter().filter(|it| it.1).map(|it| it.0).collect()
    }

    fn policy(&self) -> &'static str {
        match self.policy {
            Policy::Always(Upgrade::Restart) => "restart",
            Policy::Always(Upgrade::Reload) => "reload",
            Policy::Always(Upgrade::Leave) => "leave",
            Policy::FollowFiles => "follow-files",
        }
    }
}
