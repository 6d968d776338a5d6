//! Renders `NAME-overlay-services`, whose scripts and triggers carry out `[[service]]`.

use askama::Template;

use super::fill;
use super::overlay::{Overlay, Role, Triggers, spellings};
use crate::config::model::Config;
use crate::config::{Service, Upgrade};
use crate::package::Source;

struct Managed<'a> {
    service: &'a Service,
    /// Only a unit of the package itself is enabled, or stopped on removal.
    shipped: bool,
    paths: Vec<String>,
}

macro_rules! scripts {
    ($($name:ident = $path:tt),*) => {$(
        #[derive(Template)]
        #[template(path = $path, escape = "none")]
        struct $name<'a> {
            overlay: &'a Overlay<'a>,
            services: &'a [Managed<'a>],
        }
    )*};
}

scripts!(
    Postinst = "services/postinst",
    Prerm = "services/prerm",
    Postrm = "services/postrm"
);

pub(super) fn source(config: &Config, ships: &dyn Fn(&str) -> bool) -> Source {
    if config.services.is_empty() {
        return Source::new(Role::Services.folder());
    }
    let overlay = &Overlay {
        role: Role::Services,
        package: &config.package,
        units: Vec::new(),
        files: Vec::new(),
        forms: false,
        needs_newer_runtime: false,
    };
    let managed = config.services.iter().map(|service| Managed {
        service,
        shipped: ships(&service.unit),
        paths: service
            .restart_on
            .iter()
            .flat_map(|path| spellings(path))
            .collect(),
    });
    let services = &Vec::from_iter(managed);
    let mut source = overlay.skeleton();
    source.add("debian/postinst", fill(Postinst { overlay, services }));
    source.add("debian/prerm", fill(Prerm { overlay, services }));
    source.add("debian/postrm", fill(Postrm { overlay, services }));
    source.add(
        "debian/lintian-overrides",
        include_str!("../../../templates/services/lintian-overrides"),
    );
    if Managed::any_trigger(services) {
        let paths = services
            .iter()
            .flat_map(|managed| managed.paths.clone())
            .collect();
        source.add("debian/triggers", fill(Triggers { paths }));
    }
    source
}

impl Managed<'_> {
    fn any_trigger(services: &[Self]) -> bool {
        services.iter().any(|managed| !managed.paths.is_empty())
    }

    fn upgrade(&self) -> &'static str {
        match self.service.upgrade {
            Upgrade::Restart => "restart",
            Upgrade::Reload => "reload",
            Upgrade::Leave => "leave",
        }
    }
}
