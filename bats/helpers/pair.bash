# shellcheck shell=bash
# These helpers run fixtures/pair.toml: two machines with a tiebreaker, and an etcd that holdfast forms.

pair_certificates() { "$HOLDFAST" certs --config "$(config_of pair)" --out "$1"; }

# start_pair [SUITE]
start_pair() {
    local debs certs node tls=/etc/holdfast/tls
    debs=$(packages pair)
    certs=$(cached pair-certs pair_certificates)
    lab up "${1:-trixie}" 2
    for node in n1 n2; do
        tar -C "$certs" -c "$node" | on "$node" sh -ec "cd /root; tar -x; sh $node/install"
    done
    quietly install_everywhere "$debs"/*.deb
    released_claims pair /holdfast | on n1 etcdctl --endpoints https://127.0.0.1:2379 --command-timeout 30s \
        --cacert $tls/ca.crt --cert $tls/client.crt --key $tls/client.key txn
}

# Both machines run, the holder has the claim again, and the other is its heir.
is_pair_armed() {
    local node
    node=$(holder) || return
    status_holds "$node" "(.vips[0] | $ARMED and .without_quorum == null)"'
        and .vips[0].holder == .node and .lock == null and all(.nodes[]; .present)'
}
