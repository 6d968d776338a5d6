# shellcheck shell=bash
# The cluster of fixtures/vms.toml: etcd on a namespace node, and two VMs as the candidates.

declare -gA VM_OF=([bookworm]=n2 [trixie]=n3)
# This is the release_after of the fixture's timing profile, in seconds.
export RELEASE_AFTER=15

start_vm_cluster() {
    local debs suite node guests=()
    debs=$(debian_packages trixie wireguard-go wireguard-tools)
    lab up trixie 1
    lab etcd 1
    install_everywhere "$debs"/*.deb
    on n1 sh -ec 'mkdir /dev/net; mknod /dev/net/tun c 10 200'
    for node in n1 "${VM_OF[@]}"; do
        on n1 wg genkey | tee "$LAB/$node.key" | on n1 wg pubkey >"$LAB/$node.pub"
    done

    mkdir "$LAB/built"
    sed "s|KEY1|$(key_of n1)|" "$(config_of vms)" >"$LAB/built/holdfast.toml"
    quietly "$HOLDFAST" build --config "$LAB/built/holdfast.toml" --out "$LAB/built"
    rm "$LAB"/built/acme-overlay-etcd_*.deb # One member leaves the gate nothing to guard.
    released_claims vms /holdfast | on n1 etcdctl txn
    install_everywhere "$LAB"/built/*.deb

    for suite in "${!VM_OF[@]}"; do guests+=("${VM_OF[$suite]}=$suite"); done
    lab vms "${guests[@]}"
    for node in $(lab nodes); do mesh_config "$node" | put "$node" /etc/wireguard/wg0.conf 600; done
    lab each systemctl start wg-quick@wg0
    for node in "${VM_OF[@]}"; do
        add_vlan "$node"
        add_bond "$node"
    done
}

add_vlan() {
    on "$1" ip -batch - <<BATCH
link add eth0.7 link eth0 up type vlan id 7
address add 198.51.100.1${1#n}/24 dev eth0.7
address add 2001:db8:7::1${1#n}/64 dev eth0.7 nodad
BATCH
}

add_bond() {
    on "$1" ip -batch - <<BATCH
link add bond0 type bond mode active-backup miimon 200
link set eth1 master bond0
link set eth2 master bond0
link set bond0 up
address add 203.0.113.1${1#n}/24 dev bond0
address add 2001:db8:b::1${1#n}/64 dev bond0 nodad
BATCH
}

# Both VMs could carry every VIP, and the kernels agree with the claims.
is_settled() {
    local status claim
    status=$(status_of n1) || return
    # shellcheck disable=SC2016 # jq expands it
    holds "$status" '(.vips | length) as $count | all(.vips[]; .state == "held")
        and all(.nodes[]; .present and (.name == "n1" or (.ready_for | length) == $count))' || return
    while read -ra claim; do
        carries "${claim[@]}" || return
    done < <(jq -r '.vips[] | [.holder, .addresses[]] | join(" ")' <<<"$status")
}
