//! A write to one of the classifier's maps is one system call, which waits for no lock that another
//! process could hold.

use std::net::IpAddr;

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::maps::{Array, HashMap, MapData};

use crate::config::model::Mac;
use crate::sys::moment::Moment;

pub struct Maps {
    pub fence: FenceMaps,
    pub macs: MacMaps,
}

pub struct FenceMaps {
    members: HashMap<MapData, [u8; 16], u32>,
    deadlines: Array<MapData, u64>,
    expiries: HashMap<MapData, [u8; 16], u64>,
}

pub struct MacMaps {
    macs: HashMap<MapData, [u8; 16], [u8; 8]>,
    tenures: HashMap<MapData, [u8; 8], [u8; 24]>,
}

impl Maps {
    pub(super) fn take(object: &mut Ebpf) -> Result<Self> {
        let mut map = |name| object.take_map(name).context("a map is missing");
        Ok(Self {
            fence: FenceMaps {
                members: map("members")?.try_into()?,
                deadlines: map("deadlines")?.try_into()?,
                expiries: map("expiries")?.try_into()?,
            },
            macs: MacMaps {
                macs: map("macs")?.try_into()?,
                tenures: map("tenures")?.try_into()?,
            },
        })
    }

    /// Returns the maps, which must be new, if this process may still write to them. Before Linux
    /// 5.19, `kernel.unprivileged_bpf_disabled` forbids that once `CAP_BPF` is gone.
    pub fn if_writable(mut self) -> Result<Self> {
        let written = self.fence.deadlines.set(0, 0, 0);
        written.context("the kernel lets only a privileged process write to BPF maps")?;
        Ok(self)
    }
}

impl FenceMaps {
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
}

impl MacMaps {
    pub fn set_mac(&mut self, address: IpAddr, mac: Mac) -> Result<()> {
        let written = self.macs.insert(key(address), padded(mac), 0);
        written.with_context(|| format!("cannot give {address} its MAC in the classifier"))
    }

    /// Accepts frames for `mac` until `deadline`, unless the fence has closed `address`.
    pub fn set_tenure(&mut self, mac: Mac, address: IpAddr, deadline: Moment) -> Result<()> {
        let mut tenure = [0; 24];
        tenure[..16].copy_from_slice(&key(address));
        tenure[16..].copy_from_slice(&nanoseconds(deadline).to_ne_bytes());
        let written = self.tenures.insert(padded(mac), tenure, 0);
        written.with_context(|| format!("cannot change the classifier's entry for {mac}"))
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
