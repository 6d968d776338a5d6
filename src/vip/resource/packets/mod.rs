//! The packet path is the classifier on each interface, and the table for ARP that covers the rest.
//! It serves the virtual MACs and the fence, and knows none of the fence's deadlines.
//!
//! The daemon has [`Attachment`] and [`Tenures`]. The helper has [`filters`] and [`reception`], which
//! need privileges.

mod attachment;
pub mod filters;
pub mod macs;
mod reach;
pub mod reception;
mod traces;

pub use attachment::Attachment;
pub use macs::Tenures;
