#!/usr/bin/env bats
# No doubt opens the gate, and members whose wait has run out still stop one at a time.

load helpers/bats
load helpers/fixture

setup() { use_cluster site; }

# restart_together NODE...: returns when each member runs again. Each records when it was down.
restart_together() {
    local node
    declare -A pids
    for node in "$@"; do
        drop_in "$node" etcd 'ExecStop=+/bin/sh -c "date +%%s.%%N >/run/down"' 'ExecStartPre=sleep 2' \
            'ExecStartPre=+/bin/sh -c "date +%%s.%%N >>/run/down"'
        pids[$node]=$(main_pid "$node" etcd)
    done
    for node in "$@"; do on "$node" systemctl restart --no-block etcd; done
    for node in "$@"; do WAIT_LIMIT=200 eventually has_new_member "$node" "${pids[$node]}"; done
}

has_new_member() { differ "$2" "$(main_pid "$1" etcd)" && prints 2 on "$1" grep -c . /run/down; }

# were_down_in_turn NODE...
were_down_in_turn() {
    local node
    holds "$(for node in "$@"; do on "$node" cat /run/down | jq --slurp .; done | jq --slurp 'sort | add')" '. == sort'
}

# Prints a config that knows etcd only by its cluster id, and by names that are no member's or host's.
config_with_aliases() {
    local id
    id=$(on n1 etcdctl endpoint status --write-out json | sed -E 's/.*"cluster_id":([0-9]+).*/\1/')
    sed '/^\[\[node\]\]/,$d' "$(config_of example)"
    printf '%s\n' '[[node]]' 'name = "elsewhere"' 'address = "192.0.2.99"' '[etcd]' \
        'endpoints = ["http://a:2379", "http://b:2379", "http://c:2379"]' "cluster_id = \"$(printf %x "$id")\""
}

@test "a gate that cannot tell its own member waits and says why, and one that can find it by address does" {
    lab each sh -c 'printf "192.0.2.1%s\n" "1 a" "2 b" "3 c" >>/etc/hosts'
    for node in n1 n4; do config_with_aliases | put "$node" /run/aliases.toml; done
    run -16 on n4 env MAINPID=1 holdfast --config /run/aliases.toml gate stop --wait 0
    contains "$output" 'which of the etcd voters [n1, n2, n3]'
    mentions 'runs no etcd voter' on n4 env MAINPID=1 holdfast gate stop --wait 0

    lose_etcd n3
    run -16 gate n1 --config /run/aliases.toml stop --wait 1
    contains "$output" 'voter n3'
    on n3 systemctl start etcd
}

@test "quorum kept: gates that give up together behind a dead voter stop their members one at a time" {
    disposable
    lose_etcd n3
    restart_together n1 n2
    were_down_in_turn n1 n2
    for node in n1 n2; do contains "$(gate_said "$node")" 'GAVE UP' 'under the lock'; done
}

@test "quorum kept: so do gates that cannot log in to etcd at all" {
    disposable
    lab each sed -i '/^\[etcd\]/a user = "holdfast"\npassword_file = "/absent"' /etc/holdfast/holdfast.toml
    watch_web
    restart_together n1 n2 n3
    were_down_in_turn n1 n2 n3
    for node in n1 n2 n3; do contains "$(gate_said "$node")" 'cannot read /absent' 'time slot'; done
}

@test "the gate waits for a config that it can read" {
    member=$(main_pid n1 etcd)
    # shellcheck disable=SC2016 # sed reads it
    on n1 sed -i '$a [' /etc/holdfast/holdfast.toml /usr/share/holdfast/gate.toml
    on n1 systemctl restart --no-block etcd
    eventually mentions 'waiting for a config' gate_said n1
    prints "$member" main_pid n1 etcd
    # shellcheck disable=SC2016 # sed reads it
    on n1 sed -i '$d' /etc/holdfast/holdfast.toml /usr/share/holdfast/gate.toml
    eventually has_restarted n1 etcd "$member"
}

@test "after the VIP overlay is removed, the gate follows the etcd overlay's upgrades" {
    disposable
    sed 's/^version = .*/version = "2.0.0"/; /^\[etcd\]/a prefix = "/moved"' "$(config_of site)" >"$LAB/holdfast.toml"
    "$HOLDFAST" build --config "$LAB/holdfast.toml" --out "$LAB/moved" >/dev/null
    lab offer "$LAB"/moved/acme-overlay-etcd_*.deb
    quietly on n1 apt-get -qqy remove acme-overlay-vip
    quietly on n1 apt-get -qqy install acme-overlay-etcd
    on n1 test -e /etc/holdfast/holdfast.toml
    gate n1 stop
    prints /moved/v1/lock on n1 sh -c 'etcdctl get --prefix --keys-only / | grep lock'
}
