//! Defines what a package does to a unit.

/// The package's maintainer scripts look after this unit. No setting can make an upgrade stop it.
///
/// A setting is `None` if the table leaves it out, since its default depends on the unit.
#[derive(Clone, Debug, PartialEq)]
pub struct Service {
    /// This names a service, socket, timer or path, which may be a template or an instance.
    pub unit: String,
    pub upgrade: Option<Upgrade>,
    pub start: Option<bool>,
    pub enable: Option<bool>,
    /// An upgrade of any of these paths in other packages restarts the unit.
    pub restart_on: Vec<String>,
}

/// An upgrade of the package does this to the unit, if it is running.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Upgrade {
    #[default]
    Restart,
    Reload,
    Leave,
}

impl Service {
    /// Returns what each new version of the services overlay does to the unit, if it is running.
    /// An overlay has no file that could concern a unit which is listed only for its `restart_on`.
    pub fn upgrade_in_overlay(&self) -> Upgrade {
        match self.upgrade {
            Some(upgrade) => upgrade,
            None if self.restart_on.is_empty() => Upgrade::Restart,
            None => Upgrade::Leave,
        }
    }
}
