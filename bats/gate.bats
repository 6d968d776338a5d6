#!/usr/bin/env bats
# The gate in etcd.service, and `upgrade-check`.

load helpers/bats

setup() { use_cluster example; }

# waits_for MISSING NODE: starts a restart of the node's member, which must not go ahead.
waits_for() {
    local since
    since=$(now)
    ETCD=$(main_pid "$2" etcd)
    on "$2" systemctl restart --no-block etcd
    eventually mentions "$1" gate_said "$2" --since "$since" --grep 'waiting for'
    prints "$ETCD" main_pid "$2" etcd
}

@test "quorum kept, hitless upgrade: each member restarts through the gate while writes go on" {
    watch_web --etcd n1,n2,n3 --write
    for node in n1 n2 n3; do
        etcd=$(main_pid "$node" etcd)
        on "$node" systemctl restart etcd
        has_restarted "$node" etcd "$etcd"
        status_holds "$node" '.lock == null'
        omits 'has not exited' gate_said "$node"
    done
    web_never_left
    quorum_kept
    seen '.member_outages == {n1: 1, n2: 1, n3: 1} and .writes_acknowledged > 0'
}

@test "quorum kept: the gate waits for a member that was stopped, and passes when it returns" {
    watch_web --etcd n1,n2,n3 --write
    on "$THIRD" systemctl stop etcd
    waits_for "$THIRD" "$HOLDER"
    run -1 on "$HOLDER" holdfast upgrade-check
    contains "$output" "$THIRD"

    on "$THIRD" systemctl start etcd
    eventually has_restarted "$HOLDER" etcd "$ETCD"
    web_never_left
    quorum_kept
}

@test "quorum kept: the gate waits for a member that is away without the lock" {
    watch_web --etcd n1,n2,n3 --write
    lose_etcd "$THIRD"
    waits_for "$THIRD" "$PEER"
    run -1 on "$PEER" holdfast upgrade-check --json
    holds "$output" "(.safe | not) and [.voters[] | select(.healthy | not).name] == [\"$THIRD\"]"
    holds "$output" "any(.problems[]; contains(\"$THIRD\"))"

    on "$THIRD" systemctl start etcd
    eventually has_restarted "$PEER" etcd "$ETCD"
    web_never_left
    quorum_kept
}

@test "gate stop exits 16 when its wait runs out, and keeps no lock" {
    lose_etcd "$THIRD"
    run -16 gate "$PEER" stop --wait 1
    contains "$output" "$THIRD"
    status_holds "$PEER" '.lock == null'
    on "$THIRD" systemctl start etcd
}

@test "upgrade-check passes on a healthy cluster, names the VIPs held here, and writes nothing" {
    arm
    revision=$(etcd_revision)
    run -0 on "$HOLDER" holdfast upgrade-check --json
    holds "$output" '.version == 1 and .safe and .problems == [] and .lock == null and .vips == ["web"]'
    holds "$output" ".voters | length == 3 and all(.healthy) and map(select(.local).name) == [\"$HOLDER\"]"
    run -0 on "$HOLDER" holdfast upgrade-check
    contains "$output" web
    holds "$(on "$PEER" holdfast upgrade-check --json)" '.vips == []'
    prints "$revision" etcd_revision
}

@test "the lock keeps others out, shows its owner and age, and is given back by gate started" {
    gate "$PEER" stop
    run -1 on "$THIRD" holdfast upgrade-check
    contains "$output" lock "$PEER"
    run -16 gate "$THIRD" stop --wait 1
    contains "$output" "$PEER"
    status_holds "$THIRD" ".lock | .owner == \"$PEER\" and .purpose == \"restart\" and .age_s >= 1"

    gate "$THIRD" started
    status_holds "$THIRD" ".lock.owner == \"$PEER\""
    gate "$PEER" stop --wait 1 # its own lock counts as free
    gate "$PEER" started
    status_holds "$THIRD" '.lock == null'
}

@test "the gate does not wait at shutdown" {
    disposable
    lose_etcd "$THIRD"
    since=$(now)
    lab poweroff "$PEER" # gives up long before the gate's 300 s
    said=$(gate_said "$PEER" --since "$since")
    contains "$said" 'shutting down'
    lacks "$said" 'waiting for'
}

@test "the gate stops waiting when a shutdown begins" {
    disposable
    lose_etcd "$THIRD"
    waits_for "$THIRD" "$PEER"
    since=$(now)
    lab poweroff "$PEER"
    mentions 'shutting down' gate_said "$PEER" --since "$since"
}

# goroutines NODE: prints what its etcd is doing.
goroutines() { on client curl --silent --noproxy '*' "http://192.0.2.1${1#n}:2379/debug/pprof/goroutine?debug=1"; }

@test "a leader that will not exit while a dead peer owes it an answer does not hold up a shutdown" {
    disposable
    drop_in "$PEER" etcd Environment=ETCD_ENABLE_PPROF=true
    on "$PEER" systemctl restart etcd
    lead_etcd "$PEER"
    lab freeze "$THIRD"
    eventually mentions etcdserver.getVersion goroutines "$PEER"
    lab poweroff "$PEER" # gives up long before the unit's stop timeout
    mentions 'has not exited 30 s after SIGTERM' gate_said "$PEER"
}

@test "a full etcd keeps the VIP, and status and upgrade-check name the alarm" {
    disposable
    drop_in n1 etcd Environment=ETCD_QUOTA_BACKEND_BYTES=1000000
    on n1 systemctl restart etcd
    watch_web

    run -1 on n1 sh -c 'head -c 1200000 /dev/zero | etcdctl put filler'
    contains "$output" 'space exceeded'

    run -1 on n2 holdfast upgrade-check
    contains "$output" NOSPACE
    status_holds n2 'any(.etcd.alarms[]; tostring | contains("NOSPACE"))'
    web_never_left
}
