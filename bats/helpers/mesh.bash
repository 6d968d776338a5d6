# shellcheck shell=bash
# These helpers join four nodes in a wireguard-go mesh. Node nI is fd00::1I and 10.9.0.1I on wg0.

# shellcheck disable=SC2034 # the other helpers read them
WEB4=10.9.0.50 WEB6=fd00::50
WEB=("$WEB4" "$WEB6")

start_mesh() {
    lab up trixie 4
    lab etcd 3
    raise_mesh
    build_site 1.0.0
    roll_out 1.0.0
    # These builds use the time that the first claim takes.
    build_site 1.0.1 "s/, \"$WEB4\"//"
    build_site 1.0.2 '/^wireguard = /d'
    settle
}

# Gives every node wg0, and HAProxy.
raise_mesh() {
    local debs node
    debs=$(debian_packages trixie wireguard-go wireguard-tools)
    install_everywhere "$debs"/*.deb
    lab each sh -ec 'mkdir /dev/net; mknod /dev/net/tun c 10 200'
    for node in $(lab nodes); do
        on "$node" wg genkey >"$LAB/$node.key"
        on "$node" wg pubkey <"$LAB/$node.key" >"$LAB/$node.pub"
    done
    for node in $(lab nodes); do
        mesh_config "$node" | on "$node" sh -ec 'umask 077; cat >/etc/wireguard/wg0.conf'
    done
    put_everywhere services
    lab each systemctl start wg-quick@wg0 haproxy
}

key_of() { cat "$LAB/$1.pub"; }

mesh_config() {
    local peer host=1${1#n}
    printf '%s\n' '[Interface]' "PrivateKey = $(<"$LAB/$1.key")" 'ListenPort = 51820' \
        "Address = fd00::$host/64, 10.9.0.$host/24"
    for peer in $(lab nodes | grep -vx "$1"); do
        host=1${peer#n}
        printf '%s\n' '[Peer]' "PublicKey = $(key_of "$peer")" "Endpoint = 192.0.2.$host:51820" \
            "AllowedIPs = fd00::$host/128, 10.9.0.$host/32"
    done
}

# build_site VERSION [SED-SCRIPT]: builds the fixture with that change.
build_site() {
    local site=$LAB/site-$1
    mkdir "$site"
    sed -e "s/1\.0\.0/$1/; s|KEY3|$(key_of n3)|" -e "${2:-}" "$FIXTURES/mesh.toml" >"$site/holdfast.toml"
    "$HOLDFAST" build --config "$site/holdfast.toml" --out "$site" >/dev/null
}

roll_out() { install_everywhere "$LAB/site-$1"/*.deb; }

# allowed NODE: a sorted line for each peer and each of its AllowedIPs.
allowed() { on "$1" wg show wg0 allowed-ips | awk '{ for (i = 2; i <= NF; i++) print $1, $i }' | sort; }

# steers_to HOLDER [PREFIX...]: every node has its own config, and these with the holder's peer.
steers_to() {
    local node peer prefix expected
    for node in $(lab nodes); do
        expected=$(for peer in $(lab nodes | grep -vx "$node"); do
            for prefix in "fd00::1${peer#n}/128" "10.9.0.1${peer#n}/32"; do echo "$(key_of "$peer") $prefix"; done
            [[ $peer != "$1" ]] || for prefix in "${@:2}"; do echo "$(key_of "$peer") $prefix"; done
        done | sort)
        equal "$node: $(allowed "$node")" "$node: $expected" || return
    done
}

steers_web_to() { steers_to "$1" "$WEB6/128" "$WEB4/32"; }

# n4_reaches ADDRESS
n4_reaches() { on n4 timeout 2 bash -c ": </dev/tcp/$1/80"; }

# Only the holder has the addresses, so an answer is its answer.
web_is_served_by() {
    carries "$1" "${WEB[@]}" && steers_web_to "$1" && n4_reaches "$WEB6" && n4_reaches "$WEB4"
}

web_is_served() { web_is_served_by "$(holder)"; }

# Connects from n4 until /run/enough exists there, and fails at the first connection that does.
keep_connecting() {
    on n4 bash -ec "until rm /run/enough 2>/dev/null; do
        timeout 5 bash -c ': </dev/tcp/$WEB6/80'; wg show wg0 allowed-ips | grep -qF $WEB6/128
        echo served; sleep 0.05
    done"
}

# The switch cannot see into the mesh.
close_port_on_nodes() {
    local node
    for node in $(lab nodes); do drop_packets "$node" input "udp dport $BEAT_PORT"; done
}

open_port_on_nodes() {
    local node
    for node in $(lab nodes); do pass_packets "$node"; done
}
