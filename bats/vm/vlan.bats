#!/usr/bin/env bats
# A VIP on eth0.7. The client sees only the frames that have that tag.

load helpers

setup() { use_vip vlan; }

@test "a VIP on a VLAN answers there, and its move is announced there" {
    is_on_interface "$HOLDER" eth0.7
    moves_with_announcement eth0.7
}

@test "self-repair: the peer takes over when the holder's VLAN is deleted, and a new one is used" {
    watch_web
    on "$HOLDER" ip link delete eth0.7
    eventually carries "$PEER" "${WEB[@]}"
    eventually is_answered
    web_moved_to "$PEER"

    add_vlan "$HOLDER"
    settle
    move_to "$HOLDER"
    is_on_interface "$HOLDER" eth0.7
    eventually is_answered
}
