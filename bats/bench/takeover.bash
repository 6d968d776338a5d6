# shellcheck shell=bash
# shellcheck disable=SC2034 # lan.bash and measure.bash read the settings
# An armed holdfast, and keepalived in the same events. Overlap is judged by packets.

TABLE='Fast takeover'
IDLE_SPAN=2

# measure_fault crash|freeze|cut: QUIET_FOR is how many seconds a takeover is expected to take.
measure_fault() {
    local -A rows=([crash]='Holder crashes' [freeze]='Holder frozen' [cut]='Holder cut off')
    prepare
    observe --ask 5
    lab "$1" "$HOLDER"
    finish_fault "$1" "${rows[$1]}"
}

# finish_fault crash|freeze|cut ROW
finish_fault() {
    # Asking the nodes would take the processors from them just when they are timed.
    sleep "$QUIET_FOR"
    eventually a_peer_carries
    eventually answers
    case $1 in
    freeze) lab thaw "$HOLDER" && sleep 0.3 ;;
    cut) lab heal "$HOLDER" && sleep 0.3 ;;
    esac
    finish_watching
    record_seen "$2: gap, ms" .longest_gap_ms
    record_overlap "$2"
    [[ $1 != crash ]] || lab boot "$HOLDER"
}

record_overlap() {
    record_seen "$1: two nodes answered" 'if .answerers == [] then null else .answering_overlaps > 0 end'
}

measure_three_faults() {
    local fault
    for fault in freeze cut crash; do repeat measure_fault "$fault"; done
}

# measure_move COMMAND QUIET-SECONDS
measure_move() {
    prepare
    observe --ping 1 --ask 1
    quietly "$1"
    sleep "$2"
    eventually a_peer_carries
    finish_watching
    record_seen 'Planned move, pings every 1 ms: gap, ms' .longest_gap_ms
    record_overlap 'Planned move'
}

# takeover_keepalived SECONDS-BETWEEN-ADVERTS
takeover_keepalived() {
    start_keepalived "$1"
    QUIET_FOR=$(jq -n "3.3 * $1 + 0.1")
    prepare
    repeat measure_idle
    repeat measure_move restart_holder 0.4
    measure_three_faults
}
