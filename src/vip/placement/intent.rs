//! Defines what the operator and systemd want of this node.

use std::collections::BTreeSet;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Intent {
    /// A drain has finished, and the node carries nothing until it is undone.
    pub drained: bool,
    /// This tells the node's mark of that drain from any earlier one.
    pub drain_mark: Option<u64>,
    /// The operator has told this node to carry these VIPs without quorum.
    pub forced: BTreeSet<String>,
    /// A drain has begun. The node hands over what a peer can take, and keeps the rest.
    pub draining: bool,
    /// That drain is for `holdfast reboot`.
    pub rebooting: bool,
    /// The node is about to stop, and gives everything up at once.
    pub resigned: bool,
    /// These units have begun to stop, and have not started again.
    pub stopped_services: BTreeSet<String>,
}
