#!/usr/bin/env bats
# The demo's upgrade, with the VIPs of eth0, the VLAN and the bond on the VM under test.

load helpers

setup() { use_vip web; }

daemon_pids() {
    local node unit pid
    for node in $(lab nodes); do
        for unit in holdfast-vip holdfast-wireguard; do
            pid=$(main_pid "$node" "$unit")
            echo "$node: $unit $pid"
        done
    done
}

claims() { status_of n1 | jq -ec '[.vips[] | {name, holder, epoch}]'; }

@test "hitless upgrade: apt full-upgrade on every node at once, under pings" {
    for vip in vlan bond; do use_vip "$vip"; done
    # shellcheck disable=SC2034 # installed_versions reads it
    UPGRADED_PACKAGES=(holdfast acme-overlay-vip)
    offer_bumped "$EPOCHSECONDS" "$LAB"/built/*.deb
    mapfile -t WEB < <(status_of n1 | jq -r '.vips[] | select(.name != "mesh") | .addresses[]')
    versions=$(installed_versions)
    pids=$(daemon_pids)
    before=$(claims)
    eventually is_answered
    lab watch "${WEB[@]}" --ping 200

    full_upgrade

    settle
    await_renewals 2
    finish_watching
    all_replaced "$versions" "$(installed_versions)"
    all_replaced "$pids" "$(daemon_pids)"
    stayed_on "$HOLDER" "${WEB[@]}"
    prints "$before" claims
    seen '.pings_sent > 0 and .pings_lost == 0'
    note "$(jq -c '{pings_sent, pings_lost, longest_gap_ms}' <<<"$SEEN")"
}
