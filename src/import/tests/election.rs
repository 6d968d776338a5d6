//! These tests cover preemption and weights.

use super::*;

fn weighted(script: &str, weight: i32, more: &str) -> String {
    let instance = instance(&format!("track_script {{\ns\n}}\n{more}"));
    format!("vrrp_script s {{\nscript \"{script}\"\nweight {weight}\n}}\n{instance}")
}

fn weights(import: &Import) -> Vec<Option<u32>> {
    vip(import).checks.iter().map(|it| it.weight).collect()
}

#[test]
fn failback_follows_keepaliveds_parser() {
    for (lines, seconds) in [
        ("", Some(0)),
        ("nopreempt 1", None),
        ("nopreempt\npreempt", Some(0)),
        ("state MASTER\npriority 150\nnopreempt", Some(0)),
        ("priority 255\nnopreempt", Some(0)),
        ("state EQUAL\nnopreempt", None),
        ("preempt_delay 7", Some(7)),
        ("state MASTER\npreempt_delay 7", Some(0)),
    ] {
        let import = import(&instance(lines));
        assert_eq!(
            vip(&import).failback,
            seconds.map(Duration::from_secs),
            "{lines}"
        );
        assert_keeps_behaviour(&import);
    }
}

#[test]
fn only_a_higher_priority_preempts() {
    for (one, two, failback) in [
        ("priority 150", "nopreempt", true),
        ("priority 150\nnopreempt", "", false),
        ("", "", false),
    ] {
        let import = pair(&instance(one), &instance(two));
        assert_eq!(vip(&import).failback.is_some(), failback, "{one}");
        assert_keeps_behaviour(&import);
    }
}

#[test]
fn a_weight_is_a_soft_check_only_where_it_moves_the_vip() {
    let site = |script, weight, more: &str| {
        let file = |priority| weighted(script, weight, &format!("priority {priority}\n{more}"));
        pair(&file(110), &file(100))
    };
    for (weight, more, expected) in [
        (-11, "", vec![Some(11)]),
        (11, "", vec![Some(11)]),
        (0, "", vec![None]),
        (-10, "", vec![]),
        (-50, "nopreempt", vec![]),
    ] {
        let import = site("pidof nginx", weight, more);
        assert_eq!(weights(&import), expected, "{weight}");
        assert_keeps_behaviour(&import);
    }
    let unknown = site("/bin/x", -10, "");
    assert_eq!(weights(&unknown), [Some(10)]);
    assert_says(&unknown, Effect::Differs, "too far apart");
    let alone = import(&weighted("/bin/x", -10, ""));
    assert_says(&alone, Effect::Assumes, "less than 10 apart");
}

#[test]
fn a_sync_group_and_an_owner_ignore_a_weighted_script() {
    let grouped = |more| {
        weighted("/bin/x", -20, "") + &format!("vrrp_sync_group g {{\ngroup {{\na\n}}\n{more}\n}}")
    };
    for (text, expected) in [
        (grouped(""), vec![]),
        (grouped("sync_group_tracking_weight"), vec![Some(20)]),
        (grouped("track_script {\ns\n}"), vec![Some(20)]),
        (
            grouped("").replace("track_script {\ns", "track_interface {\neth1 weight 5"),
            vec![Some(5)],
        ),
        (weighted("/bin/x", -20, "state MASTER"), vec![]),
    ] {
        let import = import(&text);
        assert_eq!(weights(&import), expected, "{text}");
        assert_keeps_behaviour(&import);
    }
}

#[test]
fn dropping_packets_to_the_vip_is_a_difference() {
    let strict = instance("") + "global_defs {\nvrrp_strict\n}";
    for text in [strict, instance("no_accept")] {
        assert_says(&import(&text), Effect::Differs, "drops packets");
    }
}
