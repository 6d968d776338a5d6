//! The doctor checks the units in `run`, and the checks that only those could pass.

use std::fs;
use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, Result};
use hyper::Uri;

use super::Finding;
use crate::config::model::{Check, Cluster, Probe, Vip};
use crate::sys::listeners;
use crate::sys::service::Unit;
use crate::vip::resource::units::flaw;

/// `vips` are those that this node may carry.
pub fn examine(cluster: &Cluster, vips: &[&Vip]) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    let in_run = Vec::from_iter(cluster.vips.iter().flat_map(Vip::units));
    if in_run.is_empty() {
        return Ok(findings);
    }
    let network = super::status::network()?;
    let is_own =
        |it: IpAddr| it.is_loopback() || network.addresses.iter().any(|own| own.address == it);
    for vip in vips {
        let mut stopped = Vec::new();
        for name in vip.units() {
            let unit = Unit::show(name)?;
            findings.extend(unstartable(&vip.name, name, unit.get("LoadState")));
            stopped.extend((unit.get("ActiveState") != "active").then_some(name.as_str()));
        }
        for check in vip.checks.iter().filter(|_| vip.candidates.len() > 1) {
            let own = target(&check.probe).filter(|it| is_own(it.ip()));
            let Some(port) = own.map(|it| it.port()) else {
                continue;
            };
            let listener = match listeners::on(port).context("cannot list the sockets")? {
                None => Listener::Nobody(&stopped),
                Some(processes) => {
                    let groups = processes
                        .iter()
                        .flat_map(|it| fs::read_to_string(format!("/proc/{it}/cgroup")));
                    let groups = String::from_iter(groups);
                    let has_it = |unit: &&&String| groups.split(['/', '\n']).any(|it| it == **unit);
                    in_run
                        .iter()
                        .find(has_it)
                        .map_or(Listener::Other, |it| Listener::InRun(it))
                }
            };
            findings.extend(judge(&vip.name, check, port, listener));
        }
    }
    Ok(findings)
}

enum Listener<'a> {
    InRun(&'a str),
    Other,
    /// These units of the VIP are not running here.
    Nobody(&'a [&'a str]),
}

fn unstartable(vip: &str, unit: &str, load_state: &str) -> Option<Finding> {
    let flaw = flaw(load_state)?;
    let fix = match load_state {
        "not-found" => {
            return Some(Finding::new(
                "no-such-unit",
                format!("{vip} runs {unit} on its holder, and this node has no such unit"),
                "install the package that has it, or correct `run`",
            ));
        }
        "masked" => {
            format!("run `systemctl unmask {unit}`; holdfast keeps it from starting on a standby")
        }
        _ => format!("`systemctl status {unit}` says why"),
    };
    let problem = format!("{vip} runs {unit} on its holder, and here it {flaw}");
    Some(Finding::new("unit", problem, fix))
}

fn judge(vip: &str, check: &Check, port: u16, listener: Listener) -> Option<Finding> {
    const FIX: &str = "remove the check; a unit in `run` that fails moves the VIP anyway";
    let subject = format!("check {} of {vip} tests port {port}", check.name);
    let (problem, fix) = match listener {
        Listener::Other | Listener::Nobody([]) => return None,
        Listener::InRun(unit) => (
            format!(
                "{subject}, which is that of {unit}; that runs on the holder only, so no standby can pass the check"
            ),
            FIX.to_owned(),
        ),
        Listener::Nobody(units) => {
            let units = units.join(" or ");
            (
                format!(
                    "{subject}, on which nothing listens here; if it is that of {units}, which runs on the holder only, no standby can pass the check"
                ),
                format!("if so, {FIX}; otherwise start what should listen there"),
            )
        }
    };
    Some(Finding::new("check-needs-holder", problem, fix))
}

fn target(probe: &Probe) -> Option<SocketAddr> {
    let url: Uri = match probe {
        Probe::Tcp(target) => return Some(*target),
        Probe::Http { url, .. } => url.parse().ok()?,
        _ => return None,
    };
    let host = match url.host()?.trim_matches(['[', ']']) {
        "localhost" => [127, 0, 0, 1].into(),
        host => host.parse().ok()?,
    };
    let usual = if url.scheme_str() == Some("https") {
        443
    } else {
        80
    };
    Some(SocketAddr::new(host, url.port_u16().unwrap_or(usual)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_names_its_port_or_has_that_of_its_scheme() {
        let of = |url: &str| {
            let (url, status) = (url.to_owned(), None);
            target(&Probe::Http { url, status }).map(|it| it.to_string())
        };
        assert_eq!(of("http://localhost/a").unwrap(), "127.0.0.1:80");
        assert_eq!(of("https://[::1]/").unwrap(), "[::1]:443");
        assert_eq!(of("https://192.0.2.11:8443/").unwrap(), "192.0.2.11:8443");
        assert_eq!(of("http://example.org/"), None);
    }
}
