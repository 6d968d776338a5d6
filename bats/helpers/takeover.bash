# shellcheck shell=bash
# These helpers arm and disarm a cluster, and steer etcd's leadership.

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

# with_setting KEY [VALUE]: copies a config, with that value of a key of [cluster], or with its default.
with_setting() {
    awk -v key="$1" -v line="${2:+$1 = $2}" '$1 != key; $0 == "[cluster]" { print line; found = 1 }
        END { if (!found) print "[cluster]\n" line }'
}

# write_setting NODE KEY [VALUE]: in its config.
write_setting() {
    local text
    text=$(on "$1" cat /etc/holdfast/holdfast.toml)
    with_setting "${@:2}" <<<"$text" | on "$1" tee /etc/holdfast/holdfast.toml >/dev/null
}

# set_everywhere KEY VALUE: restarts every daemon with it.
set_everywhere() {
    local node
    for node in $(lab nodes); do write_setting "$node" "$@"; done
    lab each systemctl restart holdfast-vip
}

# set_takeover NODE [DURATION]: restarts the daemon with that, or with the default.
set_takeover() {
    write_setting "$1" takeover "${2:+\"$2\"}"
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

# The switch drops the nodes' datagrams until `open_port`, also through their reboots.
close_port() {
    on client nft --file - <<<"table bridge closed {
        chain forward { type filter hook forward priority 1; udp dport $BEAT_PORT drop; }; }"
}

open_port() { on client nft delete table bridge closed; }

# Closes the port, and waits until every VIP rests on etcd alone.
disarm() {
    close_port
    eventually is_unarmed
}

is_unarmed() {
    status_holds n1 "all(.vips[]; .state == \"held\" and .heir == null and (.outlasts_etcd | not))
        and any(.vips[].unarmed.takeover | strings; contains(\"$BEAT_PORT\"))"
}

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
