# shellcheck shell=bash
# These helpers run clusters that have `takeover`, and steer etcd's leadership.

BEAT_PORT=9588
# This is true of a VIP whose heir would take over in time, and which would outlast etcd.
ARMED='.armed and .outlasts_etcd and (.on_promises_alone | not)'

# web_holds NODE CONDITION: of "web", in that node's status.
web_holds() { status_holds "$1" ".vips[] | select(.name == \"web\") | $2"; }

is_armed() {
    local node
    node=$(holder) && web_holds "$node" "$ARMED"
}

# Waits until "web" is armed, and sets HOLDER, HEIR and STANDBY. The heir is the preferred peer and the
# standby leads etcd. holdfast would soon undo any other roles, perhaps just as the test makes its fault.
arm() {
    settle
    HOLDER=$(holder)
    HEIR=$(peer_of "$HOLDER")
    STANDBY=$(peers_of "$HOLDER" | sed -n 2p)
    export HEIR STANDBY
    eventually has_roles
}

# Moves the leadership if it must. holdfast would too, but ever more slowly after repeated faults.
# The daemons hear of a new leader late, and may then drop the heir, so it looks three times.
has_roles() {
    prints "$STANDBY" etcd_leader || { lead_etcd "$STANDBY" && false; } || return
    for _ in 1 2 3; do
        sleep 0.2
        web_holds "$HOLDER" "$ARMED and .heir == \"$HEIR\"" || return
    done
}

# challengers SINCE: every node that has challenged for an address after that revision of etcd.
challengers() {
    local revision last
    last=$(etcd_revision "$STANDBY") || return
    for revision in $(seq "$1" "$last"); do
        on "$STANDBY" etcdctl get --rev "$revision" --prefix --print-value-only /holdfast/v1/vip/challenge/ || return
    done | jq -r .by
}

client_sends_web_to() { prints "$(mac_of "$1")" neighbour_mac "$WEB4" && prints "$(mac_of "$1")" neighbour_mac "$WEB6"; }

# Appends standard input to every node's config, and restarts the daemons.
add_to_config() {
    local text node
    text=$(cat)
    for node in n1 n2 n3; do on "$node" tee --append /etc/holdfast/holdfast.toml <<<"$text" >/dev/null; done
    lab each systemctl restart holdfast-vip
}

# set_takeover NODE [VALUE]: restarts the daemon with that value, or with none.
# Only a unit that was built with `takeover` may load the fence.
set_takeover() {
    on "$1" sed -i -e '/^takeover\b/d' -e "${2:+/^\[cluster\]/a takeover = \"$2\"}" /etc/holdfast/holdfast.toml
    on "$1" systemctl restart holdfast-vip
}

# drop_packets NODE input|output MATCH...: until `pass_packets NODE`. Each match is one of nftables.
drop_packets() {
    {
        echo "table inet lossy { chain $2 { type filter hook $2 priority 0"
        printf '%s drop\n' "${@:3}"
        echo '}; }'
    } | on "$1" nft --file -
}

pass_packets() { on "$1" nft delete table inet lossy; }

close_port() { drop_packets "$1" input "udp dport $BEAT_PORT"; }

# deafen NODE: it can still send, and still answers ARP and pings.
deafen() { drop_packets "$1" input 'iif != lo meta l4proto { tcp, udp }'; }

# wall_in NODE: no other machine can connect to its etcd, or send it a beat.
wall_in() { drop_packets "$1" input 'iif != lo tcp dport { 2379, 2380 }' "udp dport $BEAT_PORT"; }

# signal_etcd SIGNAL: to every member, behind the gate's back.
signal_etcd() { lab each systemctl kill --signal "$1" --kill-whom main etcd; }

# A cluster under TLS sets MEMBERS_SCHEME and MEMBERS_OPTIONS.
members_etcdctl() {
    local url=${MEMBERS_SCHEME:-http}://192.0.2.1
    on n1 etcdctl --endpoints "${url}1:2379,${url}2:2379,${url}3:2379" "${MEMBERS_OPTIONS[@]}" "$@"
}

etcd_leader() { members_etcdctl endpoint status | sed -nE 's/^[^,]*\.1([1-3]):2379, ([^,]*, ){3}true.*/n\1/p' | grep .; }

# lead_etcd NODE: makes its member the leader. `members_etcdctl` reaches them all.
lead_etcd() {
    local id
    id=$(members_etcdctl member list | awk -F ', ' -v node="$1" '$3 == node { print $1 }')
    eventually members_etcdctl move-leader "$id"
}
