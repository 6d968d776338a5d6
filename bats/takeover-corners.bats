#!/usr/bin/env bats
# Faults that go in one direction only, or come just after a restart or a boot.

load helpers/bats
load helpers/fixture
load helpers/pair

export PING_EVERY=20 ASK_EVERY=10
# This is the release_after of the "wan" profile. A daemon that nobody frees is bound for so long.
WAN_RELEASE=15

use_armed() {
    [[ -d $LAB ]] || start_cluster example
    arm
}

use_wan_timing() { set_everywhere timing '"wan"'; }

# is_young NODE: its daemon started less than a release_after ago.
is_young() { holds "$(on "$1" ps -o etimes= "$(main_pid "$1" holdfast-vip)")" ". < $WAN_RELEASE"; }

# lease_of NODE [OPTION...]: the lease that its presence is attached to.
lease_of() {
    on "$HEIR" etcdctl get --write-out fields "/holdfast/v1/vip/node/$1" "${@:2}" | awk '$1 == "\"Lease\"" { print $3 }' | grep .
}

has_other_lease() { differ "$2" "$(lease_of "$1")"; }

# first_carried NODE SINCE: the first revision after that one at which the claim says that NODE carries.
first_carried() {
    local revision
    for revision in $(seq "$2" "$(etcd_revision "$1")"); do
        on "$1" etcdctl get --rev "$revision" --print-value-only "/holdfast/v1/vip/claim/$WEB4" |
            jq -e --arg node "$1" '.holder == $node and (.pending | not)' >/dev/null && echo "$revision" && return
    done
    fail "the claim does not say that $1 carries"
}

leads_etcd() { holds "$(on "$1" etcdctl endpoint status --write-out json)" '.[0].Status | .leader == .header.member_id'; }

has_new_leader() { leads_etcd "$HOLDER" || leads_etcd "$HEIR"; }

# gets_leadership NODE ID: unlike lead_etcd, this needs no connection to that node.
gets_leadership() {
    local node
    for node in $(peers_of "$1"); do ! leads_etcd "$node" || on "$node" etcdctl move-leader "$2"; done
    leads_etcd "$1"
}

signal_followers() {
    local node
    for node in "$HOLDER" "$HEIR"; do on "$node" systemctl kill --signal "$1" --kill-whom main etcd; done
}

@test "a holder that can send but not receive is replaced by its heir before even its lease has run out" {
    use_armed
    revision=$(etcd_revision)
    watch_web
    deafen "$HOLDER"
    eventually client_sends_web_to "$HEIR"
    eventually first_carried "$HEIR" "$revision"
    lease_of "$HOLDER" --rev "$(first_carried "$HEIR" "$revision")"
    omits "$HEIR" challengers "$revision"
    pass_packets "$HOLDER"
    web_moved_to "$HEIR"
    web_answered_by "$HOLDER" "$HEIR"
}

@test "no ping is lost when the standby that leads etcd stops receiving, even if etcd then stalls for long" {
    use_armed
    watch_web
    wall_in "$STANDBY"
    eventually has_new_leader
    await_renewals 2
    pass_packets "$STANDBY"

    # By chance the others can take seconds to elect a leader. Stopping them makes sure of that.
    arm
    signal_followers STOP
    wall_in "$STANDBY"
    await_renewals 10
    signal_followers CONT
    eventually has_new_leader
    pass_packets "$STANDBY"
    web_never_left
    no_ping_lost
}

@test "the daemons keep their presence, and a VIP can move, while etcd's leader lets nothing in" {
    use_armed
    id=$(members_etcdctl member list | awk -F ', ' -v node="$STANDBY" '$3 == node { print $1 }')
    # A member that starts behind the firewall sends only on its own connections, and so can stay leader.
    wall_in "$STANDBY"
    member=$(main_pid "$STANDBY" etcd)
    on "$STANDBY" systemctl kill --signal KILL etcd
    eventually has_restarted "$STANDBY" etcd "$member"
    eventually gets_leadership "$STANDBY" "$id"
    watch_web
    for _ in 1 2 3; do eventually has_other_lease "$HEIR" "$(lease_of "$HEIR")"; done
    on "$HEIR" holdfast promote web
    eventually client_sends_web_to "$HEIR"
    web_moved_to "$HEIR"
    leads_etcd "$STANDBY"
    pass_packets "$STANDBY"
}

@test "daemons that have all just restarted are armed, and the heir follows a crash with no challenge" {
    disposable
    use_armed
    use_wan_timing
    arm
    lab each systemctl restart holdfast-vip
    eventually web_holds "$HOLDER" ".armed and .heir == \"$HEIR\""
    revision=$(etcd_revision)
    watch_addresses "${WEB[@]}"
    lab crash "$HOLDER"
    eventually carries "$HEIR" "${WEB[@]}"
    is_young "$HEIR"
    eventually client_sends_web_to "$HEIR"
    finish_watching
    single_holder
    omits "$HEIR" challengers "$revision"
}

@test "of two machines, one that has just booted takes over, and names no heir while it is alone" {
    disposable
    export MEMBERS=(n1 n2)
    start_pair
    use_wan_timing
    eventually is_pair_armed
    HOLDER=$(holder)
    PEER=$(peer_of "$HOLDER")
    # The daemon starts only once etcd has its quorum, so that a slow boot does not count towards its age.
    on "$PEER" systemctl --quiet disable holdfast-vip
    lab crash "$PEER"
    lab boot "$PEER"
    eventually web_holds "$HOLDER" '.heir == null and .without_quorum == null'
    watch_addresses "${WEB[@]}"
    on "$PEER" systemctl start holdfast-vip
    eventually prints 1 metric "$HOLDER" 'vip_takeover_armed{vip="web"}'
    lab crash "$HOLDER"
    eventually carries "$PEER" "${WEB[@]}"
    is_young "$PEER"
    eventually web_holds "$PEER" '.without_quorum == "tiebreaker" and .heir == null and (.armed | not)'
    omits 'the heir is' messages "$PEER" holdfast-vip "_PID=$(main_pid "$PEER" holdfast-vip)"
    finish_watching
    single_holder
}
