//! These tests cover the settings of vip-manager.

use super::*;

#[test]
fn vip_manager_yaml_becomes_a_check_of_the_leader_key() {
    let import = fixture("vip-manager.yml");
    let cluster = cluster(&import);
    assert_eq!(
        cluster.etcd.endpoints,
        ["https://192.0.2.21:2379", "https://192.0.2.22:2379"]
    );
    assert_eq!(cluster.etcd.login.unwrap().user, "patroni");
    assert_eq!(
        cluster.etcd.tls.unwrap().identity.unwrap().1,
        Path::new("/etc/etcd/client.key")
    );
    let values = [("change-me-1".to_owned(), "pg-one".to_owned())].into();
    assert_eq!(
        cluster.vips[0].checks[0].probe,
        Probe::EtcdKey {
            key: "/service/main/leader".into(),
            values
        }
    );
    assert_eq!(lines(&import, ".yml", Treatment::NotCarried), [11, 15, 16]);
    assert_eq!(
        lines(&import, ".yml", Treatment::Changed),
        [4, 5, 7, 10, 14]
    );
}

#[test]
fn every_spelling_of_vip_managers_settings_gives_the_same_config() {
    let expected = cluster(&fixture("vip-manager.default"));
    assert_eq!(texts(&expected.vips[0].addresses), ["192.0.2.60"]);
    let endpoints = "http://192.0.2.11:2379,http://192.0.2.12:2379";
    let old = format!(
        "ip: 192.0.2.60\niface: eth0\nkey: /service/main/leader\nnodename: n1\nendpoints: [{}]",
        endpoints.replace(',', ", ")
    );
    assert_eq!(cluster(&import(&old)), expected);
    let settings = sample("vip-manager.default");
    for text in [settings.replace("export ", "").replace('=', ": "), settings] {
        let import = import_with(&[("vip-manager.yml", &text)], &Options::default());
        assert_eq!(cluster(&import.unwrap()), expected);
    }
    let variables = [
        ("VIP_IP", "192.0.2.60"),
        ("VIP_INTERFACE", "eth0"),
        ("VIP_TRIGGER_KEY", "/service/main/leader"),
        ("VIP_TRIGGER_VALUE", "n1"),
        ("VIP_DCS_ENDPOINTS", endpoints),
        ("HOME", "/"),
    ];
    let variables = variables
        .into_iter()
        .map(|(name, value)| (name.to_owned(), value.to_owned()));
    assert_eq!(
        cluster(&from_environment(variables, &Options::default()).unwrap()),
        expected
    );
}

#[test]
fn vip_managers_address_is_found_in_any_style_of_yaml() {
    for text in [
        "ip: 192.0.2.60 # a",
        "  \"ip\": '192.0.2.60'",
        "{ a: b, ip: 192.0.2.60 }",
    ] {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, text).unwrap();
        assert_eq!(vip_manager_address(file.path()).unwrap(), "192.0.2.60");
    }
}

#[test]
fn a_password_with_a_comma_does_not_become_a_port() {
    let import =
        import("ip: 192.0.2.60\ndcs-endpoints: http://n1:2379,http://admin:4711,x@n2:2379");
    assert_eq!(cluster(&import).etcd.endpoints, ["http://n1:2379"]);
}

#[test]
fn patroni_and_consul_become_a_check_of_the_rest_api() {
    for (kind, endpoint, key, url) in [
        (
            "patroni",
            "http://localhost:8009/",
            "/primary",
            "http://localhost:8009/primary",
        ),
        (
            "patroni",
            "http://192.0.2.11:8010/",
            "leader",
            "http://127.0.0.1:8010/leader",
        ),
        (
            "patroni",
            "[https://db1:8443, https://db2:8443]",
            "",
            "https://127.0.0.1:8443/leader",
        ),
        (
            "consul",
            "http://127.0.0.1:8500",
            "",
            "http://127.0.0.1:8008/leader",
        ),
    ] {
        let text = format!(
            "ip: 192.0.2.60\ndcs-type: {kind}\ndcs-endpoints: {endpoint}\ntrigger-key: {key}"
        );
        assert_eq!(vip(&import(&text)).checks[0].probe.to_string(), url);
    }
}

#[test]
fn patronis_api_gets_the_tls_files() {
    let text = "ip: 192.0.2.60\ninterface: eth0\ndcs-type: patroni\ndcs-endpoints: https://localhost:8008\n\
                etcd-ca-file: /etc/ca\netcd-cert-file: /etc/crt\netcd-key-file: /etc/key";
    let import = import(text);
    assert_keeps_behaviour(&import);
    assert!(
        import
            .toml
            .unwrap()
            .contains("ca = \"/etc/ca\"\ncert = \"/etc/crt\"\nkey = \"/etc/key\"")
    );
}

#[test]
fn the_netmask_becomes_the_prefix_length() {
    for (mask, address) in [
        ("22", "172.16.0.60/22"),
        ("32", "172.16.0.60"),
        ("-1", "172.16.0.60/16"),
    ] {
        let import = import(&format!("ip: 172.16.0.60\nnetmask: {mask}"));
        assert_eq!(texts(&vip(&import).parts[0].addresses), [address]);
    }
}

#[test]
fn each_nodes_file_gives_its_interface_and_its_name_in_patroni() {
    let file = |interface, value| {
        format!(
            "ip: 192.0.2.60\ndcs-type: etcd3\ninterface: {interface}\ntrigger-key: /pg/leader\ntrigger-value: {value}"
        )
    };
    let import = pair(&file("eth0", "pg-a"), &file("ens3", "pg-b"));
    assert_keeps_behaviour(&import);
    let vip = vip(&import);
    assert_eq!(vip.candidates, ["n1", "n2"]);
    assert_eq!(vip.parts[0].interface.on("n2"), "ens3");
    let values = [("n1", "pg-a"), ("n2", "pg-b")].map(|(a, b)| (a.to_owned(), b.to_owned()));
    let key = "/pg/leader".into();
    assert_eq!(
        vip.checks[0].probe,
        Probe::EtcdKey {
            key,
            values: values.into()
        }
    );

    let other = pair(
        &file("eth0", "n1"),
        &file("eth0", "n2").replace("/pg/", "/other/"),
    );
    assert_says(
        &other,
        Effect::Differs,
        "trigger-key: the first file has another value",
    );
}
