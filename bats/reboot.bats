#!/usr/bin/env bats
# Coordinated reboots, and their timer.

load helpers/bats
load helpers/fixture

setup() { use_cluster site; }

# ask_to_reboot NODE [OPTION...]: returns at once, since the reboot ends the command.
ask_to_reboot() { on "$1" systemd-run --quiet --no-block --unit holdfast-asked holdfast reboot "${@:2}"; }

# instead_of_reboot NODE COMMAND: what `systemctl reboot` does for the units there.
instead_of_reboot() {
    put "$1" /usr/local/bin/systemctl 755 <<SCRIPT
#!/bin/sh
[ "\$1" != reboot ] || $2
exec /usr/bin/systemctl "\$@"
SCRIPT
}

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

    for node in n1 n2 n3; do WAIT_LIMIT=120 eventually has_rebooted "$node" "${boots[$node]}"; done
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

@test "a kernel that is installed and not running causes one reboot, with no /run/reboot-required" {
    disposable
    boot=$(boot_id n4)
    on n4 touch /boot/vmlinuz-2.6.32-5-amd64
    prints 'no reboot is required' on n4 holdfast reboot --if-required
    on n4 touch /boot/vmlinuz-99.1.0-1-amd64
    set_local_time n4 04:00:00
    on n4 systemctl start --no-block holdfast-reboot.service
    eventually has_rebooted n4 "$boot"
    settle
    prints 'no reboot is required' on n4 holdfast reboot --if-required
}

@test "a reboot that is interrupted or killed gives back the lock, dpkg's lock and the node's place" {
    instead_of_reboot n2 'exec sleep infinity'
    for signal in INT KILL; do
        ask_to_reboot n2
        eventually on n2 pgrep --exact sleep --cgroup /system.slice/holdfast-asked.service
        status_holds n1 '.lock.owner == "n2"'
        on n2 systemctl kill --signal "$signal" holdfast-asked
        eventually status_holds n1 '.lock == null'
        eventually is_ready n2 web
        on n2 dpkg --configure --pending
        on n2 systemctl reset-failed
    done
    on n2 rm /usr/local/bin/systemctl
}

@test "a reboot that waits leaves dpkg alone" {
    on n3 systemctl kill --signal STOP --kill-whom main etcd # each look at the voters now takes seconds
    ask_to_reboot n4
    for _ in {1..40}; do
        on n4 dpkg --configure --pending
        ! mentions 'voter n3' messages n4 holdfast-asked 2>/dev/null || break
    done
    eventually mentions 'voter n3' messages n4 holdfast-asked
    on n4 systemctl stop holdfast-asked
    on n3 systemctl kill --signal CONT --kill-whom main etcd
}

@test "the lock is kept while a reboot is delayed, and given back after a soft reboot" {
    disposable
    boot=$(boot_id n3)
    instead_of_reboot n3 'exit 0'
    on n3 env PATH=/usr/local/bin:/usr/bin holdfast reboot
    watch_web
    await_renewals 6
    status_holds n1 '.lock.owner == "n3"'
    on n3 systemctl soft-reboot || true # it may end systemctl itself
    WAIT_LIMIT=90 settle
    prints "$boot" boot_id n3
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
    WAIT_LIMIT=90 eventually has_rebooted n2 "$boot"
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
