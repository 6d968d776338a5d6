# shellcheck shell=bash
# Wires the nodes. The client's namespace holds the bridge, and a private /run in which the nodes'
# network namespaces are named, so all of it vanishes with the lab's last process.

on_client() {
    local holder
    read -r holder <"$LAB/cgroup/client/cgroup.procs" || die "no lab is up in $LAB"
    nsenter --target "$holder" --net --mount --wd="$PWD" "$@"
}

# A new namespace copies this machine's settings for IPv4 interfaces. The kernel's default for each of
# these is zero.
# shellcheck disable=SC2016 # the inner shell expands it
RESET_SYSCTLS='for file in /proc/sys/net/ipv4/conf/*/{arp_{accept,announce,filter,ignore,notify},proxy_arp{,_pvlan},\
rp_filter,forwarding,accept_local,route_localnet,src_valid_mark,promote_secondaries,drop_gratuitous_arp,\
drop_unicast_in_l2_multicast,ignore_routes_with_linkdown}; do echo 0 >"$file"; done'

make_network() {
    # shellcheck disable=SC2016 # the inner shell expands it
    spawn client "$LAB/log" unshare --net --mount \
        sh -ec 'mount -t tmpfs tmpfs /run; : >"$0"; exec sleep infinity' "$LAB/wired"
    await 10 "the client's namespace" test -e "$LAB/wired"
    await 10 "the client's launcher to leave" client_is_alone
    on_client bash -ec "$RESET_SYSCTLS"
    on_client ip -batch - <<'BATCH'
link set lo up
link add lan address 02:00:00:00:01:00 up type bridge mcast_snooping 0
address add 192.0.2.100/24 dev lan
address add 2001:db8::100/64 dev lan nodad
link add offside address 02:00:00:00:01:02 arp off type bridge mcast_snooping 0
link set offside addrgenmode none
link set offside up
BATCH
    # The observer hears the answers to its questions at the ports, and no other node is to hear them.
    on_client nft --file - <<'RULES'
table bridge lab {
    chain forward {
        type filter hook forward priority 0
        ether daddr & ff:ff:00:00:00:00 == 06:00:00:00:00:00 oifname "n*" drop
    }
}
RULES
}

client_is_alone() { (($(wc -l <"$LAB/cgroup/client/cgroup.procs") == 1)); }

# The namespace outlives reboots, and its id is the node's number: that lets the observer follow
# every node through one socket, with no gap.
make_node_network() {
    on_client ip netns add "$1"
    on_client ip netns set "$1" "${1#n}"
    on_client nsenter --net="/run/netns/$1" bash -ec "$RESET_SYSCTLS"
}

plug() {
    on_client ip link add "$1" up type veth peer name eth0 address "02:00:00:00:00:1${1#n}" netns "$1"
    [[ ! -e $LAB/$1/spare ]] || plug_spare "$1"
    if [[ -e $LAB/$1/cut ]]; then lab_cut "$1"; else lab_heal "$1"; fi
}

lab_spare() {
    require_node "$1"
    echo "${2:-}" >"$LAB/$1/spare"
    plug_spare "$1"
    if [[ -e $LAB/$1/cut ]]; then lab_cut "$1"; else lab_heal "$1"; fi
}

plug_spare() {
    local address
    read -r address <"$LAB/$1/spare"
    on_client ip link add "$1-spare" up type veth peer name spare address "02:00:00:00:ff:1${1#n}" netns "$1"
    [[ -z $address ]] || on_client ip -netns "$1" address add "$address" dev spare
    on_client ip -netns "$1" link set spare up
}

# set_ports NODE SETTING...: of each port that a cut or a crash takes away.
set_ports() {
    local setting port ports=("$1")
    [[ ! -e $LAB/$1/spare ]] || ports+=("$1-spare")
    for setting in "${@:2}"; do
        for port in "${ports[@]}"; do echo "link set $port $setting"; done
    done | on_client ip -batch -
}

# Such a link cannot be cut or delayed. A name that is too long for the kernel becomes an alternative name.
lab_link() {
    local node=$1 name=$2 number
    require_node "$node"
    number=$(on_client ip -netns "$node" -oneline link | wc -l)
    ((${#name} < 16)) || name=link$number
    on_client ip link add "$node-$number" master lan up type veth \
        peer name "$name" address "$(printf '02:00:00:00:%02x:1%s' "$number" "${node#n}")" netns "$node"
    [[ $name == "$2" ]] || on_client ip -netns "$node" link property add dev "$name" altname "$2"
    on_client ip -netns "$node" link set dev "$name" up
}

bridge_of() { if [[ -e $LAB/$1/wire ]]; then echo "$1-wire"; else echo lan; fi; }

# Leaves the namespace as a power cut would: no link, address or firewall rule.
unplug() {
    on_client ip -netns "$1" -batch - <<<$'link set lo down\naddress flush dev lo'
    on_client ip -netns "$1" -json link | jq -r '.[] | select(.ifname != "lo") | "link del \(.ifname)"' |
        on_client ip -netns "$1" -force -batch - || true # deleting a veth deletes its peer too
    on_client ip netns exec "$1" nft flush ruleset
}

# The node goes to a bridge where only the observer's questions reach it, so that it is still judged.
lab_cut() {
    require_node "$1"
    touch "$LAB/$1/cut"
    set_ports "$1" 'master offside' 'type bridge_slave isolated on'
}

lab_heal() {
    require_node "$1"
    rm -f "$LAB/$1/cut"
    set_ports "$1" "master $(bridge_of "$1")"
}

# Not every kernel has netem, so the node's frames pass through wirefilter, between two taps.
lab_delay() {
    local node=$1 wire=$LAB/$1/wire holder
    require_node "$node"
    (($# == 4)) || die "delay needs a node, a time, a jitter and a loss"
    on_client ip -batch - <<BATCH
link add $node-wire up type bridge mcast_snooping 0
tuntap add $node-near mode tap
tuntap add $node-far mode tap
link set $node-near up master $node-wire
link set $node-far up master lan
link set $node master $node-wire
BATCH
    read -r holder <"$LAB/cgroup/client/cgroup.procs"
    # Both end with their input. The priority keeps busy nodes from lengthening the wire.
    spawn wires "$LAB/log" nsenter --target "$holder" --net nice -n -20 \
        sh -c 'sleep infinity | "$@"' sh vde_switch --hub --tap "$node-near" --sock "$wire"
    await 10 "the hub of $node" test -S "$wire/ctl"
    spawn wires "$LAB/log" nsenter --target "$holder" --net nice -n -20 \
        sh -c 'sleep infinity | "$@"' sh wirefilter -v "$wire:tap://$node-far" -d "$2+$3" -l "$4"
}

lab_carriers() {
    on_client ip -all netns exec ip -oneline address show to "${1:?which address?}" |
        awk '$1 == "netns:" { node = $2; next } NF { print node }' | sort -u
}
