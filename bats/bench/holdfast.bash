# shellcheck shell=bash
# shellcheck disable=SC2034 # lan.bash and measure.bash read the settings
# holdfast as a contender, and the events that only it has.

UNIT=holdfast-vip

# takeover.bash has the faults of an armed holder.
bench_holdfast() {
    COLUMN=holdfast
    start_holdfast
    repeat measure_upgrade --etcd n1,n2,n3
    repeat measure_promote
    repeat measure_poweroff
    repeat measure_gate
    use_closed_port
    repeat measure_promote
    repeat measure_crash_of follower
    repeat measure_crash_of leader
    measure_faults
    repeat measure_leader_crash
}

# The timing decides how long a takeover needs only while the VIP is not armed.
bench_fast_profile() {
    start_holdfast
    use_fast_profile
    use_closed_port
    repeat measure_upgrade --etcd n1,n2,n3
    repeat measure_crash_of follower
    repeat measure_leader_crash
}

idle_holdfast() {
    COLUMN=holdfast
    start_holdfast
    arm
    repeat measure_steady_state
    use_fast_profile
    arm
    repeat measure_steady_state
}

use_closed_port() {
    COLUMN+=', port closed'
    disarm
}

use_fast_profile() {
    COLUMN='holdfast, fast'
    set_everywhere timing '"fast"'
    prepare
    quietly place web "$(peer_of "$(holder)")" # a claim's release_after is not lowered within its epoch
}

start_holdfast() {
    local debs
    debs=$(packages bench)
    UPGRADES=("$debs"/*.deb)
    start_lan
    UPGRADES+=("$(newer_debian etcd-server)")
    lab etcd 3
    released_claims bench /holdfast | on n1 etcdctl txn >/dev/null
    quietly install_everywhere "$debs"/*.deb
    settle
}

# The holder also leads etcd in every other repeat, unless $1 says what it is to be.
prepare() {
    local node roles=(follower leader)
    eventually status_holds n1 'all(.nodes[]; any(.ready_for[]; . == "web"))'
    settle
    node=$(holder)
    [[ ${1:-${roles[${ROUND:-0} % 2]}} == leader ]] || node=$(peers_of "$node" | shuf -n 1)
    lead_etcd "$node"
}

promote_peer() { on "$PEER" holdfast promote web; }

measure_promote() {
    prepare
    measure_gap 'Planned move: gap, ms' promote_peer
}

# measure_crash_of leader|follower
measure_crash_of() {
    prepare "$1"
    if [[ $1 == leader ]]; then measure_crash "Holder crashes, and was etcd's leader"; else measure_crash; fi
}

measure_leader_crash() {
    prepare
    lead_etcd "$(peer_of "$(holder)")"
    observe
    lab crash "$PEER"
    sleep 5 # no lifetime from before the crash is left
    finish_watching
    record_seen "etcd's leader crashes elsewhere: address removals" .removals
    lab boot "$PEER"
}

# command_ms NODE PROPERTY: how long etcd.service's last such command ran, by systemd's account.
command_ms() {
    on "$1" busctl --json=short get-property org.freedesktop.systemd1 /org/freedesktop/systemd1/unit/etcd_2eservice \
        org.freedesktop.systemd1.Service "$2" | jq -e '.data[0] | select(.[4] > 0) | (.[6] - .[4]) / 1000'
}

measure_gate() {
    local stopping starting
    prepare
    on n1 systemctl stop etcd
    stopping=$(command_ms n1 ExecStop)
    on n1 systemctl reset-failed etcd # the repeats would meet its start limit
    on n1 systemctl start etcd
    starting=$(command_ms n1 ExecStartPost)
    record 'Time that the gate adds to a restart, ms' "$stopping + $starting"
}

measure_steady_state() {
    local revision
    revision=$(etcd_revision)
    measure_idle
    record 'etcd revisions while idle' "$(etcd_revision) - $revision"
    record "PSS of the node's etcd, MiB" "$(unit_kib n1 etcd Pss) / 1024"
}
