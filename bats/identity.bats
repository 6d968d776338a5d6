#!/usr/bin/env bats
# A host's name can come late or change, and a node gives away no more than the operator does.

load helpers/bats

export ASK_EVERY=10
CONFIG=/etc/holdfast/holdfast.toml

setup() { use_cluster example; }

@test "self-repair: a node that boots as localhost joins once it has its name, and then resigns first" {
    on "$PEER" sh -c 'echo localhost >/etc/hostname'
    lab reboot "$PEER"
    prints localhost on "$PEER" hostname
    eventually mentions 'the config does not name this host, localhost' messages "$PEER" holdfast-vip

    on "$PEER" sh -ec "echo $PEER >/etc/hostname; hostname $PEER"

    settle
    place web "$PEER"
    eventually on "$PEER" systemctl is-active holdfast-resign holdfast-audit.timer
    prints '' on "$PEER" systemctl --failed --no-legend
}

@test "the copy of the config is private, and an upgrade keeps the mode of the original" {
    disposable
    on "$PEER" sh -ec "chgrp holdfast $CONFIG; chmod 640 $CONFIG"
    run -1 on "$PEER" setpriv --reuid nobody --regid nogroup --clear-groups cat /run/holdfast/config.json
    contains "$output" 'Permission denied'

    lab offer "$(newer_packages example)"/*.deb
    on "$PEER" apt-get -qqy install acme-overlay-vip

    on "$PEER" grep -q '^version = "1.0.0.1"' $CONFIG
    prints '640 root holdfast' on "$PEER" stat --format '%a %U %G' $CONFIG
    settle
}

@test "the doctor finds an etcd that lets anyone read the key for datagrams, and no other" {
    run -1 on "$PEER" holdfast doctor --json
    holds "$output" 'any(.findings[]; .kind == "open-etcd")'

    on n1 sh -ec 'etcdctl user add root:secret; etcdctl user grant-role root root; etcdctl auth enable'
    on "$PEER" sh -ec "echo secret >/etc/holdfast/password
        printf '[etcd]\nuser = \"root\"\npassword_file = \"/etc/holdfast/password\"\n' | cat $CONFIG - >/run/login.toml"
    login=(on "$PEER" holdfast --config /run/login.toml doctor --json)
    holds "$("${login[@]}" || true)" 'all(.findings[]; .kind != "open-etcd" and .kind != "credentials")'

    on n1 etcdctl --user root:secret auth disable
    holds "$("${login[@]}" || true)" 'any(.findings[]; .kind == "open-etcd")'
}

@test "hitless upgrade: a holder that was renamed keeps its VIP, and says that a reboot would end that" {
    disposable
    daemon=$(main_pid "$HOLDER" holdfast-vip)
    lab offer "$(newer_packages example)"/*.deb
    watch_web

    on "$HOLDER" hostname stranger
    on "$HOLDER" apt-get -qqy full-upgrade

    has_restarted "$HOLDER" holdfast-vip "$daemon"
    web_never_left
    eventually has_problem "$HOLDER" renamed "$HOLDER is now called stranger, and will be no node after a reboot"
    eventually mentions 'is now called stranger' messages "$HOLDER" holdfast-vip --priority warning
    mentions 'renamed: ' on "$HOLDER" holdfast doctor
    on "$HOLDER" hostname "$HOLDER"
    eventually status_holds "$HOLDER" '.problems == []'
}
