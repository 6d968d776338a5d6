#!/usr/bin/env bats
# A healthy cluster: what is on the wire, in the kernel, in the journal and in `status`.

load helpers/bats

setup() { use_cluster example; }

# capabilities NODE PID SET
capabilities() { on "$1" sed -n "s/^Cap$3:\t//p" "/proc/$2/status"; }

@test "the holder answers on both families, from host addresses that the kernel will expire" {
    watch_web
    await_renewals 2
    finish_watching
    seen '.pings_sent > 0 and .pings_lost == 0'
    holds "$(on "$HOLDER" ip -json address show eth0)" "
        [.[].addr_info[] | select(.local | IN(\"$WEB4\", \"$WEB6\"))]
        | map(.prefixlen) == [32, 128] and all(.valid_life_time <= 4 and .preferred_life_time == 0)"
    mentions "src 192.0.2.1${HOLDER#n}" on "$HOLDER" ip route get 192.0.2.100
    mentions "src 2001:db8::1${HOLDER#n}" on "$HOLDER" ip route get 2001:db8::100
}

@test "a periodic announcement repairs a client's stale MAC" {
    lab watch # ends any pings, whose failure would make the client ask
    for address in "${WEB[@]}"; do
        on client ip neighbour replace "$address" dev lan lladdr 02:00:00:00:0b:ad nud stale
    done
    for address in "${WEB[@]}"; do
        eventually prints "$(mac_of "$HOLDER")" neighbour_mac "$address"
    done
}

@test "self-repair: an address that someone deletes is put back, in the same epoch" {
    watch_web
    on "$HOLDER" ip address del "$WEB4/32" dev eth0
    on "$HOLDER" ip address del "$WEB6/128" dev eth0
    eventually carries "$HOLDER" "${WEB[@]}"
    finish_watching
    web_carried_by "$HOLDER" "$HOLDER"
    prints "$EPOCH" epoch
}

@test "the daemon has no capabilities, and its helper has only CAP_NET_ADMIN and CAP_NET_RAW" {
    daemon=$(main_pid "$HOLDER" holdfast-vip)
    helper=$(helper_pid "$HOLDER")
    for thread in $(on "$HOLDER" ls "/proc/$daemon/task"); do
        for set in Inh Prm Eff Amb; do prints 0000000000000000 capabilities "$HOLDER" "$thread" "$set"; done
    done
    for set in Prm Eff; do prints 0000000000003000 capabilities "$HOLDER" "$helper" "$set"; done
    prints $'holdfast\nholdfast' on "$HOLDER" ps -o user= -p "$daemon,$helper"
    sockets=$(on "$HOLDER" ss --no-header --tcp --udp --all --processes)
    contains "$sockets" "pid=$daemon,"
    lacks "$sockets" "pid=$helper,"
}

@test "steady state makes no etcd revision and logs nothing" {
    arm
    watch_web
    await_renewals 2
    revision=$(etcd_revision)
    since=$(now)
    on "$HOLDER" systemctl start holdfast-audit.service
    await_renewals 10
    prints "$revision" etcd_revision
    for node in n1 n2 n3; do prints '' messages "$node" 'holdfast*' --since "$since"; done
    web_never_left
}

@test "status tells a program who holds what, and why this node does not" {
    run -0 on "$PEER" holdfast status --json
    holds "$output" ".version == 1 and .node == \"$PEER\" and .daemon and (.drained | not) and .lock == null"
    holds "$output" '.etcd == {reachable: true, problem: null, alarms: []}'
    holds "$output" '.nodes | map(.name) == ["n1", "n2", "n3"] and all(.present and .ready_for == ["web"])'
    holds "$output" ".vips | length == 1 and (.[0] | .name == \"web\" and .addresses == [\"$WEB4\", \"$WEB6\"]
        and .holder == \"$HOLDER\" and .epoch > 0 and .state == \"held\" and .since != null
        and .carried_here == false and (.reason | contains(\"$HOLDER\")))"
    status_holds "$HOLDER" '.vips[0].carried_here'
}

@test "status tells a person the same, with no need for root" {
    run -0 on "$PEER" setpriv --reuid nobody --regid nogroup --clear-groups holdfast status
    contains "$output" web "$WEB4" "$WEB6" "$HOLDER" "$(epoch)" "$(vip_field "$PEER" web reason)"
    contains "$(property "$HOLDER" holdfast-vip StatusText)" web
}

@test "each change of state is logged once" {
    since=$(now)
    watch_web
    place web "$PEER"
    await_renewals 4
    for node in "$HOLDER" "$PEER"; do
        said=$(messages "$node" holdfast-vip --since "$since")
        contains "$said" web
        equal "$(sort <<<"$said" | uniq --repeated)" ''
    done
}

@test "single holder: a new daemon drops an unbounded copy of the address" {
    on "$PEER" systemctl stop holdfast-vip
    on "$PEER" ip address add "$WEB4/24" dev eth0
    on "$PEER" ip address add "$WEB6/128" dev lo
    on "$PEER" systemctl start holdfast-vip
    eventually carries "$HOLDER" "${WEB[@]}"
    carries "$PEER" "192.0.2.1${PEER#n}"
}

@test "single holder: the audit's timer drops an unbounded copy, and leaves the holder's alone" {
    on "$PEER" systemctl stop holdfast-vip
    # The timer can elapse at any moment, so all that it must spare, and the observer, come first.
    on "$PEER" ip address add 192.0.2.99/32 dev eth0
    lab watch "${WEB[@]}" --ping 0
    on "$PEER" ip address add "$WEB4/32" dev eth0
    on "$PEER" ip address add "$WEB6/128" dev eth0 nodad
    on "$HOLDER" systemctl start holdfast-audit.service
    WAIT_LIMIT=90 eventually carries "$HOLDER" "${WEB[@]}"
    finish_watching
    seen '.removals == 2'
    carries "$PEER" 192.0.2.99
    eventually mentions "$WEB4" lab journal "$PEER" --identifier holdfast --grep "$WEB4"
    on "$PEER" systemctl start holdfast-vip
}
