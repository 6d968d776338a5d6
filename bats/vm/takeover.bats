#!/usr/bin/env bats
# The fence on each kind of link. The holder's daemon freezes, and its kernel keeps the addresses.

load helpers

CGROUP=/sys/fs/cgroup/system.slice/holdfast-vip.service

teardown_file() {
    local node
    [[ ! -d $LAB ]] || for node in "${VM_OF[@]}"; do
        on "$node" sh -ec "sed -i '/^mac = /d' /etc/holdfast/holdfast.toml; systemctl restart holdfast-vip"
    done
}

# use_armed_vip NAME
use_armed_vip() {
    use_vip "$1"
    eventually status_holds "$HOLDER" ".vips[] | select(.name == \"$1\") | .armed and .heir == \"$PEER\""
}

# heir_follows_frozen_holder [COMMAND...]: the command runs as soon as the daemon is frozen.
# Ends the observation. Both kernels had the addresses, so only the fence can have kept one quiet.
heir_follows_frozen_holder() {
    on "$HOLDER" sh -c "echo 1 >$CGROUP/cgroup.freeze"
    "${@:-true}"
    eventually carries "$PEER" "${WEB[@]}"
    on "$HOLDER" sh -c "echo 0 >$CGROUP/cgroup.freeze"
    finish_watching
    web_carried_by "$HOLDER" "$PEER"
    seen 'all(.addresses[]; .overlaps == 1)'
    note "both kernels had $WEB4 for $(jq ".addresses[\"$WEB4\"].overlap_s" <<<"$SEEN") s"
}

# is_fenced_on VIP [COMMAND...]
is_fenced_on() {
    use_armed_vip "$1"
    watch_web
    await_renewals 1
    heir_follows_frozen_holder "${@:2}"
    single_holder
    web_answered_by "$HOLDER" "$PEER"
    eventually is_answered
}

# Prints when the last ping that got an answer was sent.
last_answered() {
    jq --exit-status --slurp --arg address "$1" 'map(select(.address == $address))
        | (map(select(.kind == "Pong").number) | max) as $last | .[] | select(.kind == "Ping" and .number == $last).at' \
        "$LAB/history"
}

@test "single holder: the fence silences a frozen holder on a plain link" { is_fenced_on web; }

@test "single holder: the fence silences a frozen holder on a VLAN" { is_fenced_on vlan; }

@test "single holder: the fence silences a frozen holder on a bond" { is_fenced_on bond; }

# add_nic NUMBER: gives the holder a further interface on the lab's network.
add_nic() { on "$HOLDER" ip link add "nic$1" link eth0 address "02:00:00:00:e$1:1${HOLDER#n}" up type macvlan; }

@test "single holder: the fence silences a frozen holder on a second interface, and on one that comes later" {
    use_armed_vip web
    add_nic 1
    eventually mentions holdfast-fence on "$HOLDER" tc filter show dev nic1 egress
    is_fenced_on web add_nic 2
    on "$HOLDER" nft list ruleset | on "$HOLDER" unshare --net nft --file -
    on "$HOLDER" ip -batch - <<<$'link delete nic1\nlink delete nic2'
    on client ip neighbour flush dev lan
}

# This link has no ARP. n1's daemon is stopped, so n1 goes on sending its pings to the old holder.
@test "single holder: the fence silences a frozen holder on WireGuard" {
    use_armed_vip mesh
    eventually steers_web_to "$HOLDER"
    watch_web --from n1
    on n1 systemctl stop holdfast-vip
    await_renewals 2
    heir_follows_frozen_holder
    contains "$(allowed n1)" "$(key_of "$HOLDER") $WEB4/32" "$(key_of "$HOLDER") $WEB6/128"
    for address in "${WEB[@]}"; do
        holds "$(last_answered "$address")" ". < $(times_of "$PEER" "$address" true | sed -n 1p)"
    done
    on n1 systemctl start holdfast-vip
    eventually steers_web_to "$PEER"
}

@test "a virtual MAC moves with its VIP on a plain link, a VLAN and a bond" {
    local -A macs=([web]=00:00:5e:00:01:01 [vlan]=00:00:5e:00:01:02 [bond]=00:00:5e:00:01:03)
    use_armed_vip web
    for node in "${VM_OF[@]}"; do
        for vip in "${!macs[@]}"; do
            on "$node" sed -i "/^name = \"$vip\"/a mac = \"${macs[$vip]}\"" /etc/holdfast/holdfast.toml
        done
        on "$node" systemctl restart holdfast-vip
    done
    for vip in "${!macs[@]}"; do
        use_vip "$vip"
        for node in "$HOLDER" "$PEER"; do
            move_to "$node"
            on client ip neighbour flush dev "${LINK_OF[$vip]}"
            eventually is_answered
            for address in "${WEB[@]}"; do mentions "lladdr ${macs[$vip]}" on client ip neighbour show "$address"; done
        done
    done
}
