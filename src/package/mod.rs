//! Turns a config into Debian packages, and reads the packages of others.

pub mod build;
mod changelog;
pub mod folder;
pub mod inspect;
pub mod render;
pub mod repository;
mod source;
mod staging;
pub mod tool;
pub mod version;

pub use changelog::Changelog;
pub use source::Source;
pub use staging::create_new;

/// A new site starts from this commented config.
pub const STARTER_CONFIG: &str = include_str!("../../templates/holdfast.toml");

/// A file or key that the command line names cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadInput(String);
