//! What the operator and systemd want of this node.

use std::collections::BTreeSet;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Intent {
    pub drained: bool,
    /// A drain has begun. The node hands over what a peer can take, and keeps the rest.
    pub draining: bool,
    pub resigned: bool,
    /// Units that have begun to stop and have not started again.
    pub stopped_services: BTreeSet<String>,
}
