#!/usr/bin/env bats
# Planned moves among four nodes and three VIPs.

load helpers/bats

PROXY=192.0.2.51
DB=2001:db8::52

setup() {
    use_cluster site
    eventually carries n4 "$DB"
}

@test "promote hands over one VIP, from any node, and returns when the target carries it" {
    proxy=$(lab carriers "$PROXY")
    watch_web "$PROXY" "$DB"
    on n4 holdfast promote web --to "$PEER"
    carries "$PEER" "${WEB[@]}"
    web_moved_to "$PEER"
    stayed_on "$proxy" "$PROXY"
    stayed_on n4 "$DB"
}

@test "promote defaults to this node, and changes nothing where the VIP already is" {
    on "$PEER" holdfast promote web
    carries "$PEER" "${WEB[@]}"
    watch_web
    on "$PEER" holdfast promote web
    web_never_left
}

@test "a takeover is announced to a client that has the old holder's MAC" {
    lab watch # ends any pings, whose failure would make the client ask
    for address in "${WEB[@]}"; do
        on client ip neighbour replace "$address" dev lan lladdr "$(mac_of "$HOLDER")" nud stale
    done
    place web "$PEER"
    for address in "${WEB[@]}"; do eventually prints "$(mac_of "$PEER")" neighbour_mac "$address"; done
}

@test "promote refuses an unknown, unlisted, drained or silent target, and leaves the VIP" {
    watch_web
    run -2 on "$HOLDER" holdfast promote wbe
    contains "$output" wbe web
    run -2 on "$HOLDER" holdfast promote web --to n9
    contains "$output" n9
    run -1 on "$HOLDER" holdfast promote web --to n4
    contains "$output" n4 candidate

    on "$PEER" holdfast drain
    run -1 on "$HOLDER" holdfast promote web --to "$PEER"
    contains "$output" "$PEER" drained
    on "$PEER" holdfast undrain

    on "$PEER" systemctl stop holdfast-vip
    run -1 on "$HOLDER" holdfast promote web --to "$PEER"
    contains "$output" "$PEER"
    on "$PEER" systemctl start holdfast-vip
    web_never_left
}

@test "promote leaves the VIP where it was when the target has just frozen" {
    watch_web
    on "$PEER" systemctl kill --signal STOP holdfast-vip
    run -1 on "$HOLDER" holdfast promote web --to "$PEER"
    contains "$output" "$PEER"
    on "$PEER" systemctl kill --signal CONT holdfast-vip
    settle
    web_never_left
}

@test "drain moves every VIP away, and lasts across a restart and a reboot" {
    node=$HOLDER
    place proxy "$node"
    watch_web "$PROXY"
    on "$node" holdfast drain
    carries_none "$node" "$WEB4" "$PROXY"

    on "$node" systemctl restart holdfast-vip
    run -1 on "$PEER" holdfast promote web --to "$node"
    contains "$output" drained
    lab reboot "$node"
    settle
    status_holds "$node" '.drained and (.vips[0].reason | contains("drained"))'
    run -1 on "$PEER" holdfast promote web --to "$node"
    contains "$output" drained

    on "$node" holdfast undrain
    eventually is_ready "$node" web
    await_renewals 2
    web_moved_to "$(holder)" # and not back: failback is off
}

@test "drain refuses to leave a VIP with nobody, unless it is forced" {
    on "$PEER" holdfast drain
    on "$THIRD" holdfast drain
    watch_web
    run -1 on "$HOLDER" holdfast drain
    contains "$output" web
    status_holds "$HOLDER" '.drained | not'
    web_never_left

    on "$HOLDER" holdfast drain --force
    carries '' "${WEB[@]}"
    on "$THIRD" holdfast undrain
    eventually carries "$THIRD" "${WEB[@]}"
    lab each holdfast undrain
}

@test "a VIP goes to the next preferred candidate, and fails back after the set time" {
    watch_addresses "$DB"
    on n4 holdfast drain
    eventually carries n3 "$DB"

    undrained=${EPOCHREALTIME/./}
    on n4 holdfast undrain
    eventually carries n4 "$DB"
    ((${EPOCHREALTIME/./} - undrained >= 3000000))

    finish_watching
    single_holder
    carried_by "$DB" n4 n3 n4
}

@test "a candidate that runs no etcd carries a VIP through a restart of each member" {
    prints inactive property n4 etcd ActiveState
    epoch=$(vip_field n4 db epoch)
    lab watch "$DB"
    for node in n1 n2 n3; do on "$node" systemctl restart etcd; done
    on n4 systemctl restart holdfast-vip
    settle
    finish_watching
    stayed_on n4 "$DB"
    prints "$epoch" vip_field n4 db epoch
}

@test "when the gate's wait runs out it says so, and etcd restarts" {
    disposable
    gate n2 stop
    etcd=$(main_pid n1 etcd)
    on n1 systemctl restart etcd
    has_restarted n1 etcd "$etcd"
    mentions n2 gate_said n1 --priority warning
}
