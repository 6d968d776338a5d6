#!/usr/bin/env bats
# The daemon restarted, killed and stopped under the shipped unit.

load helpers/bats

setup() { use_cluster example; }

# The holder itself looks, and often, so that little of that second has gone when the restart begins.
restart_in_last_second() {
    # shellcheck disable=SC2016 # the node's shell expands it
    on "$HOLDER" timeout 45 sh -ec 'until ip address show to "$0" | grep -q "valid_lft 1sec"; do sleep 0.05; done
        systemctl restart holdfast-vip' "$WEB4"
}

@test "hitless upgrade: try-restart on the holder and on a standby" {
    watch_web
    for node in "$HOLDER" "$PEER"; do
        daemon=$(main_pid "$node" holdfast-vip)
        on "$node" systemctl try-restart holdfast-vip
        has_restarted "$node" holdfast-vip "$daemon"
    done
    web_never_left
}

@test "hitless upgrade: fifteen restarts in a row meet no start limit" {
    watch_web
    for _ in {1..15}; do on "$HOLDER" systemctl restart holdfast-vip; done
    web_never_left
}

@test "hitless upgrade: SIGKILL of the daemon" {
    daemon=$(main_pid "$HOLDER" holdfast-vip)
    watch_web
    on "$HOLDER" kill -KILL "$daemon"
    eventually has_restarted "$HOLDER" holdfast-vip "$daemon"
    web_never_left
}

@test "hitless upgrade: SIGKILL of the helper" {
    helper=$(helper_pid "$HOLDER")
    watch_web
    on "$HOLDER" kill -KILL "$helper"
    web_never_left
    differ "$helper" "$(helper_pid "$HOLDER")"
}

@test "hitless upgrade: a restart just before the address expires gives it a full lifetime, five times" {
    disposable
    use_unarmed_cluster example # an heir would not wait for that
    # This looks after ExecStopPost and before the new daemon, which would renew too.
    drop_in "$HOLDER" holdfast-vip 'ExecStartPre=+sh -c "ip -json address show eth0 >/run/between"'
    watch_web
    for _ in {1..5}; do
        on "$HOLDER" kill -STOP "$(main_pid "$HOLDER" holdfast-vip)" "$(helper_pid "$HOLDER")"
        restart_in_last_second
        # A full lifetime is 4 s, which the kernel counts down in whole seconds.
        holds "$(on "$HOLDER" cat /run/between)" \
            "[.[].addr_info[] | select(.local | IN(\"$WEB4\", \"$WEB6\")) | .valid_life_time >= 3] == [true, true]"
        await_renewals 1
    done
    web_never_left
}

@test "a plain stop drops the address at once, and a peer takes it" {
    watch_web
    on "$HOLDER" systemctl stop holdfast-vip
    carries_none "$HOLDER" "${WEB[@]}"
    status_holds "$PEER" ".vips[0] | .holder != \"$HOLDER\" or .state == \"released\""
    eventually a_peer_carries_web "$HOLDER"
    on "$HOLDER" systemctl start holdfast-vip
    settle
    web_moved_to "$(holder)"
}

@test "self-repair: a crash loop renews nothing, so the VIP goes to a peer" {
    disposable
    drop_in "$HOLDER" holdfast-vip ExecStart= ExecStart=false
    watch_web
    on "$HOLDER" kill -KILL "$(main_pid "$HOLDER" holdfast-vip)"
    eventually a_peer_carries_web "$HOLDER"
    (($(property "$HOLDER" holdfast-vip NRestarts) > 5))
    web_moved_to "$(holder)"
}

@test "a holder that the config no longer names releases its claim as it restarts" {
    disposable
    watch_web
    on "$HOLDER" sed -i "s/\"$HOLDER\"/\"other\"/" /etc/holdfast/holdfast.toml
    on "$HOLDER" systemctl restart --no-block holdfast-vip
    eventually a_peer_carries_web "$HOLDER"
    contains "$(messages "$HOLDER" holdfast-vip)" 'web: giving it up'
    web_moved_to "$(holder)"
}
