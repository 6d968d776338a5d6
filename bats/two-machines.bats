#!/usr/bin/env bats
# Two machines with a tiebreaker, each with one of etcd's two members. Overlap is judged by who answers.

load helpers/bats
load helpers/fixture
load helpers/pair

export PING_EVERY=20 ASK_EVERY=10
export MEMBERS=(n1 n2)

setup() {
    [[ -d $LAB ]] || start_pair
    arm_pair
}

arm_pair() {
    eventually is_pair_armed
    HOLDER=$(holder)
    PEER=$(peer_of "$HOLDER")
}

# carries_alone NODE: the metrics answer at once, where `status` waits for etcd.
carries_alone() { prints 1 metric "$1" 'vip_without_quorum{vip="web"}' && prints 1 metric "$1" 'vip_holder{vip="web"}'; }

has_claim_again() { web_holds "$1" ".holder == \"$1\" and .without_quorum == null"; }

# survives FAULT REPAIR: the holder has the fault, and then the standby. Both are lab commands.
survives() {
    watch_web
    lab "$1" "$HOLDER"
    eventually carries_alone "$PEER"
    lab "$2" "$HOLDER"
    eventually is_pair_armed
    finish_watching
    single_holder
    web_answered_by "$HOLDER" "$PEER"
    had_one_gap
    eventually history_holds "$HOLDER" ".[-2:] | map([.kind, .from, .to]) ==
        [[\"tiebreaker\", \"$HOLDER\", \"$PEER\"], [\"quorum\", \"$PEER\", \"$PEER\"]] and .[0].gap_ms > 0"

    arm_pair
    watch_web
    lab "$1" "$PEER"
    eventually carries_alone "$HOLDER"
    await_renewals 2
    lab "$2" "$PEER"
    eventually has_claim_again "$HOLDER"
    web_never_left
    no_ping_lost
}

# Nothing went unanswered once the peer had the addresses, whether etcd had its quorum or not.
# shellcheck disable=SC2016 # jq expands it
had_one_gap() { seen 'all(.addresses[]; .arrived_at as $arrival | all(.unanswered[]; .[0] < $arrival))'; }

@test "single holder: two machines survive the crash of either" { survives crash boot; }

@test "single holder: two machines survive the freeze of either" { survives freeze thaw; }

@test "single holder: two machines survive the unplugging of either" { survives cut heal; }

@test "hitless upgrade: both machines at once, which takes etcd's quorum away" {
    eventually on "$PEER" holdfast doctor
    on "$PEER" holdfast upgrade-check
    pids=$(main_pids)
    offer_everything_newer pair
    watch_web
    full_upgrade
    settle
    web_never_left
    no_ping_lost
    all_replaced "$pids" "$(main_pids)"
}

@test "holdfast reboot hands the VIP over, and the other machine keeps it alone" {
    boot=$(boot_id "$HOLDER")
    watch_web
    on "$HOLDER" systemd-run --quiet --no-block holdfast reboot
    eventually has_rebooted "$HOLDER" "$boot"
    settle
    web_moved_to "$PEER"
    had_one_gap
}

@test "the stated limit: both carry while they reach the tiebreaker and not each other, and one yields when they meet" {
    on client nft --file - <<'RULES'
table bridge apart { chain forward { type filter hook forward priority 1; iifname "n*" oifname "n*" drop; }; }
RULES
    eventually carries_alone n1
    eventually carries_alone n2
    # With etcd still apart, only the link can tell them.
    drop_packets n1 input 'tcp sport 2380' 'tcp dport 2380'
    on client nft delete table bridge apart
    eventually carries n1 "${WEB[@]}"
    mentions 'another machine answers for it' messages n2 holdfast-vip
    pass_packets n1
    eventually has_claim_again n1
    carries n1 "${WEB[@]}"
}

@test "a machine that boots alone carries, through a restart of its daemon, and only while the tiebreaker answers" {
    disposable
    lab crash n1
    lab reboot n2
    eventually carries_alone n2
    run -1 on n2 holdfast status
    contains "$output" 'DEGRADED: web: n2 carries it without quorum' 'no quorum'

    watch_addresses "${WEB[@]}"
    on n2 systemctl restart holdfast-vip
    eventually carries_alone n2
    await_renewals 2
    finish_watching
    no_ping_lost

    on client ip link set lan arp off
    eventually carries '' "${WEB[@]}"
    eventually has_problem n2 tiebreaker-silent 192.0.2.100
    on client ip link set lan arp on
    eventually carries n2 "${WEB[@]}"
}
