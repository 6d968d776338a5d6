#!/usr/bin/env bats
# The source of a holder's own connections, routes that outlast nothing, and nodes that cannot route.

load helpers/bats
load helpers/fixture
load helpers/gateway

ROUTES='192.0.2.0/25 scope link src 192.0.2.1N
2001:db8:2::/64 via 2001:db8::100 metric 1024
2001:db8::/80 metric 2048
203.0.113.0/24 via 10.1.0.1
32000: from 192.0.2.50 lookup 100
blackhole 198.51.100.0/24 table 100'

setup() {
    use_fixture routing wire_inside
    place web n1
    eventually is_ready n2 web
    eventually is_ready n3 web
}

wire_inside() {
    local node
    add_eth1
    for node in n1 n2 n3; do on "$node" ip address add "10.1.0.1${node#n}/24" dev eth1; done
}

routes_for_web() { carries "$1" "${WEB[@]}" && prints "$(sort <<<"${ROUTES/N/${1#n}}")" routing "$1"; }

# source_for NODE ADDRESS
source_for() { on "$1" ip -json route get "$2" | jq -er '.[0].prefsrc'; }

keeps_its_source() {
    prints "192.0.2.1${1#n}" source_for "$1" 192.0.2.100 && prints "2001:db8::1${1#n}" source_for "$1" 2001:db8::100
}

@test "a holder connects from its own address, whether the VIP's prefix is longer or shorter than its own" {
    keeps_its_source n1
    on n1 systemctl restart etcd
    omits "$WEB4" on n1 ss --tcp --numeric
    routes_for_web n1

    on n2 sed -i.before -e 's|50/25|50/23|' -e 's|50/80|50/48|' /etc/holdfast/holdfast.toml
    on n2 systemctl reload holdfast-vip
    on n2 ip route add 10.99.0.0/16 via 192.0.3.1 dev eth0 onlink
    place web n2
    keeps_its_source n2
    prints 192.0.2.12 source_for n2 192.0.3.1
    prints 192.0.2.12 source_for n2 10.99.0.1
    on n2 ip route del 10.99.0.0/16
    prints 2001:db8::12 source_for n2 2001:db8:0:1::1
    eventually prints '' routing n1
    on n2 mv /etc/holdfast/holdfast.toml{.before,}
    on n2 systemctl reload holdfast-vip
    eventually routes_for_web n2
}

@test "every route and rule goes with the address of a frozen or a killed daemon, with no audit" {
    arm
    lab each systemctl stop holdfast-audit.timer
    on n1 systemctl kill --signal STOP holdfast-vip
    eventually carries n2 "${WEB[@]}"
    WAIT_LIMIT=15 eventually prints '' routing n1 # before the watchdog brings a new daemon
    on n1 systemctl kill --signal CONT holdfast-vip

    drop_in n2 holdfast-vip Restart=no
    on n2 systemctl kill --signal KILL holdfast-vip
    eventually a_peer_carries_web n2
    eventually prints '' routing n2
    mentions 'web: removed the rule from 192.0.2.50/32' messages n2 holdfast-run
    drop_in n2 holdfast-vip
    on n2 systemctl start holdfast-vip
    lab each systemctl start holdfast-audit.timer
}

@test "a holder says so if nothing would remove its routes, and keeps the VIP" {
    on n1 systemctl stop holdfast-run
    eventually has_problem n1 unit-failed 'holdfast-run.service is not running'
    eventually mentions 'routes would outlast' messages n1 holdfast-vip
    routes_for_web n1
    on n1 systemctl start holdfast-run
    eventually status_holds n1 '.summary.text | startswith("OK")'
}

@test "the VIP goes to the node that can route: past one whose link is down, and one whose kernel would refuse" {
    on n2 ip -6 route add 2001:db8:2::/64 via 2001:db8::99
    eventually has_problem n2 route-missing 'another has the same metric'
    run -1 on n2 holdfast promote web
    contains "$output" 'n2 is not eligible: cannot add the route 2001:db8:2::/64'

    watch_web
    on n1 ip link set eth1-peer down
    eventually routes_for_web n3
    has_problem n1 route-missing 'leaves by eth1, which is down'

    on n2 ip -6 route del 2001:db8:2::/64
    on n3 ip address flush dev eth1
    eventually routes_for_web n2
    finish_watching
    single_holder
    web_carried_by n1 n3 n2
    on n1 ip link set eth1-peer up
    on n3 ip address add 10.1.0.13/24 dev eth1
}

@test "when no node can route the VIP stays, also through restarts, until one can" {
    for node in n2 n3; do
        on "$node" ip link set eth1 down
        eventually is_not_ready "$node" web
    done
    watch_web
    on n1 ip link set eth1 down
    eventually is_not_ready n1 web
    lab each systemctl restart holdfast-vip
    await_renewals 12
    web_never_left
    mentions 'route-missing: web: the route 203.0.113.0/24 via 10.1.0.1 leaves by eth1' on n1 holdfast doctor

    on n3 ip link set eth1 up
    eventually routes_for_web n3
    lab each ip link set eth1 up
}
