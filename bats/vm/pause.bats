#!/usr/bin/env bats
# The holder's whole machine stands still, its kernel too, until the peer has taken over. It wakes with
# the address, which is the first of the limits in docs/how-it-works.md.

load helpers

setup() { use_unarmed_web; }

# The addresses have about 12 s to live when the machine stops. If they go within this many seconds
# of waking, the rest of that lifetime was not waited out.
BEFORE_EXPIRY=7

# Prints by how much this machine's clock is ahead of the guest's CLOCK_BOOTTIME.
clock_offset() {
    local uptime
    uptime=$(on "$HOLDER" cat /proc/uptime)
    seconds_between "${uptime% *}" "$EPOCHREALTIME"
}

both_carry() {
    local address
    for address in "${WEB[@]}"; do prints $'n2\nn3' lab carriers "$address" || return; done
}

pause() { lab qmp "$HOLDER" stop; }
resume() { lab qmp "$HOLDER" cont; }

freeze() { lab freeze "$HOLDER"; }
thaw() { lab thaw "$HOLDER"; }

suspend_to_ram() {
    on "$HOLDER" setsid --fork sh -c 'exec >/dev/null 2>&1 </dev/null; sleep 1; echo mem >/sys/power/state'
    eventually mentions suspended lab qmp "$HOLDER" query-status
}
wake() { lab qmp "$HOLDER" system_wakeup; }

cut_from_etcd() {
    on n1 nft --file - <<RULES
table ip cut {
    chain input { type filter hook input priority 0; ip saddr 192.0.2.1${HOLDER#n} tcp dport 2379 drop; }
}
RULES
}

# sleeps_through_takeover STOP START [MEANWHILE]
# Sets three times in seconds: ASLEEP; HIDDEN, the part of it that the guest's clock missed; and KEPT,
# from waking to the removal of the last address.
sleeps_through_takeover() {
    local offset stopped woken removed address
    offset=$(clock_offset)
    watch_web
    await_renewals 1
    "$1"
    stopped=$EPOCHREALTIME
    eventually both_carry
    "${3:-true}"
    woken=$EPOCHREALTIME
    "$2"
    eventually carries "$PEER" "${WEB[@]}"
    HIDDEN=$(seconds_between "$offset" "$(clock_offset)")
    open_port_on_nodes
    on n1 nft flush ruleset
    settle
    eventually client_sends_to "$PEER" eth0
    finish_watching
    web_carried_by "$HOLDER" "$PEER"
    seen '.overlaps == 2'
    prints $((EPOCH + 1)) epoch

    removed=$(for address in "${WEB[@]}"; do times_of "$HOLDER" "$address" false; done | sort -n | tail -n 1)
    ASLEEP=$(seconds_between "$stopped" "$woken")
    KEPT=$(seconds_between "$woken" "$removed")
    note "asleep for $ASLEEP s, of which CLOCK_BOOTTIME missed $HIDDEN s; the addresses went $KEPT s after waking"
}

@test "a paused holder, whose clock stood still, drops the addresses when etcd next answers" {
    sleeps_through_takeover pause resume
    holds "$HIDDEN" ". > $ASLEEP / 2"
    holds "$KEPT" ". < $BEFORE_EXPIRY"
}

@test "a paused holder that cannot reach etcd keeps the addresses until their lifetime ends" {
    sleeps_through_takeover pause resume cut_from_etcd
    holds "$HIDDEN" ". > $ASLEEP / 2"
    holds "$KEPT" ". > $BEFORE_EXPIRY and . < $RELEASE_AFTER"
}

@test "a holder whose clock went on while it stood still drops the addresses without asking etcd" {
    sleeps_through_takeover freeze thaw cut_from_etcd
    holds "$HIDDEN" ". < $ASLEEP / 2"
    holds "$KEPT" ". < $BEFORE_EXPIRY"
}

@test "a suspended holder drops the addresses without asking etcd" {
    sleeps_through_takeover suspend_to_ram wake cut_from_etcd
    holds "$HIDDEN" ". < $ASLEEP / 2"
    holds "$KEPT" ". < $BEFORE_EXPIRY"
}
