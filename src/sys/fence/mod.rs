//! This module loads the fence, which is the classifier in `classifier.c`, and writes its maps.

pub mod arp;
pub mod tc;

use std::net::IpAddr;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};

use anyhow::{Context, Result, ensure};
use aya::maps::{Array, HashMap, MapData};
use aya::programs::SchedClassifier;
use aya::{Ebpf, EbpfLoader};
use caps::{CapSet, Capability};
use serde::{Deserialize, Serialize};

use super::moment::Moment;
use crate::config::model::Mac;

static OBJECT: &[u8] = aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/classifier.o"));

/// A write to these is one system call, which needs no capability and waits for no lock that
/// another process could hold.
pub struct Maps {
    members: HashMap<MapData, [u8; 16], u32>,
    deadlines: Array<MapData, u64>,
    expiries: HashMap<MapData, [u8; 16], u64>,
    macs: HashMap<MapData, [u8; 16], [u8; 8]>,
    tenures: HashMap<MapData, [u8; 8], [u8; 24]>,
}

/// The classifier has one program for each direction, and both read the same [`Maps`].
pub struct Classifier {
    pub programs: Programs,
    /// These keep the descriptors in `programs` open.
    pub descriptors: [OwnedFd; 2],
}

/// These name the programs in any process that has inherited their descriptors.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Programs {
    pub ingress: Program,
    pub egress: Program,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Program {
    /// The kernel lists a filter's program by this number.
    pub id: u32,
    pub descriptor: RawFd,
}

/// Loads the classifier with empty maps, and attaches it nowhere.
pub fn load() -> Result<(Classifier, Maps)> {
    ensure!(
        caps::has_cap(None, CapSet::Effective, Capability::CAP_BPF)?,
        "the daemon lacks CAP_BPF, which only a unit from an overlay of this release is sure to grant"
    );
    let offsets = std::fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
    ensure!(
        !shifts_boottime(&offsets),
        "the daemon is in a time namespace, so its clock is not the kernel's"
    );
    let mut object = EbpfLoader::new().btf(None).load(OBJECT).context(REFUSED)?;
    let (ingress, ingress_descriptor) = load_program(&mut object, "holdfast_in")?;
    let (egress, egress_descriptor) = load_program(&mut object, "holdfast_out")?;
    let classifier = Classifier {
        programs: Programs { ingress, egress },
        descriptors: [ingress_descriptor, egress_descriptor],
    };
    let mut map = |name| object.take_map(name).context("a map is missing");
    let maps = Maps {
        members: map("members")?.try_into()?,
        deadlines: map("deadlines")?.try_into()?,
        expiries: map("expiries")?.try_into()?,
        macs: map("macs")?.try_into()?,
        tenures: map("tenures")?.try_into()?,
    };
    Ok((classifier, maps))
}

const REFUSED: &str = "the kernel refuses BPF, as it does in an unprivileged container";

impl Maps {
    pub fn set_deadline(&mut self, slot: u32, deadline: Moment) -> Result<()> {
        let written = self.deadlines.set(slot, nanoseconds(deadline), 0);
        written.context("cannot write a deadline to the fence")
    }

    /// Puts the address in a slot, or else takes its entry out.
    pub fn set_slot(&mut self, address: IpAddr, slot: Option<u32>) -> Result<()> {
        let key = key(address);
        let written = match slot {
            Some(slot) => self.members.insert(key, slot, 0),
            None => self.members.remove(&key),
        };
        written.with_context(|| format!("cannot change the fence's entry for {address}"))
    }

    /// Notes that the kernel will have removed the address by `expiry`. Only until then is it
    /// silenced on interfaces that are no VIP's.
    pub fn set_expiry(&mut self, address: IpAddr, expiry: Moment) -> Result<()> {
        let written = self.expiries.insert(key(address), nanoseconds(expiry), 0);
        written.with_context(|| format!("cannot change the fence's entry for {address}"))
    }

    pub fn set_mac(&mut self, address: IpAddr, mac: Mac) -> Result<()> {
        let written = self.macs.insert(key(address), padded(mac), 0);
        written.with_context(|| format!("cannot give {address} its MAC in the fence"))
    }

    /// Accepts frames for `mac` until `deadline`, while `address` is not closed.
    pub fn set_tenure(&mut self, mac: Mac, address: IpAddr, deadline: Moment) -> Result<()> {
        let mut tenure = [0; 24];
        tenure[..16].copy_from_slice(&key(address));
        tenure[16..].copy_from_slice(&nanoseconds(deadline).to_ne_bytes());
        let written = self.tenures.insert(padded(mac), tenure, 0);
        written.with_context(|| format!("cannot change the fence's entry for {mac}"))
    }
}

fn key(address: IpAddr) -> [u8; 16] {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
        IpAddr::V6(address) => address.octets(),
    }
}

fn padded(Mac([a, b, c, d, e, f]): Mac) -> [u8; 8] {
    [a, b, c, d, e, f, 0, 0]
}

fn nanoseconds(deadline: Moment) -> u64 {
    u64::try_from(deadline.0.as_nanos()).unwrap_or(u64::MAX)
}

fn load_program(object: &mut Ebpf, name: &str) -> Result<(Program, OwnedFd)> {
    let found = object.program_mut(name).context("a program is missing")?;
    let loaded: &mut SchedClassifier = found.try_into()?;
    loaded.load().context("the kernel refuses the classifier")?;
    let descriptor = loaded.fd()?.as_fd().try_clone_to_owned()?;
    let program = Program {
        id: loaded.info()?.id(),
        descriptor: descriptor.as_raw_fd(),
    };
    Ok((program, descriptor))
}

/// Returns whether the text of `timens_offsets` moves the clock that deadlines are read from.
fn shifts_boottime(offsets: &str) -> bool {
    let mut lines = offsets.lines().filter_map(|it| it.strip_prefix("boottime"));
    lines.any(|offset| offset.split_whitespace().any(|part| part != "0"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_offset_of_the_boot_clock_rules_the_fence_out() {
        assert!(!shifts_boottime(""));
        assert!(!shifts_boottime("monotonic   7   0\nboottime   0   0\n"));
        assert!(shifts_boottime("monotonic   0   0\nboottime   -90   0\n"));
    }
}
