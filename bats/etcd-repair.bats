#!/usr/bin/env bats
# What an operator does to a damaged etcd: restoring a snapshot, and replacing a member.

load helpers/bats

setup() {
    use_cluster example
    disposable
}

daemons() { for node in n1 n2 n3; do main_pid "$node" holdfast-vip; done; }

two_voters_are_too_few() {
    local answer
    answer=$(on n1 holdfast upgrade-check --json)
    equal $? 1 && holds "$answer" '(.voters | map(.name) == ["n1", "n2"] and all(.healthy))
        and (.safe | not) and any(.problems[]; contains("loses quorum"))'
}

@test "single holder, self-repair: a restored snapshot that names an earlier holder ends with one, and no restart" {
    use_unarmed_cluster example # forced.bats restores under an armed holder, which keeps the VIP
    earlier=$HOLDER
    before=$(daemons)
    on n1 etcdctl snapshot save /var/tmp/snapshot
    on n1 cat /var/tmp/snapshot >"$BATS_TEST_TMPDIR/snapshot"
    for node in n1 n2 n3; do
        # shellcheck disable=SC2016 # the node's shell expands them
        on "$node" sh -ec 'cat >/var/tmp/snapshot; . /etc/default/etcd
            etcdutl snapshot restore /var/tmp/snapshot --data-dir /var/lib/etcd/restored --name "$ETCD_NAME" \
                --initial-cluster "$ETCD_INITIAL_CLUSTER" --initial-advertise-peer-urls "$ETCD_LISTEN_PEER_URLS"
            chown -R etcd: /var/lib/etcd/restored
            echo ETCD_DATA_DIR=/var/lib/etcd/restored >>/etc/default/etcd' <"$BATS_TEST_TMPDIR/snapshot"
    done
    on n1 sh -ec 'seq 30 | xargs -n 1 etcdctl put /other-traffic >/dev/null'
    place web "$PEER"
    watch_web

    # systemd restarts them at once, so etcd is back while the later holder still has the address.
    lab each systemctl kill --signal STOP --kill-whom main etcd
    lab each systemctl kill --signal KILL --kill-whom main etcd
    eventually prints "$earlier" vip_field "$THIRD" web holder
    eventually mentions 'earlier state' messages "$PEER" holdfast-vip
    settle
    await_renewals 2
    finish_watching
    single_holder
    seen '.overlaps == 0'
    prints "$before" daemons
    place web "$THIRD"
}

@test "upgrade-check and reboot say that a restart loses quorum with two voters, and with two and a learner" {
    # etcd refuses a change of members until all have been connected for a few seconds.
    eventually on n1 etcdctl member remove "$(on n1 etcdctl member list | awk -F ', ' '$3 == "n3" { print $1 }')"
    eventually prints 0 property n3 etcd MainPID
    eventually two_voters_are_too_few
    on n1 etcdctl put /holdfast/v1/lock '{"owner": "n2", "purpose": "reboot", "since": "2025-01-01T00:00:00Z"}'
    run -16 on n1 holdfast reboot --wait 0
    contains "$output" 'this reboot will take every VIP down'
    on n1 holdfast unlock

    eventually on n1 etcdctl member add n3 --learner --peer-urls http://192.0.2.13:2380
    on n3 sh -ec 'rm -r /var/lib/etcd/default; echo ETCD_INITIAL_CLUSTER_STATE=existing >>/etc/default/etcd'
    on n3 systemctl restart etcd
    mentions 'started, n3, http://192.0.2.13:2380, http://192.0.2.13:2379, true' on n1 etcdctl member list
    eventually two_voters_are_too_few
    eventually is_ready n3 web
}
