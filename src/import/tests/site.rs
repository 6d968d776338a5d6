//! These tests cover which nodes a site has, and which of them each file is.

use super::*;

fn unicast(own: u8, peer: u8, more: &str) -> String {
    instance(&format!(
        "unicast_src_ip 192.0.2.{own}/24\nunicast_peer {{\n192.0.2.{peer}/24\n}}\n{more}"
    ))
}

/// Returns the addresses of the candidates of each VIP.
fn preference(import: &Import) -> Vec<String> {
    let cluster = cluster(import);
    let address = |name: &String| cluster.node(name).unwrap().address;
    let of = |vip: &Vip| texts(vip.candidates.iter().map(address)).join(" ");
    cluster.vips.iter().map(of).collect()
}

#[test]
fn a_standbys_file_alone_prefers_the_other_node_and_says_so() {
    let standby = import(&unicast(12, 11, "state BACKUP\npriority 90"));
    assert_eq!(preference(&standby), ["192.0.2.11 192.0.2.12"]);
    assert!(standby.identities[0].ends_with("change-me-2 (192.0.2.12), a standby"));
    assert_says(&standby, Effect::Assumes, "third member");
    let master = import(&unicast(12, 11, "state MASTER\npriority 90"));
    assert_eq!(preference(&master), ["192.0.2.12 192.0.2.11"]);
}

#[test]
fn opposite_priorities_prefer_different_nodes() {
    let file = |own, peer, [first, second]: [u8; 2]| {
        let other = instance(&format!("priority {second}"))
            .replace(" a ", " b ")
            .replace("id 7", "id 8")
            .replace(".50", ".51");
        unicast(own, peer, &format!("priority {first}")) + &other
    };
    let (one, two) = (file(11, 12, [150, 100]), file(12, 11, [100, 150]));
    for import in [
        import(&one),
        import(&two),
        pair(&one, &two),
        pair(&two, &one),
    ] {
        assert_eq!(
            preference(&import),
            ["192.0.2.11 192.0.2.12", "192.0.2.12 192.0.2.11"]
        );
    }
}

#[test]
fn a_file_is_matched_to_its_node_by_the_best_evidence() {
    let ens3 = |text: String| text.replace("eth0", "ens3");
    let named = |name| format!("global_defs {{\nrouter_id {name}\n}}\n{}", instance(""));
    let peer = |host| instance(&format!("unicast_peer {{\n192.0.2.{host}\n}}"));
    let nodes = "n1=192.0.2.11 n2=192.0.2.12";
    for (names, two, one) in [
        (["a", "b"], unicast(12, 11, ""), unicast(11, 12, "")),
        (["a", "b"], peer(11), peer(12)),
        (["a", "b"], named("N2"), named("n1")),
        (
            ["n2/keepalived.conf", "n1.conf"],
            instance(""),
            instance(""),
        ),
    ] {
        let import = site(&[(names[0], &ens3(two)), (names[1], &one)], nodes).unwrap();
        let interface = vip(&import).parts.remove(0).interface;
        assert_eq!([interface.on("n1"), interface.on("n2")], ["eth0", "ens3"]);
        assert!(!said(&import, Effect::Assumes).contains("order of the files"));
    }
    let unknown = site(&[("a", &instance("")), ("b", &instance(""))], nodes).unwrap();
    assert_says(&unknown, Effect::Assumes, "order of the files");
}

#[test]
fn files_alone_give_the_nodes_in_order_of_priority() {
    let (low, high) = (unicast(12, 11, "priority 90"), unicast(11, 12, ""));
    let import = site(&[("a", &low), ("b", &high)], "").unwrap();
    assert_eq!(
        texts(cluster(&import).nodes.iter().map(|it| it.address)),
        ["192.0.2.11", "192.0.2.12"]
    );
    assert_keeps_behaviour(&import);
}

#[test]
fn one_file_with_conditions_is_read_for_each_node() {
    let text = instance("@n2 priority 150\n@^n2 priority 100\n@n3 interface ens3");
    let import = site(&[("input", &text)], NODES).unwrap();
    let vip = vip(&import);
    assert_eq!(vip.candidates, ["n2", "n1", "n3"]);
    assert_eq!(
        ["n1", "n3"].map(|it| vip.parts[0].interface.on(it)),
        ["eth0", "ens3"]
    );
}

#[test]
fn an_address_that_one_file_lacks_is_a_difference() {
    let import = pair(&instance(""), &instance("").replace(".50", ".51"));
    assert_eq!(texts(vip(&import).addresses), ["192.0.2.50", "192.0.2.51"]);
    assert_says(&import, Effect::Differs, "lacks this address");
}

#[test]
fn files_that_cannot_be_one_sites_are_refused() {
    let own = unicast(11, 12, "");
    for (first, second, nodes, message) in [
        (&*own, &*own, "", "the same address"),
        (&own, &instance(""), "n1=192.0.2.11", "--node names 1"),
        (
            &own,
            "ip: 192.0.2.60",
            "",
            "not configs of the same program",
        ),
        ("ip: 192.0.2.61", "ip: 192.0.2.60", "", "differ in `ip`"),
    ] {
        let error = site(&[("a", first), ("b", second)], nodes)
            .err()
            .unwrap()
            .to_string();
        assert!(error.contains(message) && error.contains("fix:"), "{error}");
    }
}
