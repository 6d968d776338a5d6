#!/usr/bin/env bats
# The cutover from Debian's vip-manager and the rollback, as docs/migrating.md has them. The test
# stands in for Patroni, and writes the leader key itself.

load ../helpers/bats
load ../helpers/debian
load ../helpers/fixture

setup() {
    local debs node
    disposable
    cd "$BATS_TEST_TMPDIR" || return
    debs=$(debian_packages trixie vip-manager2)
    lab up trixie 3
    lab etcd 3
    quietly install_everywhere "$debs"/*.deb
    lead n1
    for node in "${MEMBERS[@]}"; do
        printf '%s\n' "VIP_IP=$WEB4" VIP_MASK=24 VIP_IFACE=eth0 VIP_KEY=/pg/leader "VIP_HOST=pg-$node" \
            VIP_TYPE=etcd VIP_ENDPOINT=http://127.0.0.1:2379 >"$node.env"
        put "$node" /etc/default/vip-manager <"$node.env"
        start_vip_manager "$node"
    done
    "$HOLDFAST" import n{1,2,3}.env --name acme --maintainer 'Acme Ops <ops@example.org>' \
        --node n1=192.0.2.11 --node n2=192.0.2.12 --node n3=192.0.2.13
    quietly "$HOLDFAST" build --out .
    lab offer ./*.deb
    eventually carries n1 "$WEB4"
    watch_addresses "$WEB4"
}

lead() { on n1 etcdctl put /pg/leader "pg-$1"; }

start_vip_manager() {
    on "$1" systemctl unmask vip-manager
    on "$1" systemctl reset-failed # it was installed with no settings
    on "$1" systemctl restart vip-manager
}

install_holdfast() { quietly on "$1" apt-get -qqy install acme-overlay-vip acme-overlay-etcd; }

# These are the manual's steps 1 to 4, after which nobody has the address.
begin_cutover() {
    local node
    for node in n2 n3; do
        on "$node" systemctl mask --now vip-manager
        on "$node" sh -ec 'mkdir -p /var/lib/holdfast; touch /var/lib/holdfast/drained'
        install_holdfast "$node"
    done
    eventually status_holds n2 '[.nodes[] | select(.present) | .name] == ["n2", "n3"]'
    sleep 20 # the manual's step
    carries n1 "$WEB4"
    on n1 systemctl mask --now vip-manager
    [[ -z $(lab carriers "$WEB4") ]] || on n1 ip address del "$WEB4/24" dev eth0
    for node in n2 n3; do on "$node" holdfast undrain; done
    carries '' "$WEB4"
}

@test "single holder: a cutover from vip-manager with a switchover, and a rollback" {
    begin_cutover
    lead n2
    WAIT_LIMIT=10 eventually carries n2 "$WEB4" # so not after a first claim's 17 s
    mentions "$WEB4/24" on n2 ip address show
    install_holdfast n1
    settle

    for node in n1 n3 n2; do quietly on "$node" apt-get -qqy remove acme-overlay-vip; done
    carries '' "$WEB4"
    for node in n2 n1 n3; do start_vip_manager "$node"; done
    eventually carries n2 "$WEB4"
    finish_watching
    single_holder
    carried_by "$WEB4" n1 n2 n2
}

@test "single holder: a cutover from vip-manager that keeps the leader" {
    begin_cutover
    install_holdfast n1
    eventually carries n1 "$WEB4"
    eventually status_holds n1 'all(.nodes[]; .present)'
    lead n3
    eventually carries n3 "$WEB4"
    finish_watching
    single_holder
    carried_by "$WEB4" n1 n1 n3
}

@test "single holder: installed beside vip-manager, holdfast takes the address once that has stopped" {
    for node in "${MEMBERS[@]}"; do install_holdfast "$node"; done
    sleep 20 # a first claim's wait
    status_holds n2 ".summary.text | contains(\"has put $WEB4 on n1\")"
    for node in n2 n3 n1; do on "$node" systemctl mask --now vip-manager; done
    [[ -z $(lab carriers "$WEB4") ]] || on n1 ip address del "$WEB4/24" dev eth0
    WAIT_LIMIT=12 eventually carries n1 "$WEB4" # so not after another 17 s
    finish_watching
    single_holder
    carried_by "$WEB4" n1 n1
}
