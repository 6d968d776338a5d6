#!/usr/bin/env bats
# No process of holdfast's runs on the holder, so only its kernel can remove the address.

load helpers

setup() { use_unarmed_web; }

CGROUP=/sys/fs/cgroup/system.slice/holdfast-vip.service

# Ends the observation, in which the holder's kernel must have kept to release_after.
expired_before_takeover() {
    local address renewed took
    eventually carries "$PEER" "${WEB[@]}"
    eventually is_answered
    web_moved_to "$PEER"
    seen '.overlaps == 0'
    for address in "${WEB[@]}"; do
        renewed=$(times_of "$HOLDER" "$address" true | tail -n 1)
        took=$(seconds_between "$renewed" "$(times_of "$HOLDER" "$address" false)")
        note "$address expired $took s after its last renewal"
        holds "$took" ". < $RELEASE_AFTER"
    done
}

@test "single holder: the kernel removes a frozen daemon's addresses before the peer adds them" {
    watch_web
    await_renewals 1
    on "$HOLDER" sh -c "echo 1 >$CGROUP/cgroup.freeze"
    eventually carries '' "${WEB[@]}"
    mentions 'frozen 1' on "$HOLDER" cat "$CGROUP/cgroup.events"
    expired_before_takeover
    on "$HOLDER" sh -c "echo 0 >$CGROUP/cgroup.freeze"
    open_port_on_nodes
    settle
}

@test "single holder: the kernel removes a killed daemon's addresses before the peer adds them" {
    drop_in "$HOLDER" holdfast-vip Restart=no ExecStopPost=
    watch_web
    await_renewals 1
    on "$HOLDER" sh -c "echo 1 >$CGROUP/cgroup.kill"
    expired_before_takeover
    prints failed property "$HOLDER" holdfast-vip ActiveState
    on "$HOLDER" sh -ec 'rm -r /run/systemd/system/holdfast-vip.service.d; systemctl daemon-reload'
    on "$HOLDER" systemctl start holdfast-vip
    open_port_on_nodes
    settle
}
