#!/usr/bin/env bats
# The one place that can refuse an upgrade of etcd-server.

load helpers/bats

setup() {
    disposable
    use_cluster example
    lab offer "$(newer_debian etcd-server)"
    OLD=$(version_of n1 etcd-server)
}

dpkg_state() { on "$1" sh -c 'cat /var/lib/dpkg/status /var/log/dpkg.log /usr/bin/etcd | sha256sum'; }

@test "quorum kept: simultaneous upgrades of etcd-server queue, and all succeed" {
    make_etcd_start_slowly
    watch_web --etcd n1,n2,n3 --write
    on n1 systemctl stop etcd # a restart in progress

    in_background lab each apt-get -qqy full-upgrade
    eventually mentions 'n2: holdfast: waiting' job_output
    eventually mentions 'n3: holdfast: waiting' job_output
    prints "$OLD" version_of n2 etcd-server
    on n1 systemctl start etcd
    wait "$JOB"

    for node in n1 n2 n3; do differ "$OLD" "$(version_of "$node" etcd-server)"; done
    settle
    web_never_left
    quorum_kept
    seen '.member_outages | .n2 == 1 and .n3 == 1'
}

@test "quorum kept: with a voter away apt is refused before dpkg runs, and the override is named and works" {
    lose_etcd n3
    before=$(dpkg_state n1)
    etcd=$(main_pid n1 etcd)

    run -100 on n1 apt-get -qqy full-upgrade
    contains "$output" n3 HOLDFAST_FORCE=1
    prints "$before" dpkg_state n1
    prints "$etcd" main_pid n1 etcd

    # Past the hook, the gate still holds the restart back.
    in_background on n1 env HOLDFAST_FORCE=1 apt-get -qqy full-upgrade
    eventually mentions n3 gate_said n1 --grep 'waiting for'
    differ "$OLD" "$(version_of n1 etcd-server)"
    on n3 systemctl start etcd
    wait "$JOB"
    has_restarted n1 etcd "$etcd"
}

@test "the hook lets a member that is down be repaired, and ignores other packages" {
    lose_etcd n3
    on n3 apt-get -qqy full-upgrade
    differ "$OLD" "$(version_of n3 etcd-server)"

    on n3 systemctl start etcd
    lose_etcd n3
    lab offer "$(newer_debian haproxy)"
    before=$(version_of n1 haproxy)
    on n1 apt-get -qqy full-upgrade
    differ "$before" "$(version_of n1 haproxy)"
}

@test "a step of etcd's version that etcd does not support is refused, also where the member is down" {
    lose_etcd n3
    before=$(dpkg_state n3)
    for step in '3.6.4-1 3.5.26' '3.7.0-1 every member to 3.6' '3.4.23-4 cannot open the data'; do
        repack "$(newer_debian etcd-server)" "$BATS_TEST_TMPDIR/etcd.deb" '' \
            sed -i "s/^Version:.*/Version: ${step%% *}/" DEBIAN/control
        lab offer "$BATS_TEST_TMPDIR/etcd.deb"
        run -100 on n3 apt-get -qqy --allow-downgrades install "etcd-server=${step%% *}"
        contains "$output" 'etcd supports no step' "${step#* }"
    done
    prints "$before" dpkg_state n3
}

@test "the hook's conffile does nothing once its package is removed" {
    on n1 apt-get -qqy remove holdfast
    mentions holdfast on n1 apt-config dump DPkg::Pre-Install-Pkgs
    run -0 on n1 apt-get -qqy full-upgrade
    lacks "$output" holdfast
    differ "$OLD" "$(version_of n1 etcd-server)"
}
