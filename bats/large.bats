#!/usr/bin/env bats
# The stated limits: 1,024 addresses, and 256 nodes.

load helpers/bats
load helpers/fixture
load helpers/large

setup() {
    if [[ ! -d $LAB ]]; then
        use_cluster example
        enlarge 1
    fi
    eventually gather_on n1
}

records() { on n1 etcdctl get --prefix --keys-only "/holdfast/v1/vip/$1" | grep -c . || (($? == 1)); }

writes() { etcd_counter '^etcd_(debugging_)?mvcc_put_total'; }

all_are_armed() { status_holds n1 "all(.vips[]; $ARMED) and ([.vips[].addresses[]] | length == 1024)"; }

# moves_to NODE VIP ADDRESS
moves_to() {
    local before moved
    before=$(lab carriers "$3") moved=$(now)
    on "$1" holdfast promote "$2"
    # The fence silences the last holder's copy at once, and it says this when that copy is gone.
    eventually mentions "$2: standing by" messages "$before" holdfast-vip --since "$moved"
    carries "$1" "$3"
}

# Stalls n1 until its peers have challenged it. The port is closed meanwhile, or its heir would take over.
loses_nothing_in_a_stall() {
    local before
    disarm
    count_removals n1
    before=$(writes)
    for _ in {1..5}; do
        stall n1 2
        await_beats 4
        (($(writes) == before)) || break
    done
    eventually all_are_served n1
    prints 0 removals n1
    holds $(($(writes) - before)) '. > 0 and . < 60' # each put counts on three members, and in two series
    open_port
    eventually all_are_armed
}

@test "a stall of 2 s loses none of 1,024 VIPs, the suspicion costs a few writes, and all are armed again" {
    loses_nothing_in_a_stall
}

@test "drains in turn move each of 1,024 VIPs once" {
    for node in n1 n2 n1 n2; do
        other=n$((3 - ${node#n}))
        count_removals "$other"
        on "$node" holdfast drain >/dev/null
        carries_all "$other"
        on "$node" holdfast undrain
        eventually all_are_served "$other"
        prints 0 removals "$other"
        on "$other" systemctl stop removals
    done
}

@test "single holder: a release is right while other addresses come and go" {
    daemon=$(main_pid n1 holdfast-vip)
    since=$(now)
    # shellcheck disable=SC2016 # the node's shell expands it
    on n1 systemd-run --quiet --unit churn --expand-environment=no sh -c 'for i in $(seq 20000); do
        printf "address %s 127.0.0.3/32 dev lo\n" add del; sleep 0.001; done | ip -batch -'
    for node in n2 n1 n2 n1; do
        moves_to "$node" v1023 "${MANY[1023]}"
    done
    on n1 systemctl stop churn
    prints "$daemon" main_pid n1 holdfast-vip
    omits putting messages n1 holdfast-vip --since "$since"
}

@test "a journal that has stopped costs log lines, which are counted, and no VIP" {
    # A small buffer between the daemon and the journal is full sooner.
    on n1 sh -ec 'mkfifo /run/slow-journal; systemd-run --quiet --unit slow-journal sh -c "exec cat <>/run/slow-journal"'
    drop_in n1 holdfast-vip StandardError=file:/run/slow-journal
    on n1 systemctl restart holdfast-vip
    daemon=$(main_pid n1 holdfast-vip)
    on n1 systemctl kill --signal STOP slow-journal
    eventually all_are_served n1
    for _ in {1..8}; do
        on n1 holdfast drain >/dev/null
        on n1 holdfast undrain
        eventually gather_on n1
        (($(metric n1 log_lines_dropped_total) == 0)) || break
    done
    holds "$(metric n1 log_lines_dropped_total)" '. > 0'
    prints "$daemon" main_pid n1 holdfast-vip

    on n1 systemctl kill --signal CONT slow-journal
    eventually mentions 'log lines were dropped' messages n1 slow-journal --lines 50
    drop_in n1 holdfast-vip
    on n1 systemctl restart holdfast-vip
}

@test "a stall of 2 s loses none of 32 VIPs with 32 addresses each" {
    large_config 32 | configure
    eventually gather_on n1
    loses_nothing_in_a_stall
}

@test "the claims of a config that has shrunk are collected" {
    disposable
    configure <"$(config_of example)"
    WAIT_LIMIT=90 eventually prints 2 records claim
    settle
    prints 0 records challenge
}

@test "256 nodes with 1,024 VIPs keep every address, and can move one" {
    disposable
    large_config 1 256 | configure
    eventually gather_on n1
    count_removals n1
    # shellcheck disable=SC2016 # the node's shell expands it
    on n3 sh -ec 'lease=$(etcdctl lease grant 3600 | cut -d " " -f 2)
        etcdctl get --print-value-only /holdfast/v1/vip/node/n2 | sed "s/_ms\":500/_ms\":3600000/" >/run/presence
        for i in $(seq 4 256); do etcdctl put --lease "$lease" "/holdfast/v1/vip/node/n$i" </run/presence; done' >/dev/null
    eventually all_are_served n2
    holds "$(status_of n2 | jq '[.nodes[] | select(.present)] | length')" '. == 256'
    on n2 systemctl restart holdfast-vip
    await_beats 4
    prints 0 removals n1
    moves_to n2 web "$WEB4"
}
