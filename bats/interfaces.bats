#!/usr/bin/env bats
# The fence on interfaces that are no VIP's, and a virtual MAC on links of other kinds.

load helpers/bats

VIRTUAL_MAC=00:00:5e:00:01:33
GUEST=192.0.2.60

setup() { use_cluster example; }

# This works on a frozen node too.
in_network_of() { on client ip netns exec "$@"; }

# reaches NAMESPACE ADDRESS: something there answers a connection, if only by refusing it.
reaches() { mentions refused in_network_of "$1" timeout 1 bash -c ": </dev/tcp/$2/9"; }

has_fence() { mentions holdfast-fence on "$1" tc filter show dev "$2" ingress; }

# configure SED-SCRIPT: edits every node's config, and restarts the daemons.
configure() {
    lab each sed -i "$1" /etc/holdfast/holdfast.toml
    lab each systemctl restart holdfast-vip
}

# Freezes the holder. Its kernel then keeps the addresses however slow the test is, so that only the
# fence can silence them.
freeze_holder() {
    lab freeze "$HOLDER"
    in_network_of "$HOLDER" ip address replace "$WEB4/32" dev eth0 valid_lft 300 preferred_lft 300
    eventually mentions "$HEIR" lab carriers "$WEB4"
}

# Prints the MACs that answer the client for WEB4, once each.
answering_macs() { on client /usr/bin/python3 "$CHECKOUT/bats/helpers/answerers.py" "$WEB4" | sort -u | xargs; }

# add_guest NODE: makes the namespace "guest", whose link ends in the node's interface of that name.
add_guest() {
    on client ip netns add guest
    on client ip -netns guest link add eth0 up type veth peer name guest netns "$1"
    on "$1" ip link set guest up
}

@test "single holder: a frozen holder is silent on further interfaces, also on one that comes later" {
    disposable
    lab spare "$HOLDER" 198.18.0.1/24
    lab link "$HOLDER" bare
    arm
    # The interface with an address answers as it would without holdfast.
    eventually mentions "02:00:00:00:ff:1${HOLDER#n}" answering_macs
    watch_web
    freeze_holder
    lab link "$HOLDER" late
    prints "$(mac_of "$HEIR")" answering_macs
    mentions "$HOLDER" lab carriers "$WEB4"
    finish_watching
    single_holder
    web_answered_by "$HOLDER" "$HEIR"
}

@test "single holder: a frozen holder answers no packet through another interface, and then routes to its heir" {
    disposable
    add_guest "$HOLDER"
    on "$HOLDER" sysctl -qw net.ipv4.ip_forward=1
    on "$HOLDER" ip -batch - <<<$'address add 198.18.0.1/24 dev guest\naddress add 2001:db8:1::1/64 dev guest nodad'
    in_network_of guest ip -batch - <<'BATCH'
address add 198.18.0.2/24 dev eth0
address add 2001:db8:1::2/64 dev eth0 nodad
route add default via 198.18.0.1
route add default via 2001:db8:1::1
BATCH
    for node in $(peers_of "$HOLDER"); do on "$node" ip route add 198.18.0.0/24 via "192.0.2.1${HOLDER#n}"; done
    for address in "${WEB[@]}"; do
        eventually reaches guest "$address"
        reaches "$HOLDER" "$address"
    done
    arm

    lab freeze "$HOLDER"
    eventually mentions "$HEIR" lab carriers "$WEB4"
    # An answer is the heir's only if the holder's kernel no longer has the address.
    for path in "guest $WEB4" "guest $WEB6" "$HOLDER $WEB4" "$HOLDER $WEB6"; do
        { ! reaches "${path% *}" "${path#* }" 2>/dev/null || carries_none "$HOLDER" "${path#* }"; } &
        probes+=($!)
    done
    for probe in "${probes[@]}"; do wait "$probe"; done
    eventually reaches guest "$WEB4"
}

@test "the table for ARP comes back after a flush, survives being saved, and goes with a plain stop" {
    lab spare "$PEER" 198.18.0.1/24
    eventually has_fence "$PEER" spare
    for change in 'nft flush ruleset' 'nft flush chain arp holdfast refused'; do
        since=$(now)
        on "$PEER" sh -c "$change"
        eventually mentions "the fence's table" messages "$PEER" holdfast-vip --since "$since" --priority warning
        eventually mentions drop on "$PEER" nft list table arp holdfast
    done
    # The interfaces that it names need not exist when a saved ruleset is loaded.
    on "$PEER" nft list ruleset | on client unshare --net nft --file -

    on "$PEER" systemctl stop holdfast-vip
    prints '' on "$PEER" nft list ruleset
    omits clsact on "$PEER" tc qdisc show
    on "$PEER" systemctl start holdfast-vip
}

@test "a holder is not armed while another interface cannot take the fence" {
    eventually is_armed
    watch_web
    on "$HOLDER" ip link add shaped type veth peer name shaped-peer
    on "$HOLDER" tc qdisc add dev shaped ingress
    on "$HOLDER" ip address add 198.19.0.1/24 dev shaped
    eventually web_holds "$HOLDER" '.heir == null and (.unarmed.takeover | contains("on shaped: its ingress qdisc"))'
    on "$HOLDER" ip link delete shaped
    eventually is_armed
    web_never_left
}

@test "the table takes a full config, and a VIP on a link with another kind of ARP is not armed" {
    disposable
    for vip in {1..31}; do
        printf '[[vip]]\nname = "v%s"\ninterface = "odd"\naddresses = [%s]\n' "$vip" "$(seq -s, -f "\"10.0.$vip.%g\"" 32)"
    done | add_to_config
    eventually is_armed
    prints 993 on "$HOLDER" sh -c 'nft list chain arp holdfast output | grep -c saddr'
    # This stands in for InfiniBand.
    in_network_of "$HOLDER" ip -batch - <<<$'tuntap add odd mode tun\nlink set odd arp on'
    eventually web_holds "$HOLDER" '.heir == null and (.unarmed.takeover | contains("odd has ARP of another kind"))'
}

@test "the audit removes the entry for a virtual MAC whose daemon is dead" {
    disposable
    configure "/^interface = /a mac = \"$VIRTUAL_MAC\""
    settle
    eventually mentions "$VIRTUAL_MAC" on "$HOLDER" bridge fdb show dev eth0
    drop_in "$HOLDER" holdfast-vip Restart=no ExecStopPost=
    on "$HOLDER" kill -KILL "$(main_pid "$HOLDER" holdfast-vip)"
    eventually carries_none "$HOLDER" "${WEB[@]}"
    on "$HOLDER" systemctl start holdfast-audit
    omits "$VIRTUAL_MAC" on "$HOLDER" bridge fdb show dev eth0
}

@test "a virtual MAC is the only one given out, and on a bridge it keeps no guest from the heir" {
    disposable
    for node in n1 n2 n3; do
        lab link "$node" port
        on "$node" ip -batch - <<<$'link add br0 up type bridge\nlink set port master br0'
        # An earlier release left this.
        on "$node" bridge fdb add "$VIRTUAL_MAC" dev br0 self permanent
    done
    configure "s/^interface = .*/interface = \"br0\"\nmac = \"$VIRTUAL_MAC\"/"
    arm
    add_guest "$HOLDER"
    on "$HOLDER" ip link set guest master br0
    in_network_of guest ip address add "$GUEST/24" dev eth0
    in_network_of guest ip neighbour add "$WEB4" lladdr "$VIRTUAL_MAC" dev eth0
    eventually reaches guest "$WEB4"
    eventually prints "$VIRTUAL_MAC" answering_macs

    # The route to the client is through eth0, where the holder must ask for it under another name.
    on client ip neighbour replace "$WEB4" lladdr "$VIRTUAL_MAC" dev lan nud reachable
    on "$HOLDER" ip neighbour flush dev eth0
    eventually client_reaches "$WEB4"
    prints "$VIRTUAL_MAC" neighbour_mac "$WEB4"

    arm
    lab freeze "$HOLDER"
    eventually carries "$HEIR" "${WEB[@]}"
    eventually reaches guest "$WEB4"
    on "$HEIR" systemctl stop holdfast-vip
    omits PROMISC on "$HEIR" ip link show br0
}

@test "a link that cannot receive for a virtual MAC goes without it" {
    disposable
    lab each ip link add shared link eth0 up type macvlan mode bridge
    configure "s/^interface = .*/interface = \"shared\"\nmac = \"$VIRTUAL_MAC\"/"
    arm
    eventually mentions "$(on "$HOLDER" cat /sys/class/net/shared/address)" answering_macs
    omits "$VIRTUAL_MAC" answering_macs
    eventually has_problem "$HOLDER" mac-unused 'shared cannot receive'
    for address in "${WEB[@]}"; do eventually client_reaches "$address"; done
}
