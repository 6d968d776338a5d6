#!/usr/bin/env bats
# keepalived and the imported holdfast must give the same holder, addresses, routes and notify calls.

load ../helpers/bats
load ../helpers/fixture
load compare

proxy() {
    start n1
    calls n1 'nobody down' 'root up'
    start n2
    calls n2 'nobody down'
    carries n1 "${WEB[@]}"
    same_kernels n1 n2

    on n1 touch /run/sick
    calls n1 'nobody down'
    calls n2 'root up'
    carries n2 "${WEB[@]}"
    same_kernels n1 n2

    on n1 rm /run/sick
    calls n1 'root up'
    calls n2 'nobody down'
    same_kernels n1 n2

    lab crash n1
    calls n2 'root up'
    same_kernels n2
}

@test "a weighted script, a label, two users and preemption" {
    compare proxy proxy
    contains "$(<imported)" 'verdict: behaves the same'
}

# add_inside NODE NAME: a second interface on the same segment.
add_inside() {
    on "$1" sh -ec "ip link add $2 link eth0 up type macvlan; ip address add 10.0.0.1${1#n}/24 dev $2"
}

gateway() {
    local told='root GROUP gateway'
    add_inside n1 eth1
    add_inside n2 ens4
    start n1
    calls n1 "$told BACKUP 0" "$told MASTER 0"
    start n2
    calls n2 "$told BACKUP 0"
    carries n1 192.0.2.50 198.51.100.50 10.0.0.1
    same_kernels n1 n2

    on n1 ip link set eth1 down
    calls n1 "$told FAULT 0"
    calls n2 "$told MASTER 0"
    carries n2 192.0.2.50 198.51.100.50 10.0.0.1
    same_kernels n1 n2
    contains "$(kernel_of n2)" '["ens4","10.0.0.1",24,' '"10.1.0.0/16","10.0.0.254","ens4"' '[16384,"10.0.0.0",24,"100"]'

    on n1 ip link set eth1 up
    calls n1 "$told BACKUP 0" "$told MASTER 0"
    calls n2 "$told BACKUP 0"
    same_kernels n1 n2
}

@test "a sync group with routes and a rule, on interfaces that the nodes name differently" {
    compare gateway gateway
}

database() {
    local told='root INSTANCE db'
    start n1
    calls n1 "$told BACKUP 100" "$told MASTER 100"
    start n2
    calls n2 "$told BACKUP 90"

    on n1 touch /run/sick
    calls n1 "$told FAULT 100"
    calls n2 "$told MASTER 90"
    same_kernels n1 n2

    on n1 rm /run/sick
    calls n1 "$told BACKUP 100"
    carries n2 "$WEB4"
    same_kernels n1 n2

    stop n1
    calls n1 "$told STOP 100"
    on n1 systemctl start "${PROGRAM/holdfast/holdfast-vip}"
    calls n1 "$told BACKUP 100"

    stop n2
    calls n2 "$told STOP 90"
    calls n1 "$told MASTER 100"
    same_kernels n1 n2
}

@test "nopreempt, and a notify script that hears of every state with its node's priority" {
    compare database database
}

uplink() {
    add_inside n1 eth1
    add_inside n2 eth1
    # The script is defined too late to count.
    on n1 touch /run/sick
    start n1
    calls n1 'root up'
    start n2
    same_kernels n1 n2

    on n1 ip link set eth1 down
    calls n1 'root fault'
    calls n2 'root up'
    same_kernels n1 n2

    on n1 ip link set eth1 up
    calls n1 'root up'
    eventually carries n1 "$WEB4"
    same_kernels n1
}

@test "a route's interface is tracked, and a script that is defined too late is not" {
    compare uplink uplink
}

answers_with() { on client ip neighbour flush to "$1" && on client ping -c 1 -W 1 "$1" && prints "$2" neighbour_mac "$1"; }

spread() {
    put_everywhere services
    lab each systemctl disable --quiet --now haproxy
    start n1
    calls n1 'root one'
    eventually on n1 systemctl is-active haproxy
    start n2
    eventually carries n2 192.0.2.51
    carries n1 192.0.2.50
    eventually on n2 systemctl is-active haproxy
    eventually prints inactive property n1 haproxy ActiveState
    eventually answers_with 192.0.2.50 00:00:5e:00:01:32

    lab crash n1
    calls n2 'root one'
    eventually answers_with 192.0.2.50 00:00:5e:00:01:32
}

@test "opposite priorities, a virtual MAC, and a service that runs on the master only" {
    compare spread spread
}

# The lab's kernel need not have IPVS, so keepalived only reads the file.
@test "keepalived accepts the config that keeps only the load balancing" {
    disposable
    cd "$BATS_TEST_TMPDIR"
    "$HOLDFAST" import "$BATS_TEST_DIRNAME/sites/balancer.conf"
    omits vrrp cat keepalived-lvs.conf
    mentions 'lvs_sync_daemon eth0 id 50' cat keepalived-lvs.conf
    lab up trixie 1
    put n1 /etc/keepalived/keepalived.conf 600 <keepalived-lvs.conf
    on n1 keepalived --config-test
}
