#!/usr/bin/env bats
# The heir and the promises, on the example's cluster.

load helpers/bats
load helpers/fixture

export PING_EVERY=10 ASK_EVERY=5

setup() {
    if [[ ! -d $LAB ]]; then
        start_cluster example
        printf '[metrics]\nlisten = "0.0.0.0:9587"\n' | add_to_config
    fi
    arm
}

# inherits FAULT REPAIR: both are lab commands.
inherits() {
    local revision successor=$HEIR
    revision=$(etcd_revision)
    watch_web
    lab "$1" "$HOLDER"
    eventually client_sends_web_to "$successor"
    # The other standby misses the beats too, and may challenge before the heir has taken the claim.
    omits "$successor" challengers "$revision"
    lab "$2" "$HOLDER"
    (arm "$HOLDER")
    web_moved_to "$successor"
    web_answered_by "$HOLDER" "$successor"
}

# Ends the observation, in which no client could have noticed anything.
went_unnoticed() { web_never_left && no_ping_lost && single_holder; }

# ignored NODE: prints how many datagrams were malformed, forged and replayed.
ignored() {
    local reason
    for reason in malformed forged replayed; do metric "$1" "datagrams_ignored_total{reason=\"$reason\"}"; done | xargs
}

@test "single holder: the heir follows a crashed holder with no challenge" { inherits crash boot; }

@test "single holder: the heir follows a frozen holder with no challenge" { inherits freeze thaw; }

@test "single holder: the heir follows a holder that is cut off with no challenge" { inherits cut heal; }

@test "single holder: a planned move, to the heir and to the other peer" {
    for role in HEIR STANDBY; do
        target=${!role}
        watch_web --ask 1
        on "$target" holdfast promote web
        eventually client_sends_web_to "$target"
        await_renewals 1
        web_moved_to "$target"
        web_answered_by "$HOLDER" "$target"
        arm
    done
}

@test "no ping is lost when etcd's leader is killed, or when either peer crashes" {
    watch_web
    member=$(main_pid "$STANDBY" etcd)
    on "$STANDBY" systemctl kill --signal KILL etcd
    eventually has_restarted "$STANDBY" etcd "$member"
    for role in HEIR STANDBY; do
        arm
        lab crash "${!role}"
        eventually web_holds "$HOLDER" ".heir != \"${!role}\" and (.outlasts_etcd | not)"
        lab boot "${!role}"
    done
    arm
    went_unnoticed
}

@test "hitless upgrade: a killed holder's heir is taken off before the next daemon starts" {
    drop_in "$HOLDER" holdfast-vip RestartSec=1500ms
    watch_web
    daemon=$(main_pid "$HOLDER" holdfast-vip)
    on "$HOLDER" kill -KILL "$daemon"
    eventually has_restarted "$HOLDER" holdfast-vip "$daemon"
    drop_in "$HOLDER" holdfast-vip
    eventually is_armed
    went_unnoticed
}

@test "changed, foreign, shortened and replayed datagrams are ignored, and counted" {
    watch_web
    for node in "$HOLDER" "$HEIR"; do
        read -r malformed forged replayed < <(ignored "$node")
        for kind in stub changed foreign shortened replayed; do
            on client /usr/bin/python3 "$CHECKOUT/bats/helpers/datagrams.py" "$node" "$BEAT_PORT" "$kind"
        done
        eventually prints "$((malformed + 5)) $((forged + 15)) $((replayed + 5))" ignored "$node"
    done
    went_unnoticed
    is_armed
}

@test "with the port closed, status and doctor say why, and a peer takes over by a challenge" {
    watch_web
    close_port
    for node in "$HOLDER" "$HEIR"; do
        eventually web_holds "$node" "(.armed or .outlasts_etcd | not) and (.unarmed.takeover | contains(\"$BEAT_PORT\"))"
    done
    mentions "$BEAT_PORT" on "$HOLDER" holdfast status
    run -1 on "$HOLDER" holdfast doctor
    contains "$output" "$BEAT_PORT"
    went_unnoticed

    revision=$(etcd_revision)
    watch_web
    lab freeze "$HOLDER"
    eventually a_peer_carries_web "$HOLDER"
    lab thaw "$HOLDER"
    web_moved_to "$(holder)"
    seen '.overlaps == 0'
    holds "$(challengers "$revision" | wc -l)" '. > 0'
    open_port
}

@test "no ping is lost while the port is closed and opened, and takeover goes to another value and back, node by node" {
    watch_web
    for node in "$HEIR" "$HOLDER" "$STANDBY"; do drop_packets "$node" input "udp dport $BEAT_PORT"; done
    eventually web_holds "$HOLDER" '.heir == null and (.outlasts_etcd | not)'
    for node in "$HOLDER" "$STANDBY" "$HEIR"; do pass_packets "$node"; done
    eventually is_armed
    for node in "$HOLDER" "$STANDBY" "$HEIR"; do set_takeover "$node" 1.5s; done
    eventually is_armed
    for node in "$STANDBY" "$HOLDER" "$HEIR"; do set_takeover "$node"; done
    status_holds "$HOLDER" '.takeover_ms == 750'
    eventually is_armed
    went_unnoticed
}

@test "without etcd a VIP rests on promises through a restart, but follows a key only while /primary answers" {
    disposable
    keyed=192.0.2.51 primary=192.0.2.52
    start_services
    on n1 etcdctl put /service/pg/leader "$HOLDER"
    claims_as_released /holdfast $keyed $primary | on n1 etcdctl txn
    add_to_config <"$FIXTURES/keyed.toml"
    arm
    eventually status_holds "$HOLDER" '[.vips[].outlasts_etcd] == [true, false, true]'
    watch_web $primary

    signal_etcd STOP
    eventually web_holds "$HOLDER" .on_promises_alone
    for node in "$HOLDER" "$HEIR"; do on "$node" systemctl restart holdfast-vip; done
    eventually carries '' $keyed
    # Each address is renewed twice a second, so these take longer than release_after.
    eventually has_address_events $(($(address_events) + 3 * 14))
    mentions 'promises alone' on "$HOLDER" holdfast status
    prints 1 metric "$HOLDER" 'vip_on_promises_alone{vip="web"}'
    finish_watching
    stayed_on "$HOLDER" "${WEB[@]}" $primary
    no_ping_lost

    watch_addresses "${WEB[@]}"
    on "$HOLDER" systemctl stop haproxy
    eventually carries '' $primary
    signal_etcd CONT
    eventually is_armed
    went_unnoticed
}
