//! The commands of the build machine, through the binary.

mod bad_config;
mod build;
mod docs;
mod good_config;
mod render;
mod render_safety;
mod site;
