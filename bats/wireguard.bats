#!/usr/bin/env bats
# A VIP on wg0, with n4, which is no candidate, as its client.

load helpers/bats
load helpers/debian
load helpers/mesh

setup() {
    [[ -d $LAB ]] || start_mesh
    HOLDER=$(lab carriers "$WEB6")
}

@test "every node gives the VIP to the holder's peer, found by address or by key" {
    for node in n1 n3 n2; do
        place web "$node"
        eventually web_is_served_by "$node"
    done
    eventually is_armed
    on n4 holdfast doctor --ignore open-etcd
    on n2 holdfast doctor --ignore open-etcd
    # Only CAP_NET_ADMIN.
    mentions $'CapEff:\t0000000000001000' on n4 cat "/proc/$(main_pid n4 holdfast-wireguard)/status"
}

@test "self-repair: the interface is re-created, or its config is reloaded" {
    on n4 systemctl restart wg-quick@wg0
    eventually web_is_served_by "$HOLDER"
    on n4 systemctl reload wg-quick@wg0
    eventually web_is_served_by "$HOLDER"

    on "$HOLDER" systemctl restart wg-quick@wg0
    eventually web_is_served
}

@test "a holder that is no peer is named, in the journal and by the doctor" {
    on n4 wg set wg0 peer "$(key_of "$HOLDER")" remove
    eventually mentions "add $HOLDER as a peer" messages n4 holdfast-wireguard
    run -1 on n4 holdfast doctor
    contains "$output" 'wireguard: ' "add $HOLDER as a peer"
    on n4 systemctl reload wg-quick@wg0
    eventually web_is_served_by "$HOLDER"
}

follows_a_failover() {
    lab watch "${WEB[@]}" --ping 0
    lab cut n1
    eventually a_peer_carries_web n1
    eventually mentions "$(key_of "$(holder)") $WEB6/128" allowed n4
    eventually n4_reaches "$WEB6"
    lab heal n1
    eventually web_is_served
    finish_watching
}

# This link has no ARP, so only the kernels can show an overlap, and an armed holder's may have one.
@test "self-repair: the client follows a failover, armed or not, and the old holder follows when it is back" {
    place web n1
    eventually web_is_served_by n1
    eventually is_armed
    follows_a_failover
    web_carried_by n1 "$(holder)"

    place web n1
    close_port_on_nodes
    eventually is_unarmed
    follows_a_failover
    single_holder
    open_port_on_nodes
}

@test "hitless upgrade: the client stays served, and only a dropped address is cleaned up" {
    settle
    steerer=$(main_pid n4 holdfast-wireguard)
    EPOCH=$(epoch)
    lab watch "$WEB6" --ping 0
    in_background keep_connecting
    roll_out 1.0.1 # without the IPv4 address
    has_restarted n4 holdfast-wireguard "$steerer"
    eventually steers_to "$HOLDER" "$WEB6/128"
    on n4 touch /run/enough
    wait "$JOB"
    mentions served job_output
    finish_watching
    seen '.removals == 0'
    carried_by "$WEB6" "$HOLDER"
    prints "$EPOCH" epoch
}

@test "a removal, or a config without WireGuard, leaves the peers as they were" {
    disposable
    contains "$(allowed n4)" "$WEB6"
    on n4 apt-get -qqy purge acme-overlay-vip
    omits "$WEB6" allowed n4
    on n4 test ! -e /run/holdfast-wireguard

    roll_out 1.0.2 # without wireguard = true
    steers_to "$HOLDER"
    prints not-found property n1 holdfast-wireguard LoadState
}

@test "resign first: a holder that shuts down hands over before its tunnel stops" {
    disposable
    since=$(now)
    lab poweroff "$HOLDER"
    steps=$(lab journal "$HOLDER" --output cat --since "$since" | grep -Eo '^(Stopped holdfast-resign|Stopping wg-quick)')
    equal "$steps" $'Stopped holdfast-resign\nStopping wg-quick'
}
