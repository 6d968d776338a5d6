#!/usr/bin/env bats
# A VIP on an active-backup bond of eth1 and eth2. QEMU pulls the cables.

load helpers

setup() { use_vip bond; }

active_slave() { on "$HOLDER" cat /sys/class/net/bond0/bonding/active_slave; }

# set_carrier true|false INTERFACE...
set_carrier() {
    local interface
    for interface in "${@:2}"; do lab qmp "$HOLDER" set_link "name: \"$interface\", up: $1"; done
}

has_failed_over() { differ "$1" "$(active_slave)"; }

@test "a VIP on a bond answers there, and its move is announced there" {
    is_on_interface "$HOLDER" bond0
    moves_with_announcement bond0
}

@test "a VIP stays where it is when its bond changes slaves" {
    slave=$(active_slave)
    watch_web
    set_carrier false "$slave"
    eventually has_failed_over "$slave"
    eventually is_answered
    web_never_left
    note "$(jq -c '{pings_sent, pings_lost, longest_gap_ms}' <<<"$SEEN")"
    set_carrier true "$slave"
}

# The bond is told to announce nothing itself, and the daemon's next announcement is an hour away.
@test "a bond's change of slaves is announced at once" {
    on "$HOLDER" sh -ec "sed -i '/^\\[cluster\\]/a announce_every = \"1h\"' /etc/holdfast/holdfast.toml; systemctl restart holdfast-vip"
    on "$HOLDER" ip link set bond0 type bond num_grat_arp 0
    watch_web --ping 0
    await_renewals 6
    finish_watching
    on client ip neighbour replace "$WEB4" lladdr 02:00:00:00:09:09 dev bonds nud stale
    slave=$(active_slave)
    set_carrier false "$slave"
    eventually mentions "lladdr $(on "$HOLDER" cat /sys/class/net/bond0/address)" on client ip neighbour show "$WEB4"
    set_carrier true "$slave"
    on "$HOLDER" ip link set bond0 type bond num_grat_arp 1
    on "$HOLDER" sh -ec "sed -i '/^announce_every/d' /etc/holdfast/holdfast.toml; systemctl restart holdfast-vip"
}

@test "self-repair: the peer takes over when the holder's bond loses every slave" {
    watch_web
    set_carrier false eth1 eth2
    eventually carries "$PEER" "${WEB[@]}"
    eventually is_answered
    web_moved_to "$PEER"

    set_carrier true eth1 eth2
    settle
    move_to "$HOLDER"
    eventually is_answered
}
