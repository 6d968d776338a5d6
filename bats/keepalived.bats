#!/usr/bin/env bats
# Shutdowns, where Debian's keepalived moves the addresses. REPEATS sets how many.

load helpers/bats

setup() {
    if [[ ! -d $LAB ]]; then
        debs=$(packages keepalived)
        lab up trixie 2
        put_everywhere keepalived
        lab each systemctl --quiet enable --now keepalived
        start_services
        install_everywhere "$debs"/*.deb
    fi
    find_master
}

both_take_part() {
    local node
    for node in n1 n2; do
        mentions 'Entering BACKUP' messages "$node" keepalived --boot "$(boot_id "$node" | tr -d -)" || return
    done
    carries "$(holder)" "${WEB[@]}" && holder
}

find_master() {
    eventually both_take_part
    HOLDER=$(holder)
    PEER=$(peer_of "$HOLDER")
    SINCE=$(now)
}

# shut_down_master COMMAND...: the command begins the shutdown.
shut_down_master() {
    on "$HOLDER" "$@" || true # the shutdown may end the command itself
    eventually prints off lab state "$HOLDER"
    resign_first "$HOLDER" "$SINCE"
    eventually carries "$PEER" "${WEB[@]}"
    lab boot "$HOLDER"
}

peer_saw_priority_0() { mentions 'received priority 0' messages "$PEER" keepalived --since "$SINCE"; }

# How long the resign unit took to stop, in whole seconds.
resign_took() {
    lab journal "$HOLDER" --unit holdfast-resign --since "$SINCE" --output json | jq -se '
        map(select(.JOB_TYPE == "stop").__REALTIME_TIMESTAMP | tonumber) | (.[1] - .[0]) / 1e6 | floor'
}

@test "keepalived mode installs and starts the resign unit and nothing else" {
    prints holdfast-resign.service on n1 sh -c "dpkg --listfiles acme-overlay-vip | sed -n 's|^/usr/lib/systemd/system/||p'"
    prints holdfast-resign.service on n1 sh -c "systemctl list-units --plain --no-legend 'holdfast*' | cut -d' ' -f1"
    prints active property n1 holdfast-resign ActiveState
    prints '' property n1 etcd DropInPaths
}

@test "resign first: keepalived says priority 0 before a slow service begins to stop" {
    for _ in $(seq "${REPEATS:-2}"); do
        find_master
        shut_down_master systemctl poweroff
        peer_saw_priority_0
    done
}

@test "resign first: a frozen keepalived is given 10 s, then killed, and its addresses deleted" {
    on "$HOLDER" systemctl kill --signal STOP keepalived
    shut_down_master systemctl poweroff
    (($(resign_took) >= 10))
}

@test "resign first: a killed keepalived's addresses are deleted with no wait" {
    # Or its child could see the main process die, and clean up before its own SIGKILL came.
    on "$HOLDER" systemctl kill --signal STOP keepalived
    on "$HOLDER" systemctl kill --signal KILL keepalived
    eventually prints failed property "$HOLDER" keepalived ActiveState
    contains "$(lab carriers "$WEB4")" "$HOLDER"
    shut_down_master systemctl poweroff
    (($(resign_took) < 10))
}

@test "resign first: it goes ahead when systemd is out of reach" {
    on "$HOLDER" rm /run/systemd/private /run/dbus/system_bus_socket
    run ! on "$HOLDER" systemctl is-active keepalived
    shut_down_master kill -RTMIN+4 1
    peer_saw_priority_0
}

@test "resign first: it goes ahead when systemd hangs" {
    on "$HOLDER" sh -c 'echo 1 >/sys/fs/cgroup/init.scope/cgroup.freeze'
    on "$HOLDER" timeout 30 holdfast resign # the unit's own limit
    carries_none "$HOLDER" "${WEB[@]}"
    eventually carries "$PEER" "${WEB[@]}"
    lab crash "$HOLDER"
    lab boot "$HOLDER"
}

@test "resign signals the unit's process, and not another of the same name" {
    on "$HOLDER" sh -ec 'mkdir /opt/decoy; cp /usr/bin/sleep /opt/decoy/keepalived'
    on "$HOLDER" systemd-run --quiet --unit decoy --property Before=holdfast-resign.service \
        --property "ExecStop=echo still running: \$MAINPID" /opt/decoy/keepalived infinity
    decoy=$(main_pid "$HOLDER" decoy)
    shut_down_master systemctl poweroff
    mentions "still running: $decoy" lab journal "$HOLDER" --since "$SINCE"
}

@test "on a backup, resign leaves keepalived alone" {
    lab watch "${WEB[@]}"
    lab reboot "$PEER"
    mentions 'Stopping keepalived.service' messages "$PEER" keepalived --since "$SINCE"
    prints '' messages "$PEER" holdfast-resign --identifier holdfast --since "$SINCE"
    find_master
    finish_watching
    stayed_on "$HOLDER" "${WEB[@]}"
}

@test "restarting, stopping and upgrading the resign unit moves nothing" {
    lab offer "$(newer_packages keepalived)"/*.deb
    version=$(version_of "$HOLDER" acme-overlay-vip)
    keepalived=$(main_pid "$HOLDER" keepalived)
    lab watch "${WEB[@]}"

    for verb in restart stop start; do on "$HOLDER" systemctl "$verb" holdfast-resign; done
    on "$HOLDER" apt-get -qqy full-upgrade

    differ "$version" "$(version_of "$HOLDER" acme-overlay-vip)"
    prints active property "$HOLDER" holdfast-resign ActiveState
    prints "$keepalived" main_pid "$HOLDER" keepalived
    finish_watching
    stayed_on "$HOLDER" "${WEB[@]}"
}
