#!/usr/bin/env bats
# The holder fails, and comes back.

load helpers/bats

setup() { use_cluster plain; }

# survives FAULT REPAIR: both are lab commands.
survives() {
    local successor
    watch_web
    lab "$1" "$HOLDER"
    eventually a_peer_carries_web "$HOLDER"
    successor=$(holder)

    lab "$2" "$HOLDER"
    settle
    eventually is_ready "$HOLDER" web
    await_renewals 2
    prints "$successor" vip_field "$HOLDER" web holder
    web_moved_to "$successor"

    place web "$HOLDER"
    carries "$HOLDER" "${WEB[@]}"
}

@test "single holder, self-repair: a frozen holder's kernel drops the address before a peer takes it" {
    survives freeze thaw
}

@test "single holder, self-repair: a peer takes over from a crashed holder, which rejoins" {
    survives crash boot
}

@test "single holder, self-repair: a holder that is cut off drops the address before a peer takes it" {
    survives cut heal
}

@test "self-repair: without etcd nobody carries the VIP, each node says so once, and it returns with etcd" {
    since=$(now)
    watch_web
    signal_etcd STOP
    eventually carries '' "${WEB[@]}"

    run -1 on "$HOLDER" holdfast status --json
    holds "$output" '.etcd.reachable == false and .etcd.problem != null'
    holds "$output" '.vips[0] | .state == "unknown" and .carried_here == false and (.reason | contains("etcd"))'
    for node in n1 n2 n3; do
        said=$(messages "$node" holdfast-vip --since "$since")
        contains "$said" etcd
        equal "$(sort <<<"$said" | uniq --repeated)" ''
    done

    signal_etcd CONT
    settle
    finish_watching
    single_holder
}

@test "single holder, self-repair: the first few faults of a soak" {
    lab down
    run -0 env SEED=6 FAULTS=5 LABS=1 "$CHECKOUT/bats/soak"
    contains "$output" '5 faults, and an armed holder back after each' ' 0 overlaps'
}
