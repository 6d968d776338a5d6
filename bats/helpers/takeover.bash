# shellcheck shell=bash
# These helpers run clusters that have `takeover`, and steer etcd's leadership.

BEAT_PORT=9588

# web_holds NODE CONDITION: of "web", in that node's status.
web_holds() { status_holds "$1" ".vips[] | select(.name == \"web\") | $2"; }

# The holder says that its heir would take over in time, and that the VIP would outlast etcd.
is_armed() {
    local node
    node=$(holder) && web_holds "$node" '.armed and .outlasts_etcd and (.on_promises_alone | not)'
}

# Waits until "web" is armed and neither its holder nor its heir leads etcd. Sets HOLDER, HEIR and STANDBY.
arm() {
    settle
    HOLDER=$(holder)
    [[ $(etcd_leader) != "$HOLDER" ]] || lead_etcd "$(peers_of "$HOLDER" | grep -vxm 1 "$(heir || true)")"
    eventually has_safe_heir
    HEIR=$(heir)
    STANDBY=$(peers_of "$HOLDER" | grep -vx "$HEIR")
    export STANDBY
}

heir() { vip_field "$HOLDER" web heir; }

has_safe_heir() { is_armed && differ "$(heir)" "$(etcd_leader)"; }

# set_takeover NODE [VALUE]: restarts the daemon with that value, or with none.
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

# signal_etcd SIGNAL: to every member, behind the gate's back.
signal_etcd() { lab each systemctl kill --signal "$1" --kill-whom main etcd; }

members_etcdctl() { on n1 etcdctl --endpoints 192.0.2.11:2379,192.0.2.12:2379,192.0.2.13:2379 "$@"; }

etcd_leader() { members_etcdctl endpoint status | sed -nE 's/^[^,]*\.1([1-3]):2379, ([^,]*, ){3}true.*/n\1/p' | grep .; }

# lead_etcd NODE: makes its member the leader. `members_etcdctl` reaches them all.
lead_etcd() {
    local id
    id=$(members_etcdctl member list | awk -F ', ' -v node="$1" '$3 == node { print $1 }')
    eventually members_etcdctl move-leader "$id"
}
