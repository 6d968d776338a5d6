//! Turns a config into Debian packages, and reads the packages of others.

pub mod build;
pub mod inspect;
pub mod render;
pub mod repository;
mod source;
mod staging;

pub use source::Source;
pub use staging::create_new;

/// A new site starts from this commented config.
pub const STARTER_CONFIG: &str = include_str!("../../templates/holdfast.toml");

/// Editors check a config against this JSON Schema.
pub const SCHEMA: &str = include_str!("../../holdfast.schema.json");

/// The runtime package has this version, and the overlays depend on it.
const RUNTIME_VERSION: &str = env!("CARGO_PKG_VERSION");
