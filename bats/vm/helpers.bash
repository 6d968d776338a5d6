# shellcheck shell=bash
# Loaded by every test file here. All the tests share one lab, until one fails.
bats_require_minimum_version 1.5.0

# shellcheck source=bats/helpers/all.bash
source "$BATS_TEST_DIRNAME/../helpers/all.bash"
# shellcheck source=bats/helpers/debian.bash
source "$CHECKOUT/bats/helpers/debian.bash"
# shellcheck source=bats/helpers/fixture.bash
source "$CHECKOUT/bats/helpers/fixture.bash"
# shellcheck source=bats/helpers/mesh.bash
source "$CHECKOUT/bats/helpers/mesh.bash"
# shellcheck source=bats/vm/cluster.bash
source "$CHECKOUT/bats/vm/cluster.bash"

PATH=$CHECKOUT/bats/vm:$PATH
FIXTURES=$CHECKOUT/bats/vm/fixtures
WAIT_LIMIT=120
# Each answer to a ping costs an emulated guest dearly.
PING_EVERY=100
# The client asks for each VIP on this link. The mesh has no ARP.
declare -gA LINK_OF=([web]=lan [vlan]=vlan7 [bond]=bonds)

# use_vip NAME: puts the VIP on the VM under test, which is HOLDER. The other VM is PEER.
# The helpers that speak of "web" then mean this VIP.
use_vip() {
    local node
    VIP=$1
    export ASK_ON=${LINK_OF[$VIP]:-lan} ASK_EVERY=${LINK_OF[$VIP]:+50}
    HOLDER=${VM_OF[${HOLDER_SUITE:?use bats/vm/run}]}
    for node in "${VM_OF[@]}"; do [[ $node == "$HOLDER" ]] || PEER=$node; done
    if [[ ! -d $LAB ]]; then
        start_vm_cluster >"$BATS_TEST_TMPDIR/start"
        for node in "${VM_OF[@]}"; do note "$node runs $(on "$node" uname -rv)"; done
    fi
    settle
    mapfile -t WEB < <(vip_field n1 "$VIP" 'addresses[]')
    WEB4=${WEB[0]} WEB6=${WEB[1]}
    move_to "$HOLDER"
}

# For the tests of an address's lifetime, which must call open_port_on_nodes as they end.
use_unarmed_web() {
    use_vip web
    close_port_on_nodes
    eventually is_unarmed
    move_to "$HOLDER"
}

epoch() { vip_field n1 "$VIP" epoch; }

move_to() {
    [[ $(holder) == "$1" ]] || on n1 holdfast promote "$VIP" --to "$1"
    eventually carries "$1" "${WEB[@]}"
}

is_answered() {
    local address
    for address in "${WEB[@]}"; do on client ping -c 1 -W 2 "$address" || return; done
}

# client_sends_to NODE INTERFACE: the client's neighbour table has that interface's MAC for the VIP.
client_sends_to() {
    local mac address
    mac=$(on "$1" cat "/sys/class/net/$2/address") || return
    for address in "${WEB[@]}"; do
        contains "$(on client ip neighbour show "$address")" "lladdr $mac" || return
    done
}

# interfaces_with NODE ADDRESS: asks the guest itself.
interfaces_with() { on "$1" ip -oneline address show to "$2" | awk '{ print $2 }'; }

# is_on_interface NODE INTERFACE
is_on_interface() { prints "$2" interfaces_with "$1" "$WEB4" && prints "$2" interfaces_with "$1" "$WEB6"; }

# moves_with_announcement INTERFACE: the VIP goes from HOLDER to PEER, and the client hears of it.
# The client sends nothing meanwhile, so only an announcement can change its table.
moves_with_announcement() {
    eventually is_answered
    client_sends_to "$HOLDER" "$1"
    watch_web --ping 0
    move_to "$PEER"
    eventually client_sends_to "$PEER" "$1"
    eventually is_answered
    await_renewals 1
    web_moved_to "$PEER"
}

# times_of NODE ADDRESS true|false: when its kernel added or renewed the address, or removed it.
times_of() {
    jq --arg node "$1" --arg address "$2" --argjson present "$3" \
        'select(.node == $node and .address == $address and .present == $present) | .at' "$LAB/history"
}

# seconds_between FROM TO
seconds_between() { jq -n "($2 - $1) * 100 | round / 100"; }

# Prints a figure beside the test's result.
note() { echo "# $*" >&3; }

teardown() {
    local node
    [[ -z ${BATS_TEST_COMPLETED:-} && -d $LAB ]] || return 0
    printf '\n--- timeline\n%s\n--- lab\n%s\n' "$(lab timeline | grep -v 'silent for 0\.' | tail -n 60)" "$(<"$LAB/log")"
    for node in "${VM_OF[@]}"; do
        printf '\n--- console and journal of %s\n' "$node"
        lab console "$node" | tail -n 20
        # A test may have left the VM standing still.
        timeout 30 lab journal "$node" --lines "${JOURNAL_LINES:-40}" || true
    done
    lab down
}
