//! Seeded random histories, each checked for single holder, self-repair and a quiet steady state.

use std::ops::Range;
use std::sync::Arc;

use super::world::{World, ms};
use super::{WEB, address, cluster, web_with};
use crate::config::Cluster;
use crate::election::{Memory, Role, owners};

/// What a roll-out may mix: other names, orders, groups, preferences and timings.
fn configs() -> Vec<Arc<Cluster>> {
    let vip = |name, list: &[u8]| {
        let addresses: Vec<_> = list
            .iter()
            .map(|&last| format!("'{}'", address(last)))
            .collect();
        format!(
            "{{ name = '{name}', addresses = [{}], interface = 'eth0' }}",
            addresses.join(", ")
        )
    };
    [
        WEB.to_owned(),
        web_with("candidates = ['n3', 'n2'], failback = true, failback_after = 3"),
        format!("cluster.timing = 'wan'\n{WEB}"),
        format!(
            "cluster.timing = {{ renew_every = 0.25, release_after = 3, lease_ttl = 3 }}\n{WEB}"
        ),
        format!("vip = [{}]", vip("www", &[52, 51, 50])),
        format!("vip = [{}, {}]", vip("a", &[50]), vip("b", &[51, 52])),
    ]
    .map(|text| cluster(&text))
    .to_vec()
}

fn strike(world: &mut World, configs: &[Arc<Cluster>]) {
    let index = world.rng.usize(..world.nodes.len());
    let until = world.now + ms(world.rng.u64(..25_000));
    let at = address(world.rng.u8(50..=52));
    let config = &configs[world.rng.usize(..configs.len())];
    let kind = world.rng.usize(..13);
    let names = [
        "kill",
        "restart",
        "stop",
        "halt",
        "reboot",
        "freeze",
        "cut",
        "outage",
        "revoke",
        "new leader",
        "drain",
        "promote",
        "deletion",
    ];
    world.note(format!("FAULT {} on n{}", names[kind], index + 1));
    match names[kind] {
        "kill" => world.start(index, Role::Serve),
        "restart" => world.restart(index, config),
        "stop" => world.start(index, Role::Leave),
        "halt" => world.nodes[index].process = None,
        "reboot" => {
            world.nodes[index].kernel.clear();
            world.nodes[index].memory = Memory::default();
            world.start(index, Role::Serve);
        }
        "freeze" => world.nodes[index].frozen_until = until,
        "cut" => world.nodes[index].cut_until = until,
        "outage" => world
            .nodes
            .iter_mut()
            .for_each(|node| node.cut_until = until),
        "revoke" => world.etcd.revoke(|_, _| true),
        "new leader" => world.etcd.change_leader(world.now),
        "drain" => world.nodes[index].wishes.drained ^= true,
        "promote" => world.promote(at, index),
        _ => {
            world.nodes[index].kernel.remove(&at);
            world.list_addresses(index);
        }
    }
}

fn history(seed: u64, configs: &[Arc<Cluster>], lateness_ms: u64) {
    let mut world = World::new(seed, &configs[0]);
    world.lateness_ms = lateness_ms;
    world.run(ms(18_000));
    world.malice = [0.0, 0.01, 0.1][world.rng.usize(..3)];
    for _ in 0..20 {
        strike(&mut world, configs);
        let longest = [20, 2_000, 15_000][world.rng.usize(..3)];
        let pause = world.rng.u64(..longest);
        world.run(ms(pause));
    }

    world.note("the faults end".into());
    world.malice = 0.0;
    let config = &configs[world.rng.usize(..configs.len())];
    for index in 0..world.nodes.len() {
        world.nodes[index].wishes.drained = false;
        world.nodes[index].cut_until = world.now;
        world.restart(index, config);
    }
    world.run(ms(50_000));
    let owners = owners(config);
    for address in (50..=52).map(address) {
        let expected = owners
            .get(&address)
            .map_or(Vec::new(), |vip| world.carriers(vip.addresses[0]));
        let whole = world.carriers(address) == expected
            && expected.len() == usize::from(owners.contains_key(&address));
        world.require(whole, "self-repair");
    }
    let before = (world.etcd.store.revision, world.removals);
    world.run(ms(8_000));
    world.require(
        (world.etcd.store.revision, world.removals) == before,
        "a steady state that writes nothing",
    );
}

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("HOLDFAST_SEEDS") else {
        return 0..100;
    };
    let (from, to) = text.split_once("..").expect("HOLDFAST_SEEDS is from..to");
    from.parse().unwrap()..to.parse().unwrap()
}

#[test]
fn random_faults_break_no_promise() {
    let configs = configs();
    seeds().for_each(|seed| history(seed, &configs, 1_210));
}

#[test]
#[should_panic(expected = "broken: single holder")]
fn a_kernel_later_than_the_margin_is_caught() {
    let configs = configs();
    (0..100).for_each(|seed| history(seed, &configs, 5_000));
}
