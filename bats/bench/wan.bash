# shellcheck shell=bash
# shellcheck disable=SC2034 # measure.bash reads the settings
# holdfast across slow, lossy links: fixtures/wan.toml, pinged from n4 through the mesh.

# shellcheck source=bats/helpers/mesh.bash
source "$CHECKOUT/bats/helpers/mesh.bash"

WEB=("$WEB4")
PINGS=(--from n4 --ping 50)
# This is as long as each event that must not show, so that their gaps can be compared with the idle link's.
SPAN=8

bench_wan() {
    TABLE='Across a WAN' COLUMN=holdfast
    start_wan
    repeat measure_link
    repeat measure_unseen 'Holder restarts' restart_daemon
    repeat measure_unseen 'Its helper is killed' kill_helper
    for MEMBER in n1 n2 n3; do repeat measure_unseen 'An etcd member restarts' restart_member; done
    repeat measure_promote
    repeat measure_freeze is_armed

    # This link has no ARP, so only the kernels can show an overlap, and an armed holder's may have one.
    COLUMN='holdfast, port closed'
    close_port_on_nodes
    eventually is_unarmed
    repeat with_overlap Promote measure_promote
    repeat with_overlap 'Holder frozen' measure_freeze is_unarmed
}

# with_overlap ROW COMMAND...
with_overlap() {
    "${@:2}"
    record_seen "$1: two holders at once" '.overlaps > 0'
}

start_wan() {
    local debs node
    debs=$(packages wan)
    lab up trixie 4
    quietly raise_mesh
    # A frame between two nodes crosses two of these wires, and its answer two more.
    for node in $(lab nodes); do lab delay "$node" 62 12 1; done
    cd "$LAB" || return
    quietly holdfast certs --config "$(config_of wan)"
    for node in $(lab nodes); do quietly deliver_certificates "$node"; done
    quietly install_everywhere "$debs"/*.deb
    WAIT_LIMIT=120 prepare
}

members_etcdctl() {
    on n1 etcdctl --endpoints https://10.9.0.11:2379,https://10.9.0.12:2379,https://10.9.0.13:2379 \
        --dial-timeout 10s --command-timeout 20s --cacert "$TLS/ca.crt" --cert "$TLS/client.crt" --key "$TLS/client.key" "$@"
}

prepare() {
    eventually status_holds n1 '.lock == null and .vips[0].state == "held"
        and all(.nodes[]; .present and (.name == "n4" or .ready_for == ["web"]))'
    eventually n4_reaches "$WEB4"
}

# Measures the link itself: n4 pings the holder, and nothing else happens.
measure_link() {
    observe "${PINGS[@]}"
    sleep "$SPAN"
    finish_watching
    record_seen 'Idle link: least round trip, ms' .round_trip_ms.least
    record_seen 'Idle link: median round trip, ms' .round_trip_ms.median
    record_seen 'Idle link: longest round trip, ms' .round_trip_ms.most
    record_seen 'Idle link: pings lost there or back, %' '.pings_lost / .pings_sent * 100'
    record_seen 'Idle link: gap, ms' .longest_gap_ms
}

restart_daemon() { on "$HOLDER" systemctl restart holdfast-vip; }

kill_helper() { on "$HOLDER" sh -c "kill -KILL $(helper_pid "$HOLDER")"; }

restart_member() { on "$MEMBER" systemctl restart etcd; }

# measure_unseen ROW COMMAND
measure_unseen() {
    local before timer
    before=$(epoch)
    observe "${PINGS[@]}"
    sleep "$SPAN" &
    timer=$!
    "$2"
    wait "$timer"
    finish_watching
    prepare
    record_seen "$1: address removals" .removals
    record "$1: the epoch stayed" "$(epoch) == $before"
    record_seen "$1: gap, ms" .longest_gap_ms
}

measure_promote() {
    observe "${PINGS[@]}"
    quietly on "$(peer_of "$HOLDER")" holdfast promote web
    eventually n4_reaches "$WEB4"
    finish_watching
    record_seen 'Promote: gap, ms' .longest_gap_ms
}

# measure_freeze CONDITION: etcd's leader is on the least preferred peer, where holdfast would put it.
measure_freeze() {
    local from
    lead_etcd "$(peers_of "$(holder)" | sed -n 2p)"
    observe "${PINGS[@]}"
    eventually "$1"
    from=$EPOCHREALTIME
    lab freeze "$HOLDER"
    eventually a_peer_carries
    lab thaw "$HOLDER"
    prepare
    finish_watching
    record_seen 'Holder frozen: a peer carries after, s' ".arrived_at - $from"
}
