//! A node keeps its own state in files. A reboot erases those under /run, and keeps those under
//! /var/lib.

mod flag;
pub mod folders;
pub mod gave_up;
pub mod running_config;
pub mod runtime_file;

pub use flag::Flag;
