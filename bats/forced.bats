#!/usr/bin/env bats
# What sets etcd's word aside: a forced node, a stranger with the address, and a restored snapshot.

load helpers/bats
load helpers/fixture
load helpers/forming

export ASK_EVERY=10
BACKUP=/var/backups/etcd.db

setup() {
    cd "$BATS_FILE_TMPDIR" || return
    use_formed_cluster
    settle
}

# Prints the node that has web's claim, whether or not it carries.
claimant() { vip_field n1 web holder; }

a_peer_of_n2_has_the_claim() { [[ $(claimant) == n[13] ]]; }

force_n2_alone() {
    place web n2
    lab crash n1
    lab crash n3
    eventually carries '' "${WEB[@]}"
    eventually on n2 holdfast force web --yes
}

@test "hitless upgrade: a snapshot that names another holder is restored under the VIP" {
    place web n1
    on n1 holdfast backup "$BACKUP"
    for node in n2 n3; do on n1 cat "$BACKUP" | put "$node" "$BACKUP"; done
    place web n2
    eventually is_armed
    watch_web
    lab each holdfast restore --force "$BACKUP"
    eventually mentions 'earlier state' messages n2 holdfast-vip
    settle
    eventually is_armed
    web_never_left
    single_holder
    no_ping_lost
    mentions 'keeping it and writing its claim back' messages n2 holdfast-vip
}

@test "single holder: the others return while only ARP and ICMP reach a forced node, and wait for it" {
    force_n2_alone
    drop_packets n2 input 'meta l4proto { tcp, udp }'
    watch_addresses "${WEB[@]}"
    lab boot n1
    lab boot n3
    eventually a_peer_of_n2_has_the_claim
    await_renewals 30 # every wait that has an end is over
    finish_watching
    single_holder
    stayed_on n2 "${WEB[@]}"
    has_problem "$(claimant)" address-conflict 'n2 is out of touch with etcd and may have been forced'

    pass_packets n2
    eventually web_holds n2 '.holder == "n2" and .without_quorum == null'
    carries n2 "${WEB[@]}"
}

@test "a stranger with the address unseats no forced node, and keeps no claim waiting for a node that is off" {
    force_n2_alone
    on client ip address add "$WEB4/32" dev lan
    lab watch "$WEB6"
    await_renewals 2
    finish_watching
    stayed_on n2 "$WEB6"

    on n2 holdfast unforce web
    lab boot n1
    eventually holder
    on client ip address del "$WEB4/32" dev lan
    lab boot n3
}

@test "a soft reboot ends a force, and forgets what was known of the services" {
    disposable
    force_n2_alone
    on n2 sh -ec 'mkdir -p /run/holdfast-run/permits; touch /run/holdfast-run/permits/a.service /run/holdfast/stopped.a.service'
    daemon=$(main_pid n2 holdfast-vip)
    on n2 systemctl soft-reboot || true # it may end systemctl itself
    WAIT_LIMIT=120 eventually has_restarted n2 holdfast-vip "$daemon"
    prints 'nothing is forced here' on n2 holdfast unforce
    prints '' on n2 find /run/holdfast /run/holdfast-run -name '*a.service'
    carries '' "${WEB[@]}"
}
