#!/usr/bin/env bats
# With the port for datagrams closed, the holder fails, and comes back.

load helpers/bats
load helpers/fixture

# survives FAULT REPAIR: both are lab commands.
survives() {
    local successor
    use_unarmed_cluster example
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
    seen '.overlaps == 0'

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
    use_unarmed_cluster example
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
    seen '.overlaps == 0'
}

@test "a site whose port has never been open serves, says why it is not armed, and fails over by a challenge" {
    disposable
    lab down
    install_fixture example close_port
    settle
    find_roles
    for node in n1 n2 n3; do
        eventually web_holds "$node" "(.armed or .outlasts_etcd | not) and (.unarmed.takeover | contains(\"$BEAT_PORT\"))"
        contains "$(on "$node" holdfast status)" 'not armed' "$BEAT_PORT"
        run -1 on "$node" holdfast doctor --json
        holds "$output" "any(.findings[]; .kind == \"not-armed\" and (.problem | contains(\"$BEAT_PORT\"))
            and (.fix | contains(\"open that UDP port\")))"
    done
    watch_web
    web_never_left
    no_ping_lost

    export STANDBY=$PEER
    revision=$(etcd_revision)
    watch_web
    lab crash "$HOLDER"
    eventually a_peer_carries_web "$HOLDER"
    successor=$(holder)
    eventually client_sends_web_to "$successor"
    web_moved_to "$successor"
    holds "$(challengers "$revision" | wc -l)" '. > 0'

    open_port
    lab boot "$HOLDER"
    eventually is_armed
}

@test "single holder, self-repair: the first few faults of a soak" {
    lab down
    run -0 env SEED=6 FAULTS=5 LABS=1 "$CHECKOUT/bats/soak"
    contains "$output" '5 faults, and an armed holder back after each' ' 0 overlaps'
}
