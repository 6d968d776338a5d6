# shellcheck shell=bash
# shellcheck disable=SC2034 # lan.bash and measure.bash read the settings
# This contender is Debian's vip-manager. It only follows a key, so the benchmark stands in for Patroni
# and moves the key at once. How soon a real Patroni would, after a crash or a power-off, is not
# vip-manager's to say, so those two are left out.

UNIT=vip-manager

start_vip_manager() {
    local node debs
    COLUMN=vip-manager
    debs=$(debian_packages trixie vip-manager2)
    start_lan
    UPGRADES=("$debs"/vip-manager2_*.deb "$(newer_debian etcd-server)")
    lab etcd 3
    quietly install_everywhere "$debs"/*.deb
    for node in n1 n2 n3; do
        printf '%s\n' "VIP_IP=$WEB4" VIP_MASK=32 VIP_IFACE=eth0 VIP_KEY=/leader "VIP_HOST=$node" \
            VIP_TYPE=etcd VIP_ENDPOINT=http://127.0.0.1:2379 | put "$node" /etc/default/vip-manager
    done
    on n1 etcdctl put /leader n1 >/dev/null
    lab each systemctl reset-failed "$UNIT" # it was installed with no settings
    lab each systemctl restart "$UNIT"
}

bench_vip_manager() {
    start_vip_manager
    repeat measure_upgrade --etcd n1,n2,n3
    repeat measure_key_move
    measure_faults
}

prepare() {
    local leader
    eventually lab each etcdctl endpoint health
    leader=$(on n1 etcdctl get --print-value-only /leader)
    WAIT_LIMIT=3 eventually carries "$leader" "$WEB4" 2>/dev/null || lab each systemctl restart "$UNIT"
    eventually carries "$leader" "$WEB4"
    on client ip neighbour flush to "$WEB4"
    eventually answers
    lead_etcd "$(peer_of "$leader")"
}

holder_failed() { eventually on "$PEER" etcdctl put /leader "$PEER"; }

measure_key_move() {
    prepare
    measure_gap 'Planned move: gap, ms' holder_failed
}
