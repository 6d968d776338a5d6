#!/usr/bin/env bats
# The demo's upgrade, and a control which shows that its checks can fail.

load helpers/bats
load helpers/debian
load helpers/fixture

export PING_EVERY=5

setup() { disposable; }

use_debian_12() {
    lab up bookworm 3
    lab etcd 3
    released_claims example /holdfast | on n1 etcdctl txn >/dev/null
    quietly install_everywhere "$(packages example)"/*.deb
    mentions 'Version: 3.4' on n1 etcd --version
    settle
    make_etcd_start_slowly
}

@test "hitless upgrade, quorum kept: apt full-upgrade on all Debian 13 nodes at once" {
    use_cluster example
    mentions 'Version: 3.5' on n1 etcd --version
    make_etcd_start_slowly
    offer_everything_newer example
    eventually is_armed
    observe_full_upgrade
    hitless_upgrade
    single_holder
    quorum_kept
    seen '.member_outages == {n1: 1, n2: 1, n3: 1} and .writes_acknowledged > 0'
}

@test "hitless upgrade, quorum kept: apt full-upgrade on all Debian 12 nodes at once" {
    use_debian_12
    offer_everything_newer example
    observe_full_upgrade
    hitless_upgrade
    quorum_kept
    seen '.member_outages == {n1: 1, n2: 1, n3: 1} and .writes_acknowledged > 0'
}

# bats test_tags=long
@test "hitless upgrade, quorum kept: from Debian 12 to Debian 13 on all nodes at once" {
    use_debian_12
    release=$(next_release)
    for deb in "$(newer_packages example)"/*.deb; do repack "$deb" "$BATS_TEST_TMPDIR/${deb##*/}" +deb13; done
    lab offer "$release"/*.deb "$BATS_TEST_TMPDIR"/*.deb
    UPGRADED_PACKAGES+=(libc6 systemd dbus)
    observe_full_upgrade
    hitless_upgrade
    quorum_kept
    seen '.member_outages == {n1: 1, n2: 1, n3: 1} and .writes_acknowledged > 0'
    for node in n1 n2 n3; do
        mentions trixie on "$node" cat /etc/os-release
        eventually mentions '"etcdcluster":"3.5' on client curl --silent "192.0.2.1${node#n}:2379/version"
    done
    echo "# $(jq -c 'del(.addresses)' <<<"$SEEN")" >&3
}

@test "control: the same checks catch packaging that stops the unit and has no gate" {
    use_cluster example
    newer=$(newer_packages example)
    cp "$newer"/*.deb "$BATS_TEST_TMPDIR"
    cd "$BATS_TEST_TMPDIR"
    repack acme-overlay-vip_*.deb acme-overlay-vip_*.deb '' sh -ec '
        printf "#!/bin/sh\nsystemctl stop holdfast-vip\n" >DEBIAN/preinst
        printf "#!/bin/sh\nsystemctl daemon-reload\nsystemctl start holdfast-vip\n" >DEBIAN/postinst
        chmod 755 DEBIAN/preinst DEBIAN/postinst'
    for node in n1 n2 n3; do drop_in "$node" etcd 'ExecStartPre=sleep 2' ExecStop=; done
    lab offer ./*.deb "$(newer_debian etcd-server)"

    observe_full_upgrade

    run -1 hitless_upgrade
    contains "$output" 'broken: hitless upgrade'
    run -1 quorum_kept
    contains "$output" 'broken: quorum kept'
    seen '.removals > 0 and .pings_lost > 0 and .most_members_down > 1'
    differ "$EPOCH" "$(epoch)"
}

@test "hitless upgrade, quorum kept: needrestart restarts etcd and holdfast on all nodes at once" {
    use_cluster example
    make_etcd_start_slowly
    lab offer "$(newer_debian libc6)"
    pids=$(main_pids)
    watch_web --etcd n1,n2,n3 --write

    run -0 lab each env NEEDRESTART_SUSPEND= NEEDRESTART_MODE=a apt-get -qqy full-upgrade

    equal "$(grep -c 'systemctl restart .*etcd.service.*holdfast-vip.service' <<<"$output")" 3
    all_replaced "$pids" "$(main_pids)"
    settle
    web_never_left
    quorum_kept
}
