#!/usr/bin/env bats
# Shutdowns, with holdfast's own VIPs. REPEATS sets how many.

load helpers/bats

setup() { use_cluster site; }

# shut_down_holder COMMAND...: the command begins the shutdown.
shut_down_holder() {
    local since
    since=$(now)
    watch_web
    on "$HOLDER" "$@" || true # the shutdown may end the command itself
    eventually prints off lab state "$HOLDER"
    resign_first "$HOLDER" "$since"
    eventually a_peer_carries_web "$HOLDER"
    web_moved_to "$(holder)"
}

@test "resign first: the address is gone before a slow service begins to stop, and a peer takes it" {
    for _ in $(seq "${REPEATS:-2}"); do
        shut_down_holder systemctl poweroff
        lab boot "$HOLDER"
        settle
    done
}

@test "stopping, starting and restarting the resign unit moves nothing" {
    watch_web
    for verb in restart stop start; do on "$HOLDER" systemctl "$verb" holdfast-resign; done
    web_never_left
}

@test "the shutdown of a node without a VIP moves nothing" {
    place proxy "$HOLDER"
    watch_web 192.0.2.51
    lab reboot "$PEER"
    settle
    web_never_left
    stayed_on "$HOLDER" 192.0.2.51
    always_answered 192.0.2.51
}

@test "resign first: with the daemon frozen" {
    disposable
    # In one command, or the heir could take over before the observation starts.
    shut_down_holder sh -c 'systemctl kill --signal STOP holdfast-vip && systemctl poweroff'
}

@test "resign first: with the local etcd gone and systemd out of reach" {
    disposable
    lose_etcd "$HOLDER"
    on "$HOLDER" rm /run/systemd/private /run/dbus/system_bus_socket
    run ! on "$HOLDER" systemctl is-active holdfast-vip
    shut_down_holder kill -RTMIN+4 1
}

@test "control: without the resign unit the same check fails" {
    disposable
    since=$(now)
    on "$HOLDER" systemctl stop holdfast-resign
    drop_in "$HOLDER" etcd ExecStop= # at shutdown the gate resigns too, and might be first
    lab poweroff "$HOLDER"
    run -1 resign_first "$HOLDER" "$since"
    contains "$output" "expected no ' $WEB4/'" 'broken: resign first'
}
