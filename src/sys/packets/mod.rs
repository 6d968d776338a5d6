//! Loads and attaches what holdfast puts in the kernel's packet path: a tc classifier, and a table
//! for ARP. The fence and the virtual MACs each steer the classifier through maps of their own.

pub mod arp;
mod maps;
pub mod tc;

use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};

use anyhow::{Context, Result, ensure};
use aya::programs::SchedClassifier;
use aya::{Ebpf, EbpfLoader};
use caps::{CapSet, Capability};
use serde::{Deserialize, Serialize};

pub use maps::{FenceMaps, MacMaps, Maps};

static OBJECT: &[u8] = aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/classifier.o"));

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
    Ok((classifier, Maps::take(&mut object)?))
}

const REFUSED: &str = "the kernel refuses BPF, as it does in an unprivileged container";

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
