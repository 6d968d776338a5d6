#!/usr/bin/env bats
# Faults that have cost the users of other VIP tools an outage.
#
# The site has just had a power cut, during a restart of n3's etcd, and n3 has not come back. One
# test needs that to last for minutes, so the others run meanwhile.

load helpers/bats
load helpers/fixture

setup() {
    [[ -d $LAB ]] || start_without_n3
    eventually is_ready n2 web
    place web n1
}

MAIL=192.0.2.51
SIDE=198.51.100.50

start_without_n3() {
    use_fixture incidents add_eth1
    on n3 systemctl stop etcd
    for node in n1 n2 n3; do lab crash "$node"; done

    lab boot n1
    eventually status_holds n1 '.daemon and (.etcd.reachable | not)'
    prints activating property n1 etcd ActiveState
    lab boot n2
    add_eth1
    eventually status_holds n1 'all(.vips[]; .state == "held") and .lock.owner == "n3"'
    eventually holder
}

# lease_of KEY: in hexadecimal.
lease_of() { printf %x "$(on n1 etcdctl get --write-out fields "/holdfast/v1/$1" | sed -n 's/^"Lease" : //p')"; }

has_new_lease() { differ "$2" "$(lease_of "vip/node/$1")" && differ 0 "$(lease_of "vip/node/$1")"; }

neighbour() { on client ip -json neighbour show "$1" dev lan | jq -c '.[0] | [.lladdr, has("router")]'; }

# How far the date on web's claim is from the true time, to the nearest hour.
hours_ahead() { echo $((($(date --date "$(vip_field n1 web since)" +%s) - EPOCHSECONDS + 5400) / 3600 - 1)); }

@test "self-repair: the addresses that a restart of systemd-networkd deletes are put back, in the same epoch" {
    put n1 /run/systemd/network/eth0.network <<'NETWORK'
[Match]
Name=eth0
[Network]
Address=192.0.2.11/24
Address=2001:db8::11/64
IPv6AcceptRA=no
NETWORK
    on n1 systemctl start systemd-networkd
    eventually mentions '(configured' on n1 networkctl status eth0
    eventually carries n1 "${WEB[@]}"

    watch_web
    on n1 systemctl restart systemd-networkd
    eventually mentions '(configured' on n1 networkctl status eth0
    await_renewals 2
    finish_watching
    seen '.removals > 0 and all(.addresses[]; (.carriers | unique) == ["n1"] and .holders == ["n1"])'
    prints "$EPOCH" epoch
    on n1 systemctl stop systemd-networkd.socket systemd-networkd
}

@test "releasing one of two VIPs of a subnet keeps the other and the node's own, with promote_secondaries off" {
    on n1 sysctl --write net.ipv4.conf.{all,eth0}.promote_secondaries=0
    place mail n1
    for pair in "web $MAIL" "mail $WEB4"; do
        lab watch 192.0.2.11 "${pair#* }" --ping 0
        place "${pair% *}" n2
        place "${pair% *}" n1
        finish_watching
        seen '.removals == 0 and all(.addresses[]; .carriers == ["n1"])'
    done
}

@test "a holder resigns the VIP whose link goes down or loses carrier, while etcd answers on another" {
    watch_web "$SIDE" --ping 0
    for link in eth1 eth1-peer; do
        place side n1
        on n1 ip link set "$link" down
        eventually carries n2 "$SIDE"
        mentions 'eth1 is down' reason_of side n1
        on n1 ip link set "$link" up
    done
    finish_watching
    single_holder
    web_carried_by n1
}

@test "an IPv6 takeover overrides a warm neighbour cache, and says Router only where forwarding is on" {
    lab watch # ends any pings, whose failure would make the client ask
    on n2 sysctl --write net.ipv6.conf.eth0.forwarding=1
    on client ip neighbour replace "$WEB6" dev lan lladdr "$(mac_of n1)" nud reachable
    place web n2
    eventually prints "[\"$(mac_of n2)\",true]" neighbour "$WEB6"
    place web n1
    eventually prints "[\"$(mac_of n1)\",false]" neighbour "$WEB6"
}

@test "stepping the wall clock by an hour, either way, changes nothing" {
    cc -shared -fPIC -o "$BATS_TEST_TMPDIR/step.so" "$FIXTURES/clock/step.c"
    for node in n1 n2; do
        put "$node" /usr/local/lib/step.so <"$BATS_TEST_TMPDIR/step.so"
        drop_in "$node" holdfast-vip Environment=LD_PRELOAD=/usr/local/lib/step.so
        on "$node" systemctl restart holdfast-vip
    done
    eventually is_ready n2 web
    watch_web
    for hours in 1 -1; do
        put n1 /etc/clock-step <<<$((hours * 3600))
        put n2 /etc/clock-step <<<$((hours * -3600))
        await_renewals 4
    done
    web_never_left

    # Each daemon dates its claim by the clock that it sees.
    place web n2
    prints 1 hours_ahead
    place web n1
    prints -1 hours_ahead
    lab each rm /etc/clock-step
}

@test "hitless upgrade: with the etcd endpoint in use black-holed, the holder renews through another, also across a restart" {
    eventually mentions 127.0.0.1:2379 on n1 sh -c 'ss --tcp --numeric --processes | grep holdfast'
    watch_web
    on n1 nft -f - <<'RULES'
table ip hole {
    chain input {
        type filter hook input priority 0
        iif lo tcp dport 2379 counter drop
    }
}
RULES
    await_renewals 10 # more than a lifetime
    on n1 systemctl restart holdfast-vip
    await_renewals 10
    omits 'packets 0 ' on n1 nft list table ip hole
    on n1 nft delete table ip hole
    web_never_left
}

@test "a holder whose live lease is revoked gets another, and keeps the VIP" {
    watch_web
    lease=$(lease_of vip/node/n1)
    on n1 etcdctl lease revoke "$lease"
    eventually has_new_lease n1 "$lease"
    await_renewals 14 # longer than a challenge takes
    web_never_left
}

@test "single holder: when a frozen holder's live lease is revoked, a peer still waits out the address" {
    disarm
    watch_web
    frozen=("$(main_pid n1 holdfast-vip)" "$(helper_pid n1)")
    lease=$(lease_of vip/node/n1)
    on n1 kill -STOP "${frozen[@]}"
    on n1 etcdctl lease revoke "$lease"
    carries n1 "${WEB[@]}"
    eventually carries n2 "${WEB[@]}"
    on n1 kill -CONT "${frozen[@]}"
    eventually is_ready n1 web
    web_moved_to n2
    seen '.overlaps == 0'
    open_port
}

@test "quorum kept: the lock of a member that never returns expires, and the gate goes on waiting for it" {
    WAIT_LIMIT=180 eventually status_holds n1 '.etcd.reachable and .lock == null'
    run -16 gate n1 stop --wait 1
    contains "$output" 'voter n3'
    lacks "$output" lock
}

@test "self-repair: after a power cut, a node that boots minutes late joins, and nothing has been restarting" {
    WAIT_LIMIT=180 eventually status_holds n1 '.etcd.reachable and .lock == null' # two minutes
    watch_web
    lab boot n3
    eventually is_ready n3 web
    settle
    web_never_left
    for node in n1 n2 n3; do
        prints 0 automatic_restarts "$node" etcd
        omits 'Scheduled restart' messages "$node" holdfast-vip
        eventually prints running on "$node" systemctl is-system-running
    done
}
