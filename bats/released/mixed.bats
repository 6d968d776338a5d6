#!/usr/bin/env bats
# The released holdfast beside the one under test, each installed from the packages that it builds.
# `make released` builds the release and runs this.

load ../helpers/bats
load ../helpers/fixture
load ../helpers/released

export PING_EVERY=5

setup() {
    OLD=$(as_released packages released)
    NEW=$(newer_packages released)
}

# upgrade NODE
upgrade() {
    lab offer "$NEW"/*.deb
    quietly on "$1" apt-get -qqy full-upgrade
    runs "$1" "$NEW"
}

# downgrade NODE
downgrade() {
    lab offer "$OLD"/*.deb
    quietly on "$1" sh -ec 'apt-get -qqy --allow-downgrades install /srv/packages/*.deb'
    runs "$1" "$OLD"
}

# Leaves "web" on n1, which runs the program under test. n2 runs the release, and n3 is drained.
use_mixed_site() {
    start_released_site
    runs n1 "$NEW" || upgrade n1
    runs n2 "$OLD" || downgrade n2
    on n3 holdfast drain
    settle
}

# hitless COMMAND...: it costs no ping, address or epoch, and runs no hook.
hitless() {
    local hooks
    hooks=$(hooked n1)
    watch_web
    "$@"
    settle
    web_never_left
    seen '.pings_sent > 0 and .pings_lost == 0'
    prints "$hooks" hooked n1
}

@test "hitless upgrade: from the release, node by node, with the holder between the others" {
    run -1 cmp --quiet "$RELEASED" "$HOLDFAST"
    start_released_site
    for node in n2 n1 n3; do
        runs "$node" "$OLD"
        hitless upgrade "$node"
    done

    hooks=$(hooked n1)
    place web n2
    eventually prints "$hooks release" hooked n1
}

@test "hitless upgrade: the holder goes back to the release, and forward again" {
    use_mixed_site
    hitless downgrade n1
    hitless upgrade n1
}

@test "single holder: promote moves the VIP both ways, whichever version is asked" {
    use_mixed_site
    for asked in n1 n2; do
        for target in n2 n1; do
            eventually is_ready "$target" web
            watch_web
            on "$asked" holdfast promote web --to "$target"
            eventually carries "$target" "${WEB[@]}"
            web_moved_to "$target"
        done
    done
}

@test "single holder: drain moves the VIP both ways" {
    use_mixed_site
    for move in 'n1 n2' 'n2 n1'; do
        read -r from to <<<"$move"
        eventually is_ready "$to" web
        watch_web
        on "$from" holdfast drain
        eventually carries "$to" "${WEB[@]}"
        web_moved_to "$to"
        on "$from" holdfast undrain
    done
}

@test "single holder: each version takes over from the other when that crashes" {
    use_mixed_site
    for move in 'n1 n2' 'n2 n1'; do
        read -r from to <<<"$move"
        watch_web
        lab crash "$from"
        eventually carries "$to" "${WEB[@]}"
        finish_watching
        single_holder
        web_carried_by "$from" "$to"
        lab boot "$from"
        settle
        eventually is_ready "$from" web
    done
}

@test "quorum kept: the gates of both versions take turns" {
    use_mixed_site
    disposable
    make_etcd_start_slowly
    pids=$(for node in n1 n2; do main_pid "$node" etcd; done)
    watch_web --etcd n1,n2,n3 --write
    on n1 systemctl restart --no-block etcd
    on n2 systemctl restart --no-block etcd
    eventually has_restarted n1 etcd "${pids%$'\n'*}"
    eventually has_restarted n2 etcd "${pids#*$'\n'}"
    web_never_left
    quorum_kept
}

judge_by_packets() { export ASK_EVERY=5; }

# turn_takeover_on NODE...: upgrades them to packages that are built with it.
turn_takeover_on() {
    local node
    NEW=$(cached released-takeover build_with_takeover)
    for node in "$@"; do upgrade "$node"; done
}

build_with_takeover() {
    { cat "$(config_of released)" && printf '[cluster]\ntakeover = "0.75s"\n'; } >"$BATS_TEST_TMPDIR/site.toml"
    FIXTURES=$BATS_TEST_TMPDIR build_newer_packages site "$1"
}

@test "takeover beside a released peer: the heir follows, but no outage is outlasted, and status and doctor say why" {
    disposable
    judge_by_packets
    lab down
    start_released_site
    runs n2 "$OLD"
    hitless turn_takeover_on n3
    # The holder keeps its addresses, but the kernel may drop a packet while it adds the fence's qdisc.
    watch_web
    turn_takeover_on n1
    settle
    web_never_left
    lead_etcd n2
    eventually web_holds n1 '.armed and .heir == "n3" and (.outlasts_etcd | not) and (.unarmed.outage | contains("n2"))'
    reason=$(vip_field n1 web unarmed.outage)
    mentions "$reason" on n1 holdfast status
    mentions "$reason" on n3 holdfast doctor

    watch_web
    lab freeze n1
    eventually carries n3 "${WEB[@]}"
    lab thaw n1
    settle
    web_moved_to n3

    watch_web
    signal_etcd STOP
    eventually carries '' "${WEB[@]}"
    signal_etcd CONT
    settle
    finish_watching
    single_holder
}

@test "hitless upgrade: an armed holder turns takeover off and goes back to the release, which a peer can follow" {
    disposable
    judge_by_packets
    start_released_site
    turn_takeover_on n1 n2 n3
    arm
    hitless set_takeover n1
    hitless downgrade n1

    watch_web
    lab freeze n1
    eventually a_peer_carries_web n1
    lab thaw n1
    web_moved_to "$(holder)"
}
