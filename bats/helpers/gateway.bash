# shellcheck shell=bash
# These helpers run fixtures/gateway.toml. The client is the provider's router too.

OUTSIDE=(198.51.100.50 2001:db8:1::50)
VIRTUAL_MAC=00:00:5e:00:01:33
export OUTSIDE VIRTUAL_MAC

wire_provider() {
    local node
    on client ip -batch - <<'BATCH'
link add wan up type bridge mcast_snooping 0
address add 198.51.100.1/24 dev wan
address add 2001:db8:1::1/64 dev wan nodad
address add 203.0.113.1/32 dev wan
address add 2001:db8:2::1/128 dev wan nodad
BATCH
    for node in n1 n2 n3; do
        on client ip link add "wan-$node" up master wan type veth peer name "wan${node#n}" netns "$node"
        on "$node" ip link set "wan${node#n}" up
    done
    on n2 ip link property add dev wan2 altname uplink-to-the-provider
    put_everywhere gateway
}

# routing NODE: prints the routes and rules that bear holdfast's mark, without their interfaces.
routing() {
    # shellcheck disable=SC2016 # the node's shell expands it
    on "$1" sh -ec 'for family in -4 -6; do
        ip $family route show table all proto 104
        ip $family -details rule show | sed -n "s/ proto 104//p"
    done' | sed -E 's/ dev [^ ]+| pref medium| linkdown| +$//g; s/\t/ /' | sort
}

ROUTING='2001:db8:1::/64 src 2001:db8:1::50 metric 2048
2001:db8::/64 src 2001:db8::50 metric 2048
203.0.113.0/24 via 198.51.100.1 table 100 src 198.51.100.50 metric 5
32000: from 198.51.100.50 lookup 100
default via 198.51.100.1
default via 2001:db8:1::1 metric 1024'

is_bare() { prints '' routing "$1" && ! on "$1" systemctl --quiet is-active lease; }

has_all() {
    carries "$1" "${WEB[@]}" fe80::50 "${OUTSIDE[@]}" && prints "$(sort <<<"$ROUTING")" routing "$1" &&
        on "$1" systemctl is-active lease
}

# serves NODE: it has all that moves with "web", and no other node has any of it.
serves() {
    local peer
    has_all "$1" || return
    for peer in $(peers_of "$1"); do is_bare "$peer" || return; done
}

# lease_said NODE SINCE
lease_said() { lab journal "$1" --output cat --identifier lease --since "$2" | paste -sd ,; }

# answers ADDRESS [NODE]: to a connection from the client or the node, if only by refusing it.
answers() { mentions refused on "${2:-client}" timeout 1 bash -c ": </dev/tcp/$1/9"; }

# This succeeds if "web" answers, and the client knows it by the virtual MAC.
answers_by_virtual_mac() {
    local address
    for address in "${WEB[@]}"; do
        answers "$address" && prints "$VIRTUAL_MAC" neighbour_mac "$address" || return
    done
}
