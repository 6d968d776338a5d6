//! Converts the keepalived.conf of each node of a site.
//!
//! Each file is first read by itself into groups, which are what keepalived moves as one. Then the
//! groups that the files have in common are merged into VIPs.

mod addresses;
mod balancer;
mod braces;
mod definitions;
mod election;
mod globals;
mod group;
mod lines;
mod merge;
mod notify;
mod peers;
mod probes;
mod protocol;
mod quoting;
mod reasons;
mod routes;
mod scripts;
mod tracking;
mod tree;
mod weights;

use std::collections::BTreeSet;
use std::rc::Rc;

use anyhow::{Result, ensure};

use super::draft::Draft;
use super::roster::Roster;
use super::secrets::Redactor;
use super::source::Source;
use super::{Effect, Note, Options, Place, Treatment};
use crate::config::limits::{MAX_ADDRESSES, MAX_NODES};
pub use balancer::Balancer;
use globals::Globals;
pub use lines::Lines;
pub use scripts::SCRIPT_USER;
use tree::Statement;

/// A file is a keepalived.conf as one node sees it.
struct File {
    name: Rc<str>,
    /// The `@` conditions were tested against this name.
    id: Option<String>,
    root: Statement,
    redactor: Redactor,
    /// Each note comes with the number of lines before it.
    notes: Vec<(usize, Note)>,
}

const MAX_INSTANCES: usize = 1024;
/// The files of all the nodes have at most this many lines together.
const MAX_SITE_LINES: usize = 400_000;

pub fn convert(sources: &[Source], options: &Options) -> Result<Draft> {
    let files = files(sources, options)?;
    let (mut nodes, mut assumptions) = (Vec::new(), BTreeSet::new());
    for file in &files {
        let globals = Globals::read(file, options);
        nodes.push(group::read(file, &globals)?);
        assumptions.append(&mut globals.scripts.assumptions.borrow_mut());
    }
    let clues = files.iter().zip(&nodes);
    let clues: Vec<_> = clues.map(|(file, it)| peers::clues(file, it)).collect();
    let mut draft = Draft::new(Roster::new(&clues, options)?);
    merge::vips(&nodes, &mut draft);
    let addresses: usize = draft.vips.iter().map(|vip| vip.addresses.len()).sum();
    ensure!(
        addresses <= MAX_ADDRESSES,
        "{} and the other files have more than {MAX_ADDRESSES} virtual addresses",
        files[0].name
    );
    if !draft.vips.is_empty() {
        draft.balancers = balancer::configs(&files, &draft.roster);
    }
    let mut said = BTreeSet::new();
    for file in &files {
        peers::settle(&file.root, &draft.roster);
        let mut notes = file.notes.clone();
        file.root.report(None, &mut notes);
        notes.sort_by_key(|(order, _)| *order);
        // Nodes that share a file have notes in common.
        let notes = notes.into_iter().map(|(_, note)| note);
        draft
            .notes
            .extend(notes.filter(|it| said.insert(it.to_string())));
    }
    let assumed = |text| Note::about(&"scripts".into(), Effect::Assumes, text);
    draft.notes.extend(assumptions.into_iter().map(assumed));
    Ok(draft)
}

/// Reads each source. A lone file with `@` conditions is read once for each node, unless the
/// command line chooses one, or it gives several of them the same address and so is one node's.
fn files(sources: &[Source], options: &Options) -> Result<Vec<File>> {
    if let ([source], None) = (sources, &options.id) {
        let ids = ids(Lines::read(source, None)?.named, options);
        ensure!(
            ids.len() <= MAX_NODES,
            "{}: the @ conditions name more than {MAX_NODES} nodes",
            source.name
        );
        let files = read(ids.into_iter().map(|id| (source, Some(id))), true, options)?;
        let mut seen = BTreeSet::new();
        let mut addresses = files.iter().filter_map(|it| peers::clues(it, &[]).address);
        if files.len() > 1 && addresses.all(|it| seen.insert(it)) {
            return Ok(files);
        }
    }
    read(
        sources.iter().map(|it| (it, options.id.clone())),
        false,
        options,
    )
}

/// Reads each source as the node with the id beside it.
fn read<'a>(
    readings: impl Iterator<Item = (&'a Source, Option<String>)>,
    is_shared: bool,
    options: &Options,
) -> Result<Vec<File>> {
    let (mut files, mut total) = (Vec::new(), 0);
    for (source, id) in readings {
        let lines = Lines::read(source, id)?;
        total += lines.lines.len() + lines.skipped.len();
        ensure!(
            total <= MAX_SITE_LINES,
            "{}: the nodes' configs have more than {MAX_SITE_LINES} lines together",
            source.name
        );
        files.push(File::parse(source, lines, is_shared, options)?);
    }
    Ok(files)
}

/// Returns the nodes as which a file is read whose conditions have `named` these. An empty name
/// stands for any other node.
fn ids(mut named: Vec<String>, options: &Options) -> Vec<String> {
    let given = || options.nodes.iter().map(|(name, _)| name);
    let short = |name: &String| name.split('.').next().unwrap_or(name).to_owned();
    if given().any(|name| named.contains(&short(name))) {
        return given().map(short).collect();
    }
    if named.len() == 1 {
        named.push(String::new());
    }
    if (1..named.len()).contains(&options.nodes.len()) {
        named.clear();
    }
    named
}

impl File {
    fn parse(source: &Source, lines: Lines, is_shared: bool, options: &Options) -> Result<Self> {
        let root = tree::parse(&lines.lines, Place::new(&source.name, None))?;
        let redactor = redactor(&root, lines.secrets, options);
        let name = &source.name;
        ensure!(
            redactor.secrets.len() <= MAX_INSTANCES,
            "{name} has more than {MAX_INSTANCES} passwords"
        );
        ensure!(
            root.all(&["vrrp_instance", "vrrp_sync_group"]).count() <= 2 * MAX_INSTANCES,
            "{name} has more than {} instances and sync groups",
            2 * MAX_INSTANCES
        );
        for stray in root.block.iter().filter(|it| reasons::is_stray(it)) {
            stray.ignore("keepalived has no such setting outside a block, and ignores it too");
        }
        braces::review(&root);
        let mut notes = lines.notes;
        for (order, place) in lines.skipped.into_iter().filter(|_| !is_shared) {
            let text = "its @ condition is for another node, and holdfast has one config for all";
            let note = Note::new(&place, Treatment::NotCarried, Effect::Differs, text);
            notes.push((order, note));
        }
        let id = lines.id.filter(|it| !redactor.reveals(it, false));
        Ok(Self {
            name: match id.as_deref().filter(|_| is_shared) {
                Some("") => format!("{name} on any other node").into(),
                Some(id) => format!("{name} at @{}", id.replace(char::is_control, " ")).into(),
                None => name.clone(),
            },
            id,
            root,
            redactor,
            notes,
        })
    }
}

fn redactor(root: &Statement, mut secrets: BTreeSet<String>, options: &Options) -> Redactor {
    let mut names = BTreeSet::new();
    for statement in root.descendants() {
        for pair in statement.words.windows(2) {
            match pair[0].as_str() {
                "auth_pass" | "password" => secrets.extend([pair[1].clone()]),
                "vrrp_instance" | "vrrp_sync_group" | "interface" | "dev" => {
                    names.extend([pair[1].clone()])
                }
                _ => {}
            }
        }
    }
    Redactor {
        secrets,
        names,
        keep_arguments: options.keep_arguments,
    }
}
