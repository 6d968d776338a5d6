//! Reads `interface`, which a VIP and a route both have.

use std::collections::BTreeMap;

use crate::config::error::Fault;
use crate::config::model::Interface;
use crate::config::reader::Table;
use crate::config::unique::Unique;
use crate::config::values;

#[derive(Clone, Copy)]
pub(super) struct Candidates<'a> {
    pub names: &'a [String],
    pub all_nodes: &'a [String],
}

impl Candidates<'_> {
    /// Reads one name, or a table that gives each candidate's.
    pub fn interface(self, table: &Table) -> Option<Interface> {
        let value = table.get("interface")?;
        if !value.is_table() {
            return value.text(values::interface).map(Interface::Everywhere);
        }
        let mut named = Unique::new();
        let mut names = BTreeMap::new();
        for (node, name) in value.pairs()? {
            let node = name.checked(values::node(&node, self.all_nodes, "the node"));
            if let Some(node) = node.and_then(|it| named.record(name, "in `interface`", it)) {
                names.insert(node, name.text(values::interface));
            }
        }
        if let Some(node) = self.names.iter().find(|it| !names.contains_key(*it)) {
            return value.reject(Fault::new(
                format!("`interface` does not say which {node} has"),
                format!("add {node} = \"eth0\" to it, or leave {node} out of `candidates`"),
            ));
        }
        let names = names.into_iter().map(|(node, name)| Some((node, name?)));
        names.collect::<Option<_>>().map(Interface::ByNode)
    }
}
