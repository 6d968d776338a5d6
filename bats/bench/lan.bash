# shellcheck shell=bash
# Every contender meets these events on a LAN. A contender sets UNIT and UPGRADES, and defines:
#
#   prepare          returns when every node is up and ready, and one has the address
#   holder_failed    does what others must do about it, if the contender does not notice by itself

# shellcheck disable=SC2034 # measure.bash reads it
TABLE='On a LAN'
IDLE_SPAN=5

holder_failed() { :; }

# start_lan: three nodes that serve HTTP.
start_lan() {
    lab up trixie 3
    put_everywhere services
    lab each systemctl --quiet enable --now haproxy
}

# measure_upgrade [OBSERVER-OPTION...]
measure_upgrade() {
    local pid from to
    offer_bumped "$ROUND" "${UPGRADES[@]}"
    prepare
    observe --hold "$@"
    pid=$(main_pid "$HOLDER" "$UNIT")
    from=$EPOCHREALTIME
    quietly full_upgrade
    to=$EPOCHREALTIME
    has_restarted "$HOLDER" "$UNIT" "$pid" >/dev/null
    eventually answers
    sleep 1
    finish_watching
    keep_history upgrade "$from" "$to"
    record_seen 'Full upgrade: pings lost' .pings_lost
    record_seen 'Full upgrade: gap, ms' .longest_gap_ms
    record_seen 'Full upgrade: address removals' .removals
    record_seen 'Full upgrade: a TCP connection survived' .session_survived
    # shellcheck disable=SC2016 # jq expands it
    (($# == 0)) || record_seen 'Full upgrade: most etcd members down' '$all.most_members_down'
}

# measure_gap ROW COMMAND...: the command moves the address, or makes it move.
measure_gap() {
    observe
    quietly "${@:2}"
    # Asking the nodes would take the processors from them just when they are timed.
    sleep 0.5
    eventually a_peer_carries
    eventually answers
    finish_watching
    record_seen "$1" .longest_gap_ms
    [[ $(lab state "$HOLDER") == on ]] || lab boot "$HOLDER"
}

measure_poweroff() {
    prepare
    measure_gap 'Holder powers off: gap, ms' power_off_holder
}

power_off_holder() {
    on "$HOLDER" systemctl poweroff || true # the shutdown may end systemctl itself
    sleep 0.5
    eventually prints off lab state "$HOLDER"
}

# measure_crash [ROW]
measure_crash() { measure_gap "${1:-Holder crashes}: gap, ms" crash_holder; }

crash_holder() { lab crash "$HOLDER"; }

kill_daemon() { on "$1" systemctl kill --signal KILL "$UNIT"; }

# A killed daemon's address may have stayed behind.
revive_daemon() {
    on "$1" systemctl --quiet is-active "$UNIT" || on "$1" ip address flush to "$WEB4"
    on "$1" systemctl start "$UNIT"
}

# The fault lasts until a peer has had the address for 2 s, or for 6 s if it need not move.
# The freeze that the picture shows lasts 13 s for every contender.
# measure_overlap freeze|cut|kill
measure_overlap() {
    local from to row timer least=0
    [[ $1 != freeze || $ROUND != 1 ]] || least=13
    prepare
    observe
    from=$EPOCHREALTIME
    sleep "$least" &
    timer=$!
    if [[ $1 == kill ]]; then kill_daemon "$HOLDER"; else lab "$1" "$HOLDER"; fi
    holder_failed
    case $1 in
    kill) WAIT_LIMIT=4 eventually a_peer_carries 2>/dev/null || true ;;
    *) eventually a_peer_carries ;;
    esac
    sleep 2
    wait "$timer"
    to=$EPOCHREALTIME
    case $1 in
    freeze) row='Holder frozen' && lab thaw "$HOLDER" ;;
    cut) row='Holder cut off' && lab heal "$HOLDER" ;;
    kill) row='Daemon killed' && revive_daemon "$HOLDER" ;;
    esac
    sleep 0.5
    finish_watching
    keep_history "$1" "$from" "$to"
    record_seen "$row: two holders at once" '.overlaps > 0'
    record_seen "$row: gap, ms" .longest_gap_ms
}

# Measures the holder over IDLE_SPAN seconds, with no observer running.
measure_idle() {
    local node used from
    node=$(holder)
    used=$(unit_cpu "$node" "$UNIT") from=$EPOCHREALTIME
    sleep "$IDLE_SPAN"
    record 'Idle CPU, % of a core' "($(unit_cpu "$node" "$UNIT") - $used) / ($EPOCHREALTIME - $from) / 1e4"
    record 'PSS, MiB' "$(unit_kib "$node" "$UNIT" Pss) / 1024"
    record 'Private memory, MiB' "$(unit_kib "$node" "$UNIT" 'Private_(Clean|Dirty)') / 1024"
    record 'Anonymous memory, MiB' "$(unit_kib "$node" "$UNIT" Anonymous) / 1024"
}

# idle_after COMMAND...: the command starts a contender.
idle_after() {
    "$@"
    prepare
    repeat measure_idle
}

measure_faults() {
    repeat measure_overlap freeze
    repeat measure_overlap cut
    repeat measure_overlap kill
}
