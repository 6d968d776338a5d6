#!/usr/bin/env bats
# What moves with a VIP besides a bare address: subnets, routes, rules, a follower, a MAC and units.

load helpers/bats
load helpers/fixture
load helpers/gateway

setup() {
    use_fixture gateway wire_provider
    place web n1
    eventually serves n1
    SINCE=$(now)
}

# source_for NODE ADDRESS
source_for() { on "$1" ip -json route get "$2" | jq -er '.[0].prefsrc'; }

# has_copy NODE ADDRESS CONDITION: the node has one copy of the address, of which that is true.
has_copy() { holds "$(on "$1" ip -json address show to "$2")" "[.[].addr_info[] | select(.local)] | length == 1 and (.[0] | $3)"; }

# The client sends to the virtual MAC whatever it hears, as one that ignores announcements does.
pin_virtual_mac() {
    local address
    for address in "${WEB[@]}"; do
        on client ip neighbour replace "$address" lladdr "$VIRTUAL_MAC" dev lan nud "${1:-permanent}"
    done
}

@test "everything moves in one step, and the units run only while their addresses are there" {
    has_copy n1 192.0.2.50 '.prefixlen == 24 and .label == "eth0:web"'
    on client ip neighbour flush dev lan
    answers_by_virtual_mac
    answers fe80::50%lan
    prints 192.0.2.11 source_for n1 192.0.2.100
    prints 2001:db8::11 source_for n1 2001:db8::100
    on n2 systemctl start lease
    is_bare n2

    pin_virtual_mac
    watch_web "${OUTSIDE[0]}"
    eventually is_ready n2 web
    prints "n2 carries web, outside, epoch $((EPOCH + 1))" on n2 holdfast promote outside
    eventually serves n2
    answers_by_virtual_mac
    answers 203.0.113.1 n2
    eventually answers 2001:db8:2::1 n2
    finish_watching
    single_holder
    web_answered_by n1 n2
    carried_by "${OUTSIDE[0]}" n1 n2
    prints 'stop with 1' lease_said n1 "$SINCE"
    prints 'start with 1' lease_said n2 "$SINCE"
    pin_virtual_mac stale

    status_holds n2 '.problems == [] and (.vips[1] | .name == "outside" and .follows == "web" and .holder == "n2"
        and .interface == "uplink-to-the-provider" and .routes[0] == "default via 198.51.100.1")'
    prints 1 metric n2 'vip_holder{vip="outside"}'
    on n2 holdfast doctor --ignore open-etcd
}

@test "self-repair: a route, a rule, a unit and an address that something else removes all come back" {
    pid=$(main_pid n1 lease)
    for change in 'route del default' '-6 route del default' 'rule del table 100' \
        'address del 198.51.100.50/24 dev wan1' 'address del 192.0.2.50/24 dev eth0'; do
        # shellcheck disable=SC2086 # these are several words
        on n1 ip $change
        eventually has_all n1
    done
    mentions 'outside: added the route default via 198.51.100.1' messages n1 holdfast-vip --since "$SINCE"
    prints "$pid" main_pid n1 lease
    on n1 systemctl stop lease
    eventually has_restarted n1 lease "$pid"

    on n1 ip -6 route replace default via 2001:db8:1::2
    eventually has_problem n1 route-missing 'another has the same metric'
    mentions 'cannot add the route default via 2001:db8:1::1' on n1 holdfast doctor
    eventually has_all n2
    on n1 ip -6 route del default
    eventually is_ready n1 web
}

@test "a VIP takes no other address of its subnet with it, and gives way to the node's own as a source" {
    place spare n1
    place web n2
    place web n1
    on n1 sysctl -qw net.ipv4.conf.{all,wan1}.promote_secondaries=0
    has_copy n1 198.51.100.50 .secondary
    watch_web 198.51.100.50
    place spare n3
    finish_watching
    stayed_on n1 198.51.100.50

    on n1 ip address add 198.51.100.11/24 dev wan1
    eventually prints 198.51.100.11 source_for n1 198.51.100.1
    eventually serves n1
    on n1 ip address del 198.51.100.11/24 dev wan1
    eventually serves n1
}

@test "a follower's link moves the whole VIP, but only after its debounce; and a changed link is announced" {
    watch_web
    on client ip link set wan-n1 down
    eventually mentions linkdown on n1 ip route
    await_renewals 1
    on client ip link set wan-n1 up
    web_never_left

    answers 198.51.100.50
    on n1 ip link set wan1 address 02:00:00:00:02:01
    eventually mentions 02:00:00:00:02:01 on client ip neighbour show 198.51.100.50

    on client ip link set wan-n1 down
    eventually a_peer_carries_web n1
    eventually serves "$(holder)"
    prints 'not eligible: wan1 is down' reason_of web n1
    on client ip link set wan-n1 up
}

@test "a frozen holder loses the MAC at once, and its units and routes when its address expires" {
    arm
    pin_virtual_mac
    watch_web
    on n1 systemctl kill --signal STOP holdfast-vip
    eventually has_all "$HEIR"
    answers_by_virtual_mac
    eventually prints inactive property n1 lease ActiveState
    eventually is_bare n1
    on n1 systemctl kill --signal CONT holdfast-vip
    finish_watching
    single_holder
    web_answered_by n1 "$HEIR"
    pin_virtual_mac stale
    eventually serves "$HEIR"
}

@test "hitless upgrade: nothing moves or restarts, also while nodes have other prefixes and routes" {
    eventually is_armed
    pid=$(main_pid n1 lease)
    supervisor=$(main_pid n1 holdfast-run)
    offer_bumped 1 "$(packages gateway)"/acme-overlay-vip*.deb
    pin_virtual_mac
    watch_web "${OUTSIDE[0]}"
    full_upgrade
    web_never_left
    always_answered "${OUTSIDE[0]}"
    no_ping_lost
    pin_virtual_mac stale
    has_restarted n1 holdfast-run "$supervisor"
    serves n1

    on n1 sed -i.before -e 's|2.50/24|2.50/25|' -e 's/^metric = 5/metric = 6/' /etc/holdfast/holdfast.toml
    mentions 'route 203.0.113.0/24 via 198.51.100.1 src 198.51.100.50 metric 6 table 100' \
        on n1 holdfast plan --from /etc/holdfast/holdfast.toml.before
    on n1 systemctl reload holdfast-vip
    eventually has_copy n1 192.0.2.50 '.prefixlen == 25'
    own_source='192.0.2.0/25 scope link src 192.0.2.11'
    eventually prints "$(printf '%s\n' "${ROUTING/metric 5/metric 6}" "$own_source" | sort)" routing n1
    on n1 mv /etc/holdfast/holdfast.toml{.before,}
    on n1 systemctl reload holdfast-vip
    eventually has_copy n1 192.0.2.50 '.prefixlen == 24'
    eventually serves n1
    prints "$pid" main_pid n1 lease
    prints "$EPOCH" epoch
}

@test "a unit that fails to start moves the VIP on, and a stop or a shutdown ends the units first" {
    disposable
    on n2 touch /run/lease-broken
    eventually is_ready n2 web
    run on n2 holdfast promote web
    eventually has_problem n2 unit-failed 'lease.service did not start'
    eventually has_all n1
    is_not_ready n2 web

    since=$(now)
    on n1 systemctl stop holdfast-vip
    prints 'stop with 1' lease_said n1 "$since"
    eventually serves n3
    on n1 systemctl start holdfast-vip
    eventually is_ready n1 web
    lab poweroff n3
    prints 'start with 1,stop with 1' lease_said n3 "$since"
    eventually has_all n1
}
