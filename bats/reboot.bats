#!/usr/bin/env bats
# Coordinated reboots, and their timer.

load helpers/bats

setup() { use_cluster site; }

# ask_to_reboot NODE [OPTION...]: returns at once, since the reboot ends the command.
ask_to_reboot() { on "$1" systemd-run --quiet --no-block --unit holdfast-asked holdfast reboot "${@:2}"; }

# set_local_time NODE HH:MM:SS: the nodes share one clock, so this gives the node a time zone.
set_local_time() {
    local day=86400 ahead
    ahead=$((($(date -ud "1970-01-01 $2" +%s) - EPOCHSECONDS % day + day) % day))
    on "$1" sh -ec 'zic -d /usr/share/zoneinfo -; ln -sfn /usr/share/zoneinfo/Lab /etc/localtime' \
        <<<"Zone Lab $(date -ud "@$ahead" +%T) - LAB"
}

@test "quorum kept, resign first: three nodes that ask to reboot at once take turns, under writes" {
    declare -A boots
    for node in n1 n2 n3; do boots[$node]=$(boot_id "$node"); done
    since=$(now)
    watch_web 192.0.2.51 2001:db8::52 --etcd n1,n2,n3 --write

    for node in n1 n2 n3; do ask_to_reboot "$node"; done

    for node in n1 n2 n3; do PATIENCE=120 eventually has_rebooted "$node" "${boots[$node]}"; done
    settle
    finish_watching
    single_holder
    quorum_kept
    seen '.member_outages == {n1: 1, n2: 1, n3: 1} and .writes_acknowledged > 0'
    for node in n1 n2 n3; do resign_first "$node" "$since"; done
}

@test "reboot --if-required reboots only when /run/reboot-required exists" {
    boot=$(boot_id n4)
    on n4 holdfast reboot --if-required
    status_holds n4 '.lock == null'
    prints running on n4 systemctl is-system-running

    on n4 touch /run/reboot-required
    ask_to_reboot n4 --if-required
    eventually has_rebooted n4 "$boot"
    settle
    eventually is_ready n4 db
}

@test "a reboot waits for the gate's lock, which unlock clears" {
    gate "$PEER" stop
    watch_web
    run -16 on "$HOLDER" holdfast reboot --wait 1
    contains "$output" "$PEER"
    web_never_left

    run -0 on n4 holdfast unlock
    contains "$output" "$PEER"
    status_holds "$HOLDER" '.lock == null'
}

@test "the timer reboots a node when the window opens, and not outside it" {
    disposable
    boot=$(boot_id n2)
    prints active property n2 holdfast-reboot.timer ActiveState
    set_local_time n2 12:00:00
    on n2 touch /run/reboot-required
    on n2 systemctl start holdfast-reboot.service
    prints running on n2 systemctl is-system-running
    status_holds n2 '.lock == null'
    prints "$boot" boot_id n2

    on n2 systemctl stop holdfast-reboot.timer
    set_local_time n2 02:59:57
    on n2 systemctl daemon-reexec
    on n2 systemctl start holdfast-reboot.timer
    PATIENCE=90 eventually has_rebooted n2 "$boot"
    settle
}

@test "quorum kept: a node that never returns keeps the lock, and stops the others even without it" {
    disposable
    lab strand n3
    ask_to_reboot n3
    eventually prints off lab state n3

    status_holds n1 '.lock | .owner == "n3" and .purpose == "reboot" and .age_s >= 1'
    run -0 on n1 holdfast status
    contains "$(grep -i lock <<<"$output")" n3 reboot
    run -16 on n1 holdfast reboot --wait 1
    contains "$output" n3
    run -16 gate n2 stop --wait 1
    contains "$output" n3

    on n1 holdfast unlock
    run -16 on n1 holdfast reboot --wait 1
    contains "$output" n3
    prints running on n1 systemctl is-system-running

    lab boot n3
    settle
}

@test "the lock is kept until the node's etcd member is back" {
    disposable
    boot=$(boot_id n3)
    on n3 systemctl --quiet disable etcd
    ask_to_reboot n3
    eventually has_rebooted n3 "$boot"
    eventually is_ready n3 web
    run -16 on n1 holdfast reboot --wait 2
    status_holds n1 '.lock.owner == "n3"'

    on n3 systemctl start etcd
    settle
}
