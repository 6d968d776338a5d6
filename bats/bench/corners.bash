# shellcheck shell=bash
# shellcheck disable=SC2034 # takeover.bash and measure.bash read the settings
# The faults that go in one direction only, or come just after a restart.

TABLE='Corners of fast takeover'

# The observer's pings still reach such a holder, so the time is that until a peer has the address.
measure_deaf_holder() {
    local from row='Holder receives no TCP or UDP'
    prepare
    observe --ask 5
    deafen "$HOLDER"
    from=$EPOCHREALTIME
    sleep "$QUIET_FOR"
    WAIT_LIMIT=15 eventually a_peer_carries 2>/dev/null || true
    pass_packets "$HOLDER"
    finish_watching
    record_seen "$row: it was replaced" '.arrived_at != null'
    holds "$SEEN" ".addresses[\"$WEB4\"].arrived_at == null" 2>/dev/null ||
        record_seen "$row: until a peer has the address, ms" "(.arrived_at - $from) * 1000"
    record_overlap "$row"
}

# With holdfast, that standby leads etcd.
measure_shut_out_standby() {
    local node row="A standby receives nothing from its peers"
    prepare
    observe --ask 5
    node=${STANDBY:-$PEER}
    if [[ $UNIT == keepalived ]]; then drop_packets "$node" input 'ip protocol 112'; else wall_in "$node"; fi
    sleep 12
    pass_packets "$node"
    finish_watching
    record_seen "$row: pings lost" .pings_lost
    record_overlap "$row"
}

measure_crash_after_restarts() {
    prepare
    lab each systemctl restart "$UNIT"
    crash_in 2 'Holder crashes 2 s after every daemon has restarted'
}

# crash_in SECONDS ROW: if nobody has the address by then, it waits until somebody does.
crash_in() {
    local timer
    sleep "$1" &
    timer=$!
    eventually holder
    HOLDER=$(holder)
    lab watch "$WEB4" --ask 5
    wait "$timer"
    lab crash "$HOLDER"
    finish_fault crash "$2"
}

measure_shared_corners() {
    repeat measure_deaf_holder
    repeat measure_shut_out_standby
    repeat measure_crash_after_restarts
}

corners_keepalived() {
    start_keepalived 1
    QUIET_FOR=3.4
    measure_shared_corners
}

corners_holdfast() {
    start_armed 0.75
    QUIET_FOR=1.5
    printf '[metrics]\nlisten = "0.0.0.0:9587"\n' | add_to_config
    measure_shared_corners
    repeat measure_rearming
    repeat measure_rolling_upgrade
}

# sample_arming COMMAND...: runs the command, and goes on until the VIP is armed. Prints a JSON list of
# the times at which the holder was asked, each with its answer. A daemon that is down is not armed.
sample_arming() {
    local job armed=0
    quietly "$@" >&2 &
    job=$!
    while kill -0 "$job" 2>/dev/null || ((armed == 0)); do
        armed=$(metric "$HOLDER" 'vip_takeover_armed{vip="web"}') || armed=0
        echo "{\"at\": $EPOCHREALTIME, \"armed\": $armed}"
        sleep 0.02
    done >"$LAB/samples"
    wait "$job" && jq --compact-output --slurp . "$LAB/samples"
}

restart_every_daemon() { lab each systemctl restart holdfast-vip && echo "$EPOCHREALTIME" >"$LAB/restarted"; }

measure_rearming() {
    local samples
    prepare
    samples=$(sample_arming restart_every_daemon)
    record 'Every daemon restarts: until it is armed again, ms' "($samples | last.at - $(<"$LAB/restarted")) * 1000"
}

upgrade_in_turn() {
    local node
    for node in "${MEMBERS[@]}"; do
        on "$node" apt-get -o Dpkg::Options::=--force-confold -qqy dist-upgrade || return
    done
}

# shellcheck disable=SC2016 # jq expands it
measure_rolling_upgrade() {
    local pids samples
    offer_bumped "$ROUND" "${UPGRADES[@]}"
    prepare
    pids=$(main_pids)
    samples=$(sample_arming upgrade_in_turn)
    all_replaced "$pids" "$(main_pids)"
    record 'Upgrade of one node after another: time armed, %' \
        "$samples"' | [range(1; length) as $i | (.[$i].at - .[$i - 1].at) * .[$i].armed] as $spans
        | ($spans | add) / (last.at - first.at) * 100'
}

corners_pair() {
    start_armed_pair
    repeat measure_crash_after_boot
}

measure_crash_after_boot() {
    local peer
    prepare
    peer=$(peer_of "$HOLDER")
    lab crash "$peer"
    sleep "$QUIET_FOR"
    lab boot "$peer"
    crash_in 2 'Two machines, holder crashes 2 s after its peer has booted'
}
