//! This is the helper's side of the fence. It keeps the classifier first on each VIP's interface,
//! and changes no filter of another program.
//!
//! The kernel stops an interface for a moment when a qdisc is added or deleted. So a qdisc stays
//! until holdfast stops for good.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::sys::fence::tc::{CLSACT, FIRST_PRIORITY, Filter, Hook};
use crate::sys::fence::{Program, Programs};
use crate::sys::links;
use crate::sys::netlink::Netlink;
use crate::vip::state::runtime_file;

const FILE: &str = "fence.json";
/// This spells "hold". It is far from the small handles that other programs pick and then replace.
const FIRST_HANDLE: u32 = 0x686f_6c64;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Wanted {
    /// This process's classifier is on every VIP's interface, and no other interface has one.
    Attached,
    /// This is the same, but no address needs the fence. So an older process's filter goes even
    /// where this one's cannot replace it.
    AttachedOrAbsent,
    Absent,
    /// No filter is left, nor any qdisc that holdfast added and nobody else uses.
    Cleared,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Coverage {
    /// This says where the fence had been lost since the last look.
    pub lapse: Option<String>,
    /// This says why the filters are still not as they are wanted.
    pub fault: Option<String>,
}

pub struct Filters {
    programs: Option<Programs>,
    interfaces: BTreeSet<String>,
    /// This has every VIP's interface, once the fence has been wanted there.
    attempts: BTreeMap<String, Attempt>,
}

#[derive(Clone, Copy, Default)]
struct Attempt {
    /// This is zero if there was no such interface.
    index: u32,
    has_failed: bool,
    /// This is true if any attempt has put the fence on an interface of this name.
    has_ever_succeeded: bool,
}

/// holdfast added the qdiscs of the interfaces with these indexes.
#[derive(Default, Serialize, Deserialize)]
struct Added {
    qdiscs: BTreeSet<u32>,
}

impl Filters {
    pub fn new(programs: Option<Programs>, interfaces: BTreeSet<String>) -> Self {
        Self {
            programs,
            interfaces,
            attempts: BTreeMap::new(),
        }
    }

    pub fn reconcile(&mut self, netlink: &Netlink, wanted: Wanted) -> Coverage {
        let removed = match (wanted, self.programs) {
            (Wanted::Cleared, _) => clear(netlink),
            (Wanted::Absent, _) | (_, None) => detach_all(netlink, |_| true),
            (_, Some(programs)) => return self.attach_all(netlink, programs, wanted),
        };
        Coverage {
            lapse: None,
            fault: removed.err().map(|error| format!("{error:#}")),
        }
    }

    /// Returns whether the interface has appeared or been made anew since the last attempt.
    pub fn is_new(&self, interface: &str) -> bool {
        let attempt = self.attempts.get(interface);
        attempt.is_some_and(|it| links::index(interface).is_some_and(|index| index != it.index))
    }

    pub fn has_failed_on(&self, interface: &str) -> bool {
        self.attempts.get(interface).is_some_and(|it| it.has_failed)
    }

    /// Returns the index that each interface had at the last attempt.
    pub fn indexes(&self) -> BTreeMap<String, u32> {
        let attempts = self.attempts.iter();
        attempts
            .map(|(name, it)| (name.clone(), it.index))
            .collect()
    }

    fn attach_all(&mut self, netlink: &Netlink, programs: Programs, wanted: Wanted) -> Coverage {
        let mut coverage = Coverage::default();
        let is_first = self.attempts.is_empty();
        for name in &self.interfaces {
            let attempt = self.attempts.entry(name.clone()).or_default();
            attempt.index = links::index(name).unwrap_or(0);
            attempt.has_failed = false;
            if attempt.index == 0 || is_attached(netlink, attempt.index, programs) {
                attempt.has_ever_succeeded |= attempt.index != 0;
                continue;
            }
            if attempt.has_ever_succeeded {
                coverage.lapse = Some(format!(
                    "something removed or displaced the fence on {name}"
                ));
            }
            let Err(error) = attach(netlink, attempt.index, programs) else {
                attempt.has_ever_succeeded = true;
                continue;
            };
            attempt.has_failed = true;
            coverage.fault = Some(format!("cannot put the fence on {name}: {error:#}"));
            if wanted == Wanted::AttachedOrAbsent {
                // The fault is reported already, and the next attempt repeats this.
                let _ = detach(netlink, attempt.index);
            }
        }
        if is_first {
            let is_other = |index| self.attempts.values().all(|it| it.index != index);
            if let Err(error) = detach_all(netlink, is_other) {
                coverage.fault = Some(format!("{error:#}"));
            }
        }
        coverage
    }
}

/// Removes all that the fence has left on any interface.
pub fn clear(netlink: &Netlink) -> Result<()> {
    detach_all(netlink, |_| true)?;
    let added = runtime_file::load::<Added>(FILE).qdiscs;
    for qdisc in netlink.qdiscs()? {
        let [egress, ingress] = Hook::both(qdisc.interface);
        if qdisc.kind == CLSACT
            && added.contains(&qdisc.interface)
            && !(netlink.is_in_use(egress)? || netlink.is_in_use(ingress)?)
        {
            let deleted = netlink.delete_clsact(qdisc.interface);
            deleted.context("cannot remove the fence's qdisc")?;
        }
    }
    runtime_file::remove(FILE)
}

fn hooks(interface: u32, programs: Programs) -> [(Hook, Program); 2] {
    [
        (Hook::Egress(interface), programs.egress),
        (Hook::Ingress(interface), programs.ingress),
    ]
}

fn is_attached(netlink: &Netlink, interface: u32, programs: Programs) -> bool {
    hooks(interface, programs)
        .into_iter()
        .all(|(hook, program)| {
            let filters = netlink.filters(hook).unwrap_or_default();
            first(&filters).is_some_and(|it| it.fence == Some(program.id))
        })
}

fn attach(netlink: &Netlink, interface: u32, programs: Programs) -> Result<()> {
    provide_qdisc(netlink, interface)?;
    for (hook, program) in hooks(interface, programs) {
        let filters = netlink.filters(hook)?;
        let handle = choose_handle(&filters)?;
        let put = netlink.put_fence(hook, handle, program);
        put.context("the kernel refuses the filter")?;
        let is_superseded = |it: &&Filter| it.fence.is_some() && it.handle != handle;
        for filter in filters.iter().filter(is_superseded) {
            netlink.delete_fence(hook, filter)?;
        }
    }
    ensure!(
        is_attached(netlink, interface, programs),
        "another program keeps changing its tc filters"
    );
    Ok(())
}

fn provide_qdisc(netlink: &Netlink, interface: u32) -> Result<()> {
    let qdiscs = netlink.qdiscs()?;
    match qdiscs.iter().find(|it| it.interface == interface) {
        Some(qdisc) if qdisc.kind == CLSACT => return Ok(()),
        Some(qdisc) => bail!(
            "its {} qdisc is in the way; use a clsact qdisc, which takes the same filters",
            qdisc.kind
        ),
        None => {}
    }
    let created = netlink.add_clsact(interface);
    created.context("the kernel refuses a clsact qdisc")?;
    let mut added = runtime_file::load::<Added>(FILE);
    added.qdiscs.insert(interface);
    // Without the record, an empty qdisc stays behind. The daemon reports a full /run itself.
    let _ = runtime_file::save(FILE, &added);
    Ok(())
}

fn detach_all(netlink: &Netlink, is_chosen: impl Fn(u32) -> bool) -> Result<()> {
    let qdiscs = netlink.qdiscs().context("cannot list the qdiscs")?;
    let mut chosen = qdiscs
        .iter()
        .filter(|it| it.kind == CLSACT && is_chosen(it.interface));
    let detached = chosen.try_for_each(|it| detach(netlink, it.interface));
    detached.context("cannot remove the fence")
}

fn detach(netlink: &Netlink, interface: u32) -> Result<()> {
    for hook in Hook::both(interface) {
        let filters = netlink.filters(hook)?;
        for filter in filters.iter().filter(|it| it.fence.is_some()) {
            netlink.delete_fence(hook, filter)?;
        }
    }
    Ok(())
}

fn first(filters: &[Filter]) -> Option<&Filter> {
    filters.iter().find(|it| it.handle != 0)
}

/// Returns the handle under which the fence would run first. A filter that ran before it could
/// accept a packet, and the fence would never see that.
fn choose_handle(filters: &[Filter]) -> Result<u32> {
    let mut rivals = filters.iter().filter(|it| it.priority == FIRST_PRIORITY);
    ensure!(
        rivals.all(|it| it.is_like_the_fence),
        "another program's tc filter has priority {FIRST_PRIORITY}; give it a higher number"
    );
    if let Some(own) = first(filters).filter(|it| it.fence.is_some()) {
        return Ok(own.handle);
    }
    // Within one priority the newest BPF filter runs first.
    let mut handles = FIRST_HANDLE..;
    let unused = handles.find(|&handle| filters.iter().all(|it| it.handle != handle));
    unused.context("no handle is free")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bpf(priority: u16, handle: u32, fence: Option<u32>) -> Filter {
        Filter {
            priority,
            handle,
            is_like_the_fence: true,
            fence,
        }
    }

    #[test]
    fn an_older_fence_is_replaced_in_place_unless_another_filter_has_got_before_it() {
        let (heading, own) = (bpf(1, 0, None), bpf(1, FIRST_HANDLE, Some(9)));
        let handle = |filters: &[Filter]| choose_handle(filters).unwrap();
        assert_eq!(handle(&[heading.clone(), own.clone()]), FIRST_HANDLE);
        assert_eq!(handle(&[heading, bpf(1, 1, None), own]), FIRST_HANDLE + 1);
    }

    #[test]
    fn a_filter_of_another_kind_is_in_the_way_only_at_the_first_priority() {
        let other = |priority| Filter {
            is_like_the_fence: false,
            ..bpf(priority, 1, None)
        };
        assert!(choose_handle(&[other(1)]).is_err());
        assert_eq!(choose_handle(&[other(2)]).unwrap(), FIRST_HANDLE);
    }
}
