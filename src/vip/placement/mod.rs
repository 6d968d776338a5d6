//! Decides who should carry a VIP, from health, preference, moves and drains. It is pure.
//!
//! A mistake here can leave a VIP on the wrong node or on none, but never on two.

mod backoff;
mod condition;
mod contact;
mod fitness;
mod hearing;
mod intent;
pub mod moves;
mod standing;
mod units;
mod view;

pub use backoff::Backoff;
pub use backoff::Refusals;
pub use contact::Contact;
pub use fitness::{Evidence, Verdicts, check_digest, check_id, follows_a_key, proves_primary};
pub use hearing::{Grant, Hearing};
pub use intent::Intent;
pub use standing::Standing;
pub use units::{STOP_TIMEOUT, Units, UnitsReport};
pub use view::{MAX_PEERS, View};
