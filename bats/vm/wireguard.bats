#!/usr/bin/env bats
# A VIP on wg0, which is the kernel's WireGuard on the VMs and wireguard-go on n1.

load helpers

setup() { use_vip mesh; }

# is_served_by NODE: every node's AllowedIPs are its config's and the VIP's, and the others reach it.
is_served_by() {
    local node address
    carries "$1" "${WEB[@]}" && steers_web_to "$1" || return
    for node in "$HOLDER" "$PEER"; do
        for address in "${WEB[@]}"; do on "$node" ping -c 1 -W 2 "$address" || return; done
    done
}

peers_on() { on "$1" wg show wg0 peers | sort; }

@test "the kernel's AllowedIPs follow the holder, from no peer to one, to another and back" {
    mentions '"info_kind":"wireguard"' on "$HOLDER" ip -details -json link show wg0
    peers=$(peers_on "$HOLDER")
    for node in "$HOLDER" "$PEER" n1 "$HOLDER"; do
        move_to "$node"
        eventually is_served_by "$node"
    done
    prints "$peers" peers_on "$HOLDER"
    # The doctor reads the kernel's peers too, and finds fault only with the lab's lone etcd member.
    run -1 on "$HOLDER" holdfast doctor --ignore open-etcd
    contains "$output" too-few-voters 'found 1 mistake'
}

@test "self-repair: the kernel's interface is re-created, or its config is reloaded" {
    move_to "$PEER"
    for action in restart reload; do
        on "$HOLDER" systemctl "$action" wg-quick@wg0
        eventually is_served_by "$PEER"
    done
}
