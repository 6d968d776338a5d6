# shellcheck shell=bash
# These helpers build a whole cluster, and ask where its VIPs are.

# Gives this process a lab of its own, which ends when the process does at the latest.
own_lab() { export LAB=$LAB_CACHE/run-$$ LAB_OWNER=$$; }

# install_three CONFIG SUITE: the first claim is still to come.
install_three() {
    local debs
    debs=$(packages "$1")
    lab up "$2" 3
    lab etcd 3
    install_everywhere "$debs"/*.deb
}

install_site() {
    local debs
    debs=$(packages site)
    lab up trixie 4
    lab etcd 3
    start_services
    install_everywhere "$debs"/*.deb
}

start_services() {
    put_everywhere services
    lab each systemctl --quiet enable --now haproxy slow
}

# start_cluster example|site
start_cluster() {
    restore_cluster "$1" save_cluster "$1"
    settle
}

# restore_cluster NAME COMMAND...: boots the disks that `COMMAND... DIRECTORY` has saved, now or earlier.
# So only the first use pays for the install and the first claim. Sets DISKS to that directory.
restore_cluster() {
    DISKS=$(cached "$1-disks-$(basename "$(lab image "${SUITE:-trixie}")")" "${@:2}")
    lab restore "$DISKS"
}

save_cluster() {
    if [[ $1 == site ]]; then install_site; else install_three "$1" trixie; fi >/dev/null
    newer_packages "$1" >/dev/null # while the first claim takes its time
    save_disks "$2"
}

# save_disks DIRECTORY: and ends the lab.
save_disks() {
    settle
    lab each systemctl stop holdfast-vip # a released claim is taken with no wait
    lab save "$1"
    lab down
}

# status_of NODE: its JSON, whether or not it can read etcd.
status_of() { on "$1" holdfast status --json || (($? == 1)); }

# status_holds NODE CONDITION
status_holds() { holds "$(status_of "$1")" "$2"; }

# history_holds NODE CONDITION: of the list of moves.
history_holds() { holds "$(on "$1" holdfast history --json | jq .moves)" "$2"; }

# vip_field NODE VIP FIELD
vip_field() { status_of "$1" | jq -er ".vips[] | select(.name == \"$2\") | .$3"; }

# epoch [NODE]: of "web".
epoch() { vip_field "${1:-n1}" web epoch; }

# Prints the one node whose kernel has web's first address.
holder() {
    local nodes
    nodes=$(lab carriers "$WEB4")
    [[ $nodes == n[1-9] ]] || fail "expected one holder, found '$nodes'" || return
    echo "$nodes"
}

# carries NODE ADDRESS...: it does, and no other node does. An empty NODE means nobody.
carries() {
    local address nodes
    for address in "${@:2}"; do
        nodes=$(lab carriers "$address") && equal "$address on $nodes" "$address on $1" || return
    done
}

# carries_none NODE ADDRESS...
carries_none() {
    local address
    for address in "${@:2}"; do omits "$1" lab carriers "$address" || return; done
}

a_peer_carries_web() { differ "$1" "$(holder)" && carries "$(holder)" "${WEB[@]}"; }

# Every node takes part, etcd is whole and unlocked, and the kernels agree with the claims.
is_settled() {
    local status claim
    status=$(status_of n1) || return
    holds "$status" '.lock == null and all(.nodes[]; .present) and all(.vips[]; .state == "held")' || return
    while read -ra claim; do
        carries "${claim[@]}" || return
    done < <(jq -r '.vips[] | [.holder, .addresses[]] | join(" ")' <<<"$status")
    on n1 holdfast upgrade-check
}

settle() { eventually is_settled; }

# is_ready NODE VIP
is_ready() { status_holds "$1" "any(.nodes[]; .name == \"$1\" and any(.ready_for[]; . == \"$2\"))"; }

# place VIP NODE
place() {
    eventually is_ready "$2" "$1"
    on "$2" holdfast promote "$1"
}
