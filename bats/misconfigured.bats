#!/usr/bin/env bats
# A node that lacks something says so, and never guesses.

load helpers/bats

CONFIG=/etc/holdfast/holdfast.toml

setup() { disposable; }

@test "single holder: three fresh one-member etcds carry nothing, and status says why" {
    debs=$(packages example)
    lab up trixie 3
    lab each systemctl start etcd
    lab watch "${WEB[@]}" --ping 0
    install_everywhere "$debs"/*.deb
    first_claim_due=$((SECONDS + 19))

    for node in n1 n2 n3; do
        run -1 on "$node" holdfast status --json
        holds "$output" '.daemon and (.etcd.problem | contains("not the configured cluster"))'
        eventually mentions 'not the configured cluster' messages "$node" holdfast-vip
    done
    run -1 on n1 holdfast status
    contains "$output" 'not the configured cluster'
    run -1 on n1 holdfast upgrade-check
    # With under three voters there is nothing to wait for.
    etcd=$(main_pid n1 etcd)
    on n1 timeout 60 systemctl restart etcd
    has_restarted n1 etcd "$etcd"

    # No event marks a claim that is not made, so this waits out the 17 s after which it would be.
    while ((SECONDS <= first_claim_due)); do sleep 0.5; done
    finish_watching
    web_carried_by
    prints '' lab each etcdctl get --prefix --keys-only /holdfast
}

@test "a node with no etcd says so, and one that the config does not name is idle" {
    debs=$(packages example)
    lab up trixie 4
    install_everywhere "$debs"/*.deb

    prints active property n1 holdfast-vip ActiveState
    run -1 on n1 holdfast status --json
    holds "$output" '.daemon and .etcd.reachable == false and .etcd.problem != null and .vips[0].holder == null'
    eventually mentions etcd messages n1 holdfast-vip
    carries '' "${WEB[@]}"

    prints 'idle, as the config does not name this host, n4' property n4 holdfast-vip StatusText
    on n4 systemctl start holdfast-audit
    on n4 systemctl restart holdfast-vip holdfast-resign
    status_holds n4 '.daemon == false'
    prints '' on n4 systemctl --failed --no-legend
    run -2 on n4 holdfast run
    contains "$output" n4
}

@test "a node without the interface says so, and is given no VIP" {
    use_cluster example
    on "$PEER" sed -i s/eth0/eth9/ "$CONFIG"
    on "$PEER" systemctl restart holdfast-vip
    watch_web

    eventually mentions 'no interface' vip_field "$PEER" web reason
    eventually mentions eth9 messages "$PEER" holdfast-vip
    run -1 on "$HOLDER" holdfast promote web --to "$PEER"
    contains "$output" 'no interface'
    web_never_left

    on "$PEER" ip link add eth9 up type veth peer name eth9-peer
    on "$PEER" ip link set eth9-peer up
    eventually is_ready "$PEER" web
}

@test "a node with an unreadable config names the file, and rejoins once it is mended" {
    use_cluster example
    on "$PEER" chmod 600 "$CONFIG"
    on "$PEER" systemctl restart --no-block holdfast-vip
    eventually mentions 'Permission denied' messages "$PEER" holdfast-vip
    mentions "$CONFIG" messages "$PEER" holdfast-vip

    on "$PEER" sh -ec "echo 'interfaze = 1' >>$CONFIG; chmod 644 $CONFIG"
    run -2 on "$PEER" holdfast status
    contains "$output" "$CONFIG" interfaze
    eventually mentions interfaze messages "$PEER" holdfast-vip
    carries "$HOLDER" "${WEB[@]}"

    on "$PEER" sed -i /interfaze/d "$CONFIG"
    eventually status_holds "$PEER" .daemon
    settle
}
