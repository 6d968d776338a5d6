#!/usr/bin/env bats
# A site that 0.2.0 built, formed and armed goes over to the program under test.

load ../helpers/bats
load ../helpers/fixture
load ../helpers/forming
load ../helpers/released

BACKUP=/var/backups/etcd.db
export PING_EVERY=5 ASK_EVERY=5

setup() {
    cd "$BATS_FILE_TMPDIR" || return
    disposable
    rm -rf dist certs
    page_block toml 1 | with_setting takeover '"0.75s"' >holdfast.toml
    as_released form_cluster 3
    use_tls_members
    eventually has_three_voters
    if [[ ! -d newer ]]; then
        sed 's/^version = .*/version = "1.0.1"/' holdfast.toml | with_setting takeover >newer.toml
        holdfast build --config newer.toml --out newer
    fi
    lab offer newer/*.deb
    etcdctl_on n1 put kept yes
    place web n1
    arm
}

upgrade() {
    runs "$1" dist
    quietly on "$1" apt-get -qqy full-upgrade
    runs "$1" newer
}

@test "hitless upgrade: from 0.2.0 node by node, with the same members, and its backup can then be restored" {
    members=$(etcdctl_on n1 member list)
    on n1 holdfast backup "$BACKUP"
    on n1 cat "$BACKUP" >backup
    etcdctl_on n1 put later yes
    watch_web
    for node in n2 n1 n3; do
        upgrade "$node"
        eventually is_armed
    done
    restart_together systemctl restart etcd
    web_never_left
    no_ping_lost
    prints "$members" etcdctl_on n1 member list
    prints yes etcdctl_on n3 get --print-value-only later
    lab each holdfast doctor
    on n1 holdfast backup "$BACKUP"

    for node in n1 n2 n3; do put "$node" "$BACKUP" <backup; done
    lab each holdfast restore --force "$BACKUP"
    eventually has_three_voters
    prints yes etcdctl_on n3 get --print-value-only kept
    prints '' etcdctl_on n3 get --print-value-only later
}

@test "single holder: beside 0.2.0, each version inherits from the other, and hands over to it" {
    upgrade n1
    on n3 holdfast drain
    for move in 'n1 n2' 'n2 n1'; do
        read -r from to <<<"$move"
        lead_etcd n3
        eventually web_holds "$from" "$ARMED and .heir == \"$to\""
        watch_web
        lab freeze "$from"
        WAIT_LIMIT=5 eventually client_sends_web_to "$to" # so not after a challenge
        lab thaw "$from"
        settle
        web_moved_to "$to"
    done
    for to in n2 n1; do
        watch_web
        place web "$to"
        await_renewals 1
        web_moved_to "$to"
    done
}
