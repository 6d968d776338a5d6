//! Works out which nodes a site has, and which of them each input belongs to.

use std::cmp::Reverse;
use std::net::IpAddr;
use std::path::Path;
use std::rc::Rc;

use anyhow::{Result, bail, ensure};

use super::{Effect, Note, Options};
use crate::config::limits::MAX_NODES;
use crate::config::{PLACEHOLDER, values};

#[derive(Default)]
pub struct Roster {
    pub nodes: Vec<Node>,
    /// The index of each input's node, in the order of the inputs.
    pub owners: Vec<usize>,
    /// These nodes may carry the VIPs, though no input is theirs.
    pub unseen: Vec<usize>,
    /// Each sentence says which node an input is.
    pub identities: Vec<String>,
    pub notes: Vec<Note>,
}

#[derive(Clone)]
pub struct Node {
    pub name: String,
    /// If this is false, the name is a guess or a placeholder.
    pub is_named: bool,
    pub address: Option<IpAddr>,
    /// The name of the node's own input, if there is one.
    pub file: Option<Rc<str>>,
}

/// What one input tells about its node.
#[derive(Default)]
pub struct Clues {
    pub file: Rc<str>,
    /// The node calls itself this, which may be its host name.
    pub name: Option<String>,
    pub address: Option<IpAddr>,
    pub peers: Vec<IpAddr>,
    /// The first VIP prefers the node with the highest.
    pub priority: u8,
    /// If this is true, the input reads as a standby's when it is taken alone.
    pub is_standby: bool,
}

/// An input that names no peer is taken to be one of this many nodes, which is what etcd needs.
const USUAL_NODES: usize = 3;

impl Roster {
    pub fn new(inputs: &[Clues], options: &Options) -> Result<Self> {
        let addresses = own_addresses(inputs)?;
        let (mut nodes, owners, notes) = match options.nodes[..] {
            [] => discovered(inputs, &addresses),
            _ => given(inputs, &addresses, &options.nodes)?,
        };
        let mut identities = Vec::new();
        for (input, &owner) in inputs.iter().zip(&owners) {
            let node = &mut nodes[owner];
            node.file = Some(input.file.clone());
            let address = node.address.map(|it| format!(" ({it})"));
            identities.push(format!(
                "{} is read as the config of {}{}{}",
                input.file,
                node.name,
                address.unwrap_or_default(),
                match inputs {
                    [only] if only.is_standby => ", a standby",
                    _ => "",
                }
            ));
        }
        let is_peer = |node: &Node| {
            let lists = |address| inputs.iter().any(|it| it.peers.contains(&address));
            inputs.len() == 1 || node.address.is_some_and(lists)
        };
        let unseen = (0..nodes.len())
            .filter(|&at| nodes[at].file.is_none() && is_peer(&nodes[at]))
            .collect();
        Ok(Self {
            nodes,
            owners,
            unseen,
            identities,
            notes,
        })
    }

    pub fn has_address(&self, address: IpAddr) -> bool {
        self.nodes.iter().any(|it| it.address == Some(address))
    }
}

/// An input that gives no address of its own has the one that the others list and it does not.
fn own_addresses(inputs: &[Clues]) -> Result<Vec<Option<IpAddr>>> {
    let mut addresses: Vec<Option<IpAddr>> = Vec::new();
    for input in inputs {
        let is_unclaimed = |address: &IpAddr| {
            !input.peers.contains(address)
                && !addresses.contains(&Some(*address))
                && inputs.iter().all(|it| it.address != Some(*address))
        };
        let listed = inputs.iter().flat_map(|it| it.peers.iter().copied());
        let deduced = only(listed.filter(is_unclaimed)).filter(|_| !input.peers.is_empty());
        let address = input.address.or(deduced);
        if let Some(at) = addresses
            .iter()
            .position(|it| it.is_some() && *it == address)
        {
            bail!(
                "{} and {} give their node the same address\n  \
                 fix: give one file for each node, or correct `unicast_src_ip`",
                inputs[at].file,
                input.file
            );
        }
        addresses.push(address);
    }
    Ok(addresses)
}

/// Tells whether the input at an index could be that of a node on the command line.
type Evidence<'a> = &'a dyn Fn(usize, &(String, IpAddr)) -> bool;
type Assignment = (Vec<Node>, Vec<usize>, Vec<Note>);

fn discovered(inputs: &[Clues], addresses: &[Option<IpAddr>]) -> Assignment {
    let mut order: Vec<_> = (0..inputs.len()).collect();
    order.sort_by_key(|&at| Reverse(inputs[at].priority));
    let mut slots: Vec<_> = order.iter().map(|&at| (Some(at), addresses[at])).collect();
    for &peer in inputs.iter().flat_map(|it| &it.peers) {
        // A peer could be the node of an input whose address is not known.
        let is_new = inputs.len() == 1 || !addresses.contains(&None);
        if is_new && slots.len() < MAX_NODES && slots.iter().all(|it| it.1 != Some(peer)) {
            slots.push((None, Some(peer)));
        }
    }
    if slots.len() == 1 {
        slots.resize(USUAL_NODES, (None, None));
    }
    if inputs.len() == 1 && inputs[0].is_standby {
        slots.swap(0, 1);
    }
    let name_of = |at: usize| Some(inputs[at].name.as_ref()?.to_ascii_lowercase());
    let guess = |at: usize| {
        let name = name_of(at)?;
        let is_shared = (0..inputs.len()).any(|it| it != at && name_of(it).as_ref() == Some(&name));
        (inputs.len() > 1 && !is_shared && !name.starts_with(PLACEHOLDER))
            .then_some(name)
            .filter(|it| values::host_name(it).is_ok())
    };
    let (mut nodes, mut owners) = (Vec::new(), vec![0; inputs.len()]);
    for (index, (input, address)) in slots.into_iter().enumerate() {
        input.inspect(|&at| owners[at] = index);
        let placeholder = format!("{PLACEHOLDER}-{}", index + 1);
        nodes.push(Node {
            name: input.and_then(guess).unwrap_or(placeholder),
            is_named: false,
            address,
            file: None,
        });
    }
    (nodes, owners, Vec::new())
}

fn given(
    inputs: &[Clues],
    addresses: &[Option<IpAddr>],
    given: &[(String, IpAddr)],
) -> Result<Assignment> {
    ensure!(
        inputs.len() <= given.len(),
        "there are configs of {} nodes, and --node names {}\n  fix: give --node once for each",
        inputs.len(),
        given.len()
    );
    let is_called = |name: &str, text: &str| {
        let short = |text: &str| text.split('.').next().map(str::to_ascii_lowercase);
        short(name) == short(text)
    };
    // The surest evidence comes first.
    let tests: [Evidence; 4] = [
        &|at, (_, address)| addresses[at] == Some(*address),
        &|at, (_, address)| !inputs[at].peers.is_empty() && !inputs[at].peers.contains(address),
        &|at, (name, _)| inputs[at].name.iter().any(|it| is_called(name, it)),
        &|at, (name, _)| {
            let mut parts = Path::new(&*inputs[at].file).iter().rev().take(4);
            parts.any(|part| is_called(name, &part.to_string_lossy()))
        },
    ];
    let mut owners = vec![None; inputs.len()];
    for test in tests {
        let found: Vec<_> = (0..inputs.len())
            .map(|at| only((0..given.len()).filter(|&node| test(at, &given[node]))))
            .collect();
        for (at, node) in found.iter().enumerate() {
            let is_shared = found.iter().filter(|it| *it == node).count() > 1;
            if owners[at].is_none() && !is_shared && !owners.contains(node) {
                owners[at] = *node;
            }
        }
    }
    let mut free: Vec<_> = (0..given.len())
        .filter(|&node| !owners.contains(&Some(node)))
        .collect();
    let is_open = inputs.len() > 1 && free.len() > 1;
    if inputs.len() == 1 && inputs[0].is_standby && free.len() > 1 {
        free.remove(0);
    }
    let mut notes = Vec::new();
    let settle = |(input, owner): (&Clues, Option<usize>)| {
        owner.unwrap_or_else(|| {
            let node = free.remove(0);
            let text = format!(
                "this is the config of {}; only the order of the files and of --node says so",
                given[node].0
            );
            notes.extend(is_open.then(|| Note::about(&input.file, Effect::Assumes, &text)));
            node
        })
    };
    let owners = inputs.iter().zip(owners).map(settle).collect();
    let node = |(name, address): &(String, IpAddr)| Node {
        name: name.to_ascii_lowercase(),
        is_named: true,
        address: Some(*address),
        file: None,
    };
    Ok((given.iter().map(node).collect(), owners, notes))
}

/// Returns the value of the items, if there are some and they are all equal.
fn only<T: PartialEq>(mut items: impl Iterator<Item = T>) -> Option<T> {
    let first = items.next()?;
    items.all(|it| it == first).then_some(first)
}
