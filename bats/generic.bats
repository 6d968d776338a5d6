#!/usr/bin/env bats
# The generic packages, used as docs/releasing.md says. The tests share one lab, in order.

load helpers/bats
load helpers/fixture

CONFIG=/etc/holdfast/holdfast.toml

build_generic() { "$HOLDFAST" build --generic --out "$1"; }

# The packages come first, as they would in an appliance's image.
setup() {
    [[ ! -d $LAB ]] || return 0
    debs=$(cached generic build_generic)
    lab up "${SUITE:-trixie}" 3
    quietly install_everywhere "$debs"/*.deb
    lab etcd 3
}

apply() { put "$1" $CONFIG && on "$1" systemctl reload-or-restart holdfast-vip; }

configure() {
    if on n1 test -e $CONFIG; then return; fi
    released_claims example /holdfast | on n1 etcdctl txn >/dev/null
    for node in n1 n2 n3; do apply "$node" <"$CHECKOUT/holdfast.toml"; done
    settle
}

@test "quorum kept: with no config, the gate guards the cluster that it finds" {
    prints inactive property n1 holdfast-vip ActiveState
    eventually on n1 holdfast upgrade-check
    make_etcd_start_slowly
    lab watch --etcd n1,n2,n3 --write
    lab each systemctl restart etcd
    finish_watching
    quorum_kept
    for node in n1 n2 n3; do mentions 'etcd may stop' gate_said "$node"; done
}

@test "hitless upgrade: a reload applies a written config, and keeps the old one if the new is invalid" {
    configure
    eventually is_armed
    on n1 holdfast doctor --ignore open-etcd
    mentions "$CONFIG is valid" on n1 holdfast validate
    PING_EVERY=10 watch_web

    daemon=$(main_pid "$HOLDER" holdfast-vip)
    run ! apply "$HOLDER" <<<'[package'
    mentions "$CONFIG:1:" messages "$HOLDER" holdfast-vip
    prints "$daemon" main_pid "$HOLDER" holdfast-vip

    since=$(now)
    for node in n1 n2 n3; do
        printf '[metrics]\nlisten = "0.0.0.0:9587"\n' | cat "$CHECKOUT/holdfast.toml" - | put "$node" $CONFIG
    done
    lab each systemctl reload holdfast-vip
    has_restarted "$HOLDER" holdfast-vip "$daemon"
    eventually prints 1 metric "$HOLDER" etcd_spare_voters
    omits Failed messages "$HOLDER" holdfast-vip --since "$since"
    web_never_left
    no_ping_lost
}

@test "resign first, and a purge leaves the config" {
    disposable
    configure
    start_services
    HOLDER=$(holder)
    PEER=$(peer_of "$HOLDER")
    since=$(now)
    lab poweroff "$HOLDER"
    resign_first "$HOLDER" "$since"
    on "$PEER" apt-get -qqy purge holdfast-overlay-{vip,etcd}
    on "$PEER" test -s $CONFIG
}
