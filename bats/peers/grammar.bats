#!/usr/bin/env bats
# Real keepalived says what it makes of generated configs. `import` must do the same, or say so.

load ../helpers/bats
load ../helpers/fixture

GRAMMAR=$BATS_TEST_DIRNAME/grammar
FIRST=${SEED:-0}
SITES=150

setup() {
    disposable
    cd "$BATS_TEST_TMPDIR" || return
    lab up trixie 2
    put n1 /usr/bin/holdfast 755 <"$HOLDFAST"
    put n1 /usr/bin/observe 755 <"$GRAMMAR/observe"
    put n1 /usr/local/sbin/pass 755 <<<'#!/bin/sh'
}

# Adds to each folder of sites/ what both programs make of it on n1.
observe() {
    tar -c sites | on n1 tar -C /root -x
    on n1 sh -c 'observe /root/sites/*'
    on n1 tar -C /root -c sites | tar -x
}

judge() { python3 -B "$GRAMMAR/judge.py" "$@"; }

# verdicts_hold FIRST-SEED
verdicts_hold() {
    "$GRAMMAR/generate.py" sites "$1" $(($1 + SITES))
    observe
    run -0 judge sites/*
    printf '# %s\n' "${lines[@]}" >&3
    # An import that called every site different would be true as well.
    (($(sed -n 's/^behaves the same: //p' <<<"$output") > SITES / 8))
}

@test "every verdict is true, on a node with Debian's users" {
    verdicts_hold "$FIRST"
}

@test "every verdict is true, on a node that has the user keepalived_script" {
    on n1 useradd --system --uid 900 --user-group keepalived_script
    on n1 groupmod --gid 900 keepalived_script
    verdicts_hold $((FIRST + SITES))
}

# site NAME PRIORITY LINE...: writes a node's file with one instance, which has these lines.
site() {
    printf '%s\n' 'vrrp_script s {' 'script "/usr/local/sbin/pass s"' '}' 'vrrp_instance a {' 'interface eth0' \
        'virtual_router_id 1' "priority $2" 'virtual_ipaddress { 10.0.0.50/24 }' "${@:3}" '}' >"sites/0/$1.conf"
}

@test "the comparison finds each kind of mistake that is put into an import" {
    mkdir -p sites/0
    more=('track_script { s weight -20 }' 'virtual_routes { 172.16.0.0/24 dev eth1 }'
        'virtual_rules { fwmark 1 table 7 }' 'notify_master "/usr/local/sbin/pass told" nobody')
    site n1 110 "${more[@]}"
    site n2 100 "${more[@]}"
    observe
    judge sites/0
    cp sites/0/holdfast.toml right.toml
    while IFS='|' read -r mistake found; do
        sed "$mistake" right.toml >sites/0/holdfast.toml
        run -1 judge sites/0
        contains "$output" "$found"
    done <<'END'
s,50/24,50/25,|address 10.0.0.50
s/^link = .*/link = "eth2"/|needs link eth1
/^soft/d|needs script
s/^weight = 20/weight = 0/|takes ['a']
/^failback/d|takes ['a']
s/"nobody"/"root"/|call MASTER
s/172.16.0/172.16.1/|route 172.16.0.0/24
s/16384/16383/|rule table 7
END
}

is_master() { mentions '(a) Entering MASTER' messages "$1" keepalived; }

# The comparison takes this rule from keepalived's source, as no dump shows it.
@test "keepalived moves a sync group only when each of its instances is outranked" {
    for node in n1 n2; do
        for name in a b; do
            put "$node" "/etc/keepalived/$name" <<<0
            printf '%s\n' "track_file $name {" "file /etc/keepalived/$name" 'weight -50' '}' \
                "vrrp_instance $name {" 'interface eth0' "virtual_router_id $((16#$name))" \
                "priority $((120 - ${node#n} * 10))" "virtual_ipaddress { 192.0.2.$((16#$name + 40)) }" \
                "track_file { $name }" '}'
        done >"$node.conf"
        printf '%s\n' 'vrrp_sync_group g {' 'group { a b }' sync_group_tracking_weight '}' >>"$node.conf"
        put "$node" /etc/keepalived/keepalived.conf <"$node.conf"
        on "$node" systemctl start keepalived
        eventually is_master n1
    done
    on n1 sh -c 'echo 1 >/etc/keepalived/a'
    eventually mentions '(a) Changing effective priority from 110 to 60' messages n1 keepalived
    # This is three times as long as a backup waits.
    sleep 11
    omits 'Entering MASTER' messages n2 keepalived
    on n1 sh -c 'echo 1 >/etc/keepalived/b'
    eventually is_master n2
}
