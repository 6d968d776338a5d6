//! Keeps the classifier first on each interface that needs it, keeps the table for ARP in step, and
//! changes no filter of another program.
//!
//! The kernel stops an interface for a moment when a qdisc is added or deleted. So a qdisc stays
//! until holdfast stops for good.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::macs::VirtualMac;
use super::reach::{Post, Reach};
use super::traces::Traces;
use crate::sys::links;
use crate::sys::netlink::Netlink;
use crate::sys::packets::arp;
use crate::sys::packets::tc::{CLSACT, FIRST_PRIORITY, Filter, Hook, Role};
use crate::sys::packets::{Program, Programs};
use crate::vip::resource::addresses::Places;

/// This spells "hold". It is far from the small handles that other programs pick and then replace.
const FIRST_HANDLE: u32 = 0x686f_6c64;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Wanted {
    /// This process's classifier is on every interface that needs it, and no other has one.
    Attached,
    /// This is the same, but no address needs the fence. So an older process's filter goes even
    /// where this one's cannot replace it, and such an interface works as it would without holdfast.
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
    reach: Reach,
    /// This has the index that each VIP's interface had at the last attempt, or zero if there was no
    /// such interface. It is empty until the fence has been wanted.
    homes: BTreeMap<String, u32>,
    /// The last attempt left the classifier on the interfaces with these indexes.
    attached: BTreeSet<u32>,
    homes_once_attached: BTreeSet<String>,
    table: arp::Table,
}

impl Filters {
    pub fn new(programs: Option<Programs>, places: &Places, macs: &[VirtualMac]) -> Self {
        Self {
            programs,
            reach: Reach::new(places, macs),
            homes: BTreeMap::new(),
            attached: BTreeSet::new(),
            homes_once_attached: BTreeSet::new(),
            table: arp::Table::default(),
        }
    }

    pub fn reconcile(&mut self, netlink: &Netlink, wanted: Wanted) -> Coverage {
        let mut coverage = Coverage::default();
        let done = match (wanted, self.programs) {
            (Wanted::Cleared, _) => clear(netlink),
            (Wanted::Absent, _) | (_, None) => remove(netlink),
            (_, Some(programs)) => self.attach_all(netlink, programs, wanted, &mut coverage),
        };
        if let Err(error) = done {
            coverage.fault = Some(format!("{error:#}"));
        }
        coverage
    }

    /// Returns whether a VIP's interface has appeared or been made anew since the last attempt.
    pub fn is_new(&self, interface: &str) -> bool {
        let known = self.homes.get(interface);
        known.is_some_and(|&it| links::index(interface).is_some_and(|index| index != it))
    }

    pub fn has_failed_on(&self, interface: &str) -> bool {
        let index = self.homes.get(interface);
        index.is_some_and(|it| *it != 0 && !self.attached.contains(it))
    }

    /// Returns the index that each VIP's interface had at the last attempt.
    pub fn indexes(&self) -> BTreeMap<String, u32> {
        self.homes.clone()
    }

    fn attach_all(
        &mut self,
        netlink: &Netlink,
        programs: Programs,
        wanted: Wanted,
        coverage: &mut Coverage,
    ) -> Result<()> {
        let is_first = self.homes.is_empty();
        let locate = |name: &String| (name.clone(), links::index(name).unwrap_or(0));
        self.homes = self.reach.homes().map(locate).collect();
        let before = take(&mut self.attached);
        let listing = netlink.network_and_links();
        let (network, links) = listing.context("cannot list the interfaces")?;
        let posts = self.reach.posts(&self.homes, &links, &network);
        for post in &posts {
            if !is_attached(netlink, post, programs) {
                let attached = attach(netlink, post, programs);
                // A guest's interface can be gone as soon as it has come.
                if attached.is_err()
                    && post.role == Role::Other
                    && links::index(&post.name) != Some(post.index)
                {
                    continue;
                }
                if before.contains(&post.index) || self.homes_once_attached.contains(&post.name) {
                    let lapse =
                        format!("something removed or displaced the fence on {}", post.name);
                    coverage.lapse = Some(lapse);
                }
                if let Err(error) = attached {
                    let fault = format!("cannot put the fence on {}: {error:#}", post.name);
                    coverage.fault = Some(fault);
                    if wanted == Wanted::AttachedOrAbsent {
                        // The fault is reported already, and the next attempt repeats this.
                        let _ = detach(netlink, post.index);
                    }
                    continue;
                }
            }
            self.attached.insert(post.index);
            if post.role != Role::Other {
                self.homes_once_attached.insert(post.name.clone());
            }
        }
        if let Some(post) = posts.iter().find(|it| it.has_foreign_arp(&links)) {
            let fault = format!("{} has ARP of another kind than Ethernet's", post.name);
            coverage.fault = Some(format!("{fault}, which the fence cannot silence"));
        }
        if self.table.was_changed() {
            let lapse = "something removed or changed the fence's table in nftables";
            coverage.lapse = Some(lapse.to_owned());
        }
        let posted = BTreeSet::from_iter(posts.iter().map(|it| it.index));
        // What a neighbour learns through a post is harmless once that has the classifier, and no
        // address is fenced before then.
        let open = match wanted {
            Wanted::AttachedOrAbsent => &posted,
            _ => &self.attached,
        };
        let written = self.table.write(self.reach.policy(open, &links, &network));
        if is_first || !before.is_subset(&posted) {
            detach_all(netlink, |it| {
                (is_first || before.contains(&it)) && !posted.contains(&it)
            })?;
        }
        written.context("cannot write the fence's table to nftables")
    }
}

/// Removes all that the packet path has left on this node.
pub fn clear(netlink: &Netlink) -> Result<()> {
    remove(netlink)?;
    let traces = Traces::load();
    for qdisc in netlink.qdiscs()? {
        let [egress, ingress] = Hook::both(qdisc.interface);
        if qdisc.kind == CLSACT
            && traces.qdiscs.contains(&qdisc.interface)
            && !(netlink.is_in_use(egress)? || netlink.is_in_use(ingress)?)
        {
            let deleted = netlink.delete_clsact(qdisc.interface);
            deleted.context("cannot remove the fence's qdisc")?;
        }
    }
    for link in netlink.links()? {
        if traces.promiscuous.contains(&link.index) {
            let reset = netlink.set_promiscuous(link.index, false);
            reset
                .with_context(|| format!("cannot end the promiscuous mode of {}", link.names[0]))?;
        }
    }
    Traces::forget()
}

fn remove(netlink: &Netlink) -> Result<()> {
    detach_all(netlink, |_| true)?;
    let deleted = arp::Table::default().write(arp::Policy::default());
    deleted.context("cannot remove the fence's table from nftables")
}

fn hooks(interface: u32, programs: Programs) -> [(Hook, Program); 2] {
    [
        (Hook::Egress(interface), programs.egress),
        (Hook::Ingress(interface), programs.ingress),
    ]
}

fn is_attached(netlink: &Netlink, post: &Post, programs: Programs) -> bool {
    hooks(post.index, programs)
        .into_iter()
        .all(|(hook, program)| {
            let filters = netlink.filters(hook).unwrap_or_default();
            first(&filters)
                .is_some_and(|it| it.program_id == Some(program.id) && it.class == post.role as u32)
        })
}

fn attach(netlink: &Netlink, post: &Post, programs: Programs) -> Result<()> {
    provide_qdisc(netlink, post.index)?;
    for (hook, program) in hooks(post.index, programs) {
        let filters = netlink.filters(hook)?;
        let handle = choose_handle(&filters)?;
        let put = netlink.put_classifier(hook, handle, program, post.role);
        put.context("the kernel refuses the filter")?;
        let is_superseded = |it: &&Filter| it.program_id.is_some() && it.handle != handle;
        for filter in filters.iter().filter(is_superseded) {
            netlink.delete_filter(hook, filter)?;
        }
    }
    ensure!(
        is_attached(netlink, post, programs),
        "another program keeps changing its tc filters"
    );
    Ok(())
}

fn provide_qdisc(netlink: &Netlink, interface: u32) -> Result<()> {
    let qdiscs = netlink.qdiscs().context("cannot list the qdiscs")?;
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
    Traces::note(|it| it.qdiscs.insert(interface));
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
        for filter in filters.iter().filter(|it| it.program_id.is_some()) {
            netlink.delete_filter(hook, filter)?;
        }
    }
    Ok(())
}

fn first(filters: &[Filter]) -> Option<&Filter> {
    filters.iter().find(|it| it.handle != 0)
}

/// Returns the handle under which the classifier would run first. A filter that ran before it could
/// accept a packet, and the fence would never see that.
fn choose_handle(filters: &[Filter]) -> Result<u32> {
    let mut rivals = filters.iter().filter(|it| it.priority == FIRST_PRIORITY);
    ensure!(
        rivals.all(|it| it.can_share_priority),
        "another program's tc filter has priority {FIRST_PRIORITY}; give it a higher number"
    );
    if let Some(own) = first(filters).filter(|it| it.program_id.is_some()) {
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

    fn bpf(priority: u16, handle: u32, program_id: Option<u32>) -> Filter {
        Filter {
            priority,
            handle,
            can_share_priority: true,
            program_id,
            class: 0,
        }
    }

    #[test]
    fn an_older_classifier_is_replaced_in_place_unless_another_filter_has_got_before_it() {
        let (heading, own) = (bpf(1, 0, None), bpf(1, FIRST_HANDLE, Some(9)));
        let handle = |filters: &[Filter]| choose_handle(filters).unwrap();
        assert_eq!(handle(&[heading.clone(), own.clone()]), FIRST_HANDLE);
        assert_eq!(handle(&[heading, bpf(1, 1, None), own]), FIRST_HANDLE + 1);
    }

    #[test]
    fn a_filter_of_another_kind_is_in_the_way_only_at_the_first_priority() {
        let other = |priority| Filter {
            can_share_priority: false,
            ..bpf(priority, 1, None)
        };
        assert!(choose_handle(&[other(1)]).is_err());
        assert_eq!(choose_handle(&[other(2)]).unwrap(), FIRST_HANDLE);
    }
}
