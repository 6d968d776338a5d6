#!/usr/bin/env bats
# What sets etcd's word aside: a forced node, a stranger with the address, and a restored snapshot.

load helpers/bats
load helpers/fixture
load helpers/forming

export ASK_EVERY=10

setup() {
    cd "$BATS_FILE_TMPDIR" || return
    use_formed_cluster 3
    settle
}

force_n2_alone() {
    place web n2
    lab crash n1
    lab crash n3
    eventually carries '' "${WEB[@]}"
    eventually on n2 holdfast force web --yes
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
