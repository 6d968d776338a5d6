#!/usr/bin/env bats
# The two members of a formed etcd on Debian 12, where neither has a quorum alone.

load helpers/bats
load helpers/fixture
load helpers/forming
load helpers/pair

export MEMBERS=(n1 n2)
BACKUP=/var/backups/etcd.db

setup() {
    cd "$BATS_FILE_TMPDIR" || return
    [[ -d $LAB ]] || start_pair bookworm
    eventually lab each holdfast upgrade-check
}

ids() { etcdctl_on "$1" member list | cut -d, -f1 | sed 's/^0*//' | sort; }

# stored_ids NODE: those in its backup's bucket "members", where etcd 3.6 looks for the voters.
stored_ids() { on "$1" cat "$BACKUP" | python3 "$CHECKOUT/bats/helpers/stored_members.py"; }

@test "an upgrade of etcd-server finishes while the other machine is off, and etcd serves when that is back" {
    old=$(version_of n1 etcd-server)
    lab poweroff n2
    lab offer "$(newer_debian etcd-server)"
    # The limit only ends a hang, which would last 390 s.
    on n1 timeout 120 apt-get -qqy full-upgrade
    differ "$old" "$(version_of n1 etcd-server)"
    eventually main_pid n1 etcd
    lab boot n2
    eventually prints active property n1 etcd ActiveState
}

@test "a restore leaves none of the old members in the database, and never gives the same ids twice" {
    etcdctl_on n1 put kept yes
    on n1 holdfast backup "$BACKUP"
    prints "$(ids n1)" stored_ids n1
    on n1 cat "$BACKUP" | put n2 "$BACKUP"
    lab each holdfast restore --force "$BACKUP"
    eventually prints yes etcdctl_on n2 get --print-value-only kept
    first=$(ids n1)

    lose_etcd n1
    lab each holdfast restore "$BACKUP"
    eventually lab each holdfast upgrade-check
    on n1 holdfast backup "$BACKUP"
    prints "$(ids n1)" stored_ids n1
    prints '' comm -12 <(echo "$first") <(ids n1)
}

@test "a member moves although the change of its address has cost the quorum" {
    disposable
    old=$(ids n1)
    sed 's/192.0.2.12/192.0.2.22/' "$(config_of pair)" >moved.toml
    cp -r "$(cached pair-certs pair_certificates)" certs
    holdfast certs --config moved.toml --renew n2
    on n2 sh -c 'echo HOST=22 >/etc/lab-network'
    lab reboot n2
    for node in n1 n2; do put "$node" /usr/share/holdfast/gate.toml <moved.toml; done
    deliver_certificates n2
    eventually mentions 'n2, https://192.0.2.22:2380' etcdctl_on n1 member list
    eventually etcdctl_on n2 put moved yes
    prints "$old" ids n2
}
