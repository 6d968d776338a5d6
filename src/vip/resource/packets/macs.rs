//! Tells the classifier which address has which virtual MAC, and until when to accept its frames.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::config::model::{Cluster, Mac};
use crate::sys::moment::Moment;
use crate::sys::packets::MacMaps;

#[derive(Clone, Serialize, Deserialize)]
pub struct VirtualMac {
    pub vip: String,
    pub mac: Mac,
    pub interface: String,
    pub addresses: Vec<IpAddr>,
}

/// A MAC is this node's for as long as any of its addresses is.
#[derive(Default)]
pub struct Tenures {
    maps: Option<MacMaps>,
    macs: BTreeMap<IpAddr, Mac>,
    deadlines: BTreeMap<Mac, BTreeMap<IpAddr, Moment>>,
}

impl VirtualMac {
    pub fn all(cluster: &Cluster, node: &str) -> Vec<Self> {
        let all = cluster.parts().filter_map(|part| {
            Some(Self {
                mac: part.mac?,
                vip: part.name.clone(),
                interface: part.interface.on(node).to_owned(),
                addresses: part.ips().collect(),
            })
        });
        all.collect()
    }

    pub fn is_among(&self, addresses: &BTreeSet<IpAddr>) -> bool {
        self.addresses.iter().any(|it| addresses.contains(it))
    }
}

impl Tenures {
    pub fn new(maps: Option<MacMaps>, all: &[VirtualMac]) -> Result<Self> {
        let Some(mut maps) = maps else {
            return Ok(Self::default());
        };
        let mut macs = BTreeMap::new();
        for VirtualMac { mac, addresses, .. } in all {
            for &address in addresses {
                maps.set_mac(address, *mac)?;
                macs.insert(address, *mac);
            }
        }
        Ok(Self {
            maps: Some(maps),
            macs,
            deadlines: BTreeMap::new(),
        })
    }

    /// Accepts frames for the MACs of these addresses until their deadlines.
    pub fn set(&mut self, deadlines: impl Iterator<Item = (IpAddr, Moment)>) -> Result<()> {
        for (mac, address, deadline) in self.record(deadlines) {
            if let Some(maps) = &mut self.maps {
                maps.set_tenure(mac, address, deadline)?;
            }
        }
        Ok(())
    }

    pub fn end(&mut self, addresses: &[IpAddr]) -> Result<()> {
        self.set(addresses.iter().map(|&it| (it, Moment::default())))
    }

    /// Returns, for each MAC that this touches, the address that stays longest and its deadline.
    fn record(
        &mut self,
        deadlines: impl Iterator<Item = (IpAddr, Moment)>,
    ) -> Vec<(Mac, IpAddr, Moment)> {
        let mut touched = BTreeSet::new();
        for (address, deadline) in deadlines {
            if let Some(&mac) = self.macs.get(&address) {
                let own = self.deadlines.entry(mac).or_default();
                own.insert(address, deadline);
                touched.insert(mac);
            }
        }
        let longest = |mac| {
            let (&address, &deadline) = self.deadlines[&mac].iter().max_by_key(|it| it.1)?;
            Some((mac, address, deadline))
        };
        touched.into_iter().filter_map(longest).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_mac_stays_until_its_last_address_goes() {
        let mac = Mac([0, 0, 0x5e, 0, 1, 1]);
        let [one, other, plain] = [50, 51, 52].map(|host| IpAddr::from([192, 0, 2, host]));
        let (never, later) = (Moment::default(), Moment(Duration::from_secs(6)));
        let mut tenures = Tenures {
            macs: [(one, mac), (other, mac)].into(),
            ..Tenures::default()
        };
        tenures.record([one, other, plain].map(|it| (it, later)).into_iter());
        let mut drop = |address| tenures.record([(address, never)].into_iter());
        assert_eq!(drop(plain), []);
        assert_eq!(drop(other), [(mac, one, later)]);
        assert_eq!(drop(one)[0].2, never);
    }
}
