//! Defines what the operator and systemd want of this node.

use std::collections::BTreeSet;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Intent {
    /// A drain has finished, and the node carries nothing until it is undone.
    pub drained: bool,
    /// A drain has begun. The node hands over what a peer can take, and keeps the rest.
    pub draining: bool,
    /// The node is about to stop, and gives everything up at once.
    pub resigned: bool,
    /// These units have begun to stop, and have not started again.
    pub stopped_services: BTreeSet<String>,
}
