//! These tests run the commands of the build machine through the executable.

mod bad_config;
mod build;
mod certs;
mod checks_and_etcd;
mod docs;
mod good_config;
mod inert;
mod planning;
mod releases;
mod render;
mod render_safety;
mod resources;
mod schema;
mod site;
mod source;
mod spelling;
