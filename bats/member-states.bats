#!/usr/bin/env bats
# A formed etcd keeps its data, in whatever order its machines are reinstalled, rebooted and renumbered.

load helpers/bats
load helpers/fixture
load helpers/forming

BACKUP=/var/backups/etcd.db

setup() {
    cd "$BATS_FILE_TMPDIR" || return
    use_formed_cluster
    eventually has_three_voters
}

# reinstall NODE...: they lose all that made them members, and then get the same certificates again.
reinstall() {
    local node
    for node in "$@"; do
        lose_etcd "$node"
        on "$node" sh -ec "rm -rf $DATA $TLS /etc/holdfast/etcd-member.env /etc/systemd/system/etcd.service.d /var/lib/etcd/default
            systemctl daemon-reload; systemctl start etcd"
    done
    for node in "$@"; do deliver_certificates "$node"; done
}

# ids NODE: of the members of its cluster.
ids() { etcdctl_on "$1" member list | cut -d, -f1 | sort; }

value() { etcdctl_on "$1" get --print-value-only "$2"; }

copy_backup() {
    local node
    for node in "${@:2}"; do on "$1" cat "$BACKUP" | put "$node" "$BACKUP"; done
}

restoring() { on "$1" find "$DATA" -maxdepth 1 -name 'restoring.*'; }

@test "machines that are reinstalled while the survivor is off found nothing, and its disk restores them all" {
    etcdctl_on n1 put kept yes
    echo 'of a backup that was killed' | put n1 /var/backups/.holdfast-etcd.db
    on n1 holdfast backup "$BACKUP"
    prints '' on n1 find /var/backups -name '.holdfast-*'
    etcdctl_on n1 put newer yes
    old=$(ids n1)
    lab poweroff n1
    reinstall n2 n3
    lab reboot n3
    for node in n2 n3; do
        eventually mentions 'waiting for n1, which does not answer' messages "$node" holdfast-form --boot
        on "$node" test ! -e "$DATA/member"
    done

    lab boot n1
    eventually mentions 'holdfast restore FILE' messages n2 holdfast-form
    run -1 on n3 holdfast form
    contains "$output" 'has no quorum' 'holdfast restore FILE'
    mentions 'from n1, which has no quorum' on n1 holdfast backup "$BACKUP"
    copy_backup n1 n2 n3

    on n1 systemd-run --quiet --unit restoring holdfast restore "$BACKUP"
    eventually mentions 'waiting 17 s' messages n1 restoring
    on n1 systemctl kill --signal KILL restoring
    mentions restoring. restoring n1
    in_background on n1 holdfast restore "$BACKUP"
    on n2 holdfast restore "$BACKUP"
    wait "$JOB"
    eventually prints yes value n2 newer
    mentions 'has joined them' on n3 holdfast restore "$BACKUP"
    eventually has_three_voters
    prints '' restoring n1
    prints '' comm -12 <(echo "$old") <(ids n1)
    prints '' on n1 find /etc/systemd/system "$DATA" -name 'holdfast-form*' -o -name 'founding.*'
}

@test "an empty cluster that is founded without the survivor is no twin, and replaces neither its data nor a backup" {
    etcdctl_on n1 put kept yes
    lab each rm -f "$BACKUP"
    on n1 holdfast backup "$BACKUP"
    copy_backup n1 n2
    etcdctl_on n1 put precious yes
    old=$(ids n1)
    lab poweroff n1
    reinstall n2 n3
    run -2 on n3 holdfast form --without n1 n2
    on n3 holdfast form --without n1
    eventually etcdctl_on n2 put young yes
    prints '' comm -12 <(echo "$old") <(ids n2)
    run -1 on n2 holdfast backup "$BACKUP"
    contains "$output" 'a snapshot of another cluster'

    lab boot n1
    run -1 on n1 holdfast form
    contains "$output" 'the data of another cluster'
    mentions 'from n1, which has no quorum' on n1 holdfast backup "$BACKUP"
    copy_backup n1 n2 n3

    # The empty cluster waits for n1, and must not pass for the restored one.
    mentions 'n1 is restored' on n1 holdfast restore "$BACKUP"
    mentions 'saved ' on n1 sh -ec "holdfast backup $BACKUP.2 --from \$(ls -d $DATA/member.* | tail -n 1)"
    on n1 grep -q precious "$BACKUP.2"
    on n2 holdfast restore --force "$BACKUP"
    eventually prints yes value n2 precious
    on n3 holdfast restore --force "$BACKUP"
    eventually has_three_voters
    prints yes value n3 precious
    prints '' value n3 young

    on n3 holdfast backup "$BACKUP"
    lose_etcd n2
    etcdctl_on n1 put later yes
    on n1 holdfast backup "$BACKUP"
    copy_backup n1 n2
    run -1 on n2 holdfast backup "$BACKUP" --from "$DATA/member"
    contains "$output" 'it has revision'
    on n2 systemctl start etcd
}

@test "a member moves with its machine's address, which may come last, and no VIP moves" {
    disposable
    settle
    place web n1
    old=$(ids n1)
    sed 's/192.0.2.13/192.0.2.23/; s/^version = .*/version = "1.0.1"/' holdfast.toml >moved.toml
    holdfast build --config moved.toml --out moved
    holdfast certs --config moved.toml --renew n3
    lab offer moved/*overlay*.deb
    watch_web

    for node in n1 n2 n3; do on "$node" apt-get -qqy full-upgrade; done
    mentions 'waiting for this machine to have 192.0.2.23' deliver_certificates n3
    on n3 sh -c 'echo HOST=23 >/etc/lab-network'
    lab reboot n3
    eventually mentions 'n3, https://192.0.2.23:2380, https://192.0.2.23:2379' etcdctl_on n1 member list
    eventually has_three_voters
    prints "$old" ids n3
    web_never_left
}

@test "every machine gets another address at once, and one member's disk restores them all" {
    disposable
    etcdctl_on n1 put kept yes
    sed -E 's/192.0.2.1([1-3])/192.0.2.2\1/; s/^version = .*/version = "1.0.2"/' holdfast.toml >renumbered.toml
    holdfast build --config renumbered.toml --out renumbered
    holdfast certs --config renumbered.toml --renew
    lab offer renumbered/*overlay*.deb
    for node in n1 n2 n3; do
        on "$node" sh -c "echo HOST=2${node#n} >/etc/lab-network"
        lab poweroff "$node"
    done
    for node in n1 n2 n3; do
        lab boot "$node"
        on "$node" apt-get -qqy full-upgrade
        deliver_certificates "$node"
    done

    mentions 'from n1, which has no quorum' on n1 holdfast backup "$BACKUP"
    copy_backup n1 n2 n3
    lab each holdfast restore "$BACKUP"
    eventually has_three_voters
    prints yes value n3 kept
    mentions 'n3, https://192.0.2.23:2380' etcdctl_on n1 member list
    settle
}
