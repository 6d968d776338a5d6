#!/usr/bin/env bats
# 0.2.0 beside the program under test, each installed from the packages that it builds of one config.
# That config has no `takeover`, so only the newer program sends or answers beats.

load ../helpers/bats
load ../helpers/fixture
load ../helpers/released

export PING_EVERY=5 ASK_EVERY=5

setup() {
    OLD=$(as_released packages released)
    NEW=$(newer_packages released)
}

# upgrade NODE
upgrade() {
    runs "$1" "$OLD"
    lab offer "$NEW"/*.deb
    quietly on "$1" apt-get -qqy full-upgrade
    runs "$1" "$NEW"
}

# Leaves "web" on n1, which runs the program under test. n2 runs the release, and n3 is drained.
use_mixed_site() {
    start_released_site
    runs n1 "$NEW" || upgrade n1
    runs n2 "$OLD"
    on n3 holdfast drain
    settle
}

# upgrade_hitlessly NODE: it costs no address or epoch, and runs no hook. Nor does it cost a ping, except
# that the holder's kernel may drop its packets for a moment as it adds the fence's qdisc.
upgrade_hitlessly() {
    local hooks
    hooks=$(hooked n1)
    watch_web
    upgrade "$1"
    settle
    await_renewals 2
    finish_watching
    if [[ $1 == "$HOLDER" ]]; then
        stayed_on "$HOLDER" "${WEB[@]}"
        prints "$EPOCH" epoch
        seen 'all(.addresses[]; .pings_sent > 0 and .pings_lost < 20 and (.unanswered | length <= 1 and all(.[1] - .[0] < 0.1)))'
    else
        hitless_upgrade
        no_ping_lost
    fi
    single_holder
    prints "$hooks" hooked n1
}

@test "hitless upgrade: node by node to the default takeover, with the holder between the others" {
    disposable
    run -1 cmp --quiet "$RELEASED" "$HOLDFAST"
    start_released_site
    for node in n2 n1 n3; do upgrade_hitlessly "$node"; done
    eventually is_armed

    hooks=$(hooked n1)
    place web n2
    eventually prints "$hooks release" hooked n1
}

@test "hitless upgrade: the same with the port closed, after which the site fails over as it did, and says why" {
    disposable
    start_released_site
    close_port
    for node in n2 n1 n3; do upgrade_hitlessly "$node"; done
    eventually web_holds n1 "(.armed or .outlasts_etcd | not) and (.unarmed.takeover | contains(\"$BEAT_PORT\"))"
    mentions "$BEAT_PORT" on n2 holdfast doctor

    watch_web
    lab crash n1
    eventually a_peer_carries_web n1
    web_moved_to "$(holder)"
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

@test "beside a released peer the heir follows, but no outage is outlasted, and status and doctor say why" {
    disposable
    lab down
    start_released_site
    for node in n3 n1; do upgrade_hitlessly "$node"; done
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
