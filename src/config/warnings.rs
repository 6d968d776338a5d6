//! Finds what a valid config is likely to be regretted for.

use std::net::IpAddr;

use hyper::Uri;

use super::model::{Check, Cluster, Member, Probe};

impl Cluster {
    /// Returns whether a machine of this site runs an etcd member that the others cannot do without.
    /// An etcd that is known only by its endpoints may have more members than those.
    pub(crate) fn needs_every_member(&self) -> bool {
        let members = &self.etcd.members;
        members.len() < 3
            && self
                .nodes
                .iter()
                .any(|it| members.contains(&Member::from(it)))
    }

    /// Returns each warning, with its fix on a second line.
    pub(crate) fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::from_iter(self.too_few_members());
        for vip in &self.vips {
            let aimed = |check: &Check| {
                let address = vip
                    .addresses
                    .iter()
                    .find(|&&it| is_aimed_at(&check.probe, it))?;
                Some(format!(
                    "check {} of {} is aimed at the VIP's own address, {address}. It tests the \
                     holder and not this node, and fails everywhere once nobody holds the VIP\n  \
                     fix: aim it at 127.0.0.1, or at ::1",
                    check.name, vip.name
                ))
            };
            warnings.extend(vip.checks.iter().filter_map(aimed));
            for check in &vip.checks {
                if matches!(&check.probe, Probe::Unit(unit) if vip.units().any(|it| it == unit)) {
                    warnings.push(format!(
                        "check {} of {} needs a unit that runs on the holder only, so no standby can \
                         pass it\n  fix: remove the check; a unit in `run` that fails moves the VIP anyway",
                        check.name, vip.name
                    ));
                }
            }
        }
        warnings
    }

    fn too_few_members(&self) -> Option<String> {
        let has_standby = self.vips.iter().any(|it| it.candidates.len() > 1);
        let names = Vec::from_iter(self.etcd.members.iter().map(|it| it.name.as_str()));
        let warning = format!(
            "etcd cannot lose a member, so every VIP goes down while {} is off\n  \
             fix: bring etcd to three members, for which an [[etcd.witness]] will do; or, with \
             exactly two nodes, set `tiebreaker` under [cluster] to the gateway's address",
            names.join(" or ")
        );
        let is_at_risk = has_standby && self.needs_every_member();
        (is_at_risk && self.timing.tiebreaker().is_none()).then_some(warning)
    }
}

fn is_aimed_at(probe: &Probe, address: IpAddr) -> bool {
    let is_it = |url: &str| {
        let url = url.parse::<Uri>().ok().filter(|it| it.scheme().is_some());
        let host = url.as_ref().and_then(Uri::host);
        host.is_some_and(|it| it.trim_matches(['[', ']']).parse() == Ok(address))
    };
    match probe {
        Probe::Tcp(target) => target.ip() == address,
        Probe::Http { url, .. } => is_it(url),
        // A program that is given the address may only look for it, so only a URL counts.
        Probe::Command(words) => words.iter().any(|it| is_it(it)),
        Probe::Neighbour { address: it, .. } => *it == address,
        Probe::Unit(_) | Probe::Link(_) | Probe::EtcdKey { .. } => false,
    }
}
