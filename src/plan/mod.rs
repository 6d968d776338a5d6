//! `holdfast plan` says what a changed config would do, and tries its new checks. It changes nothing.

mod changes;
mod keys;
mod machines;
mod packages;
mod parts;
#[cfg(test)]
mod tests;
pub mod trial;

pub use changes::{Change, Holders, changes, new_fence};
