#!/usr/bin/env bats
# [etcd] form = true, by the commands of docs/forming-etcd.md.

load helpers/bats
load helpers/fixture
load helpers/forming

setup() { cd "$BATS_FILE_TMPDIR" || return; }

# Follows the page, unless an earlier test has left its cluster.
use_four_machines() {
    [[ ! -d $LAB ]] || return 0
    rm -rf holdfast.toml dist certs
    form_cluster 4
}

@test "the manual leads from three bare Debian 13 machines to a VIP" {
    use_four_machines
    carries "$(holder)" "${WEB[@]}"

    prints $'root holdfast 640\nroot etcd 640' on n1 stat -c '%U %G %a' "$TLS"/{client,member}.key
    prints '' on n1 find /root /etc/holdfast -name 'ca.key' -o -path '/root/n1'
    on n1 test -d /var/lib/holdfast-etcd/member -a -d /var/lib/etcd/default/member
}

@test "etcd serves only clients with a certificate, and takes only members for peers" {
    use_four_machines
    ask_n2 2379 client
    run ! ask_n2 2379
    ask_n2 2380 member
    run ! ask_n2 2380 client
}

@test "hitless upgrade: everything at once under TLS, and overlays alone never restart etcd" {
    use_four_machines
    watch_web

    etcd=$(main_pid n1 etcd)
    lab offer larger/*overlay*.deb
    on n1 apt-get -qqy full-upgrade
    prints 1.0.1 version_of n1 acme-overlay-etcd
    prints "$etcd" main_pid n1 etcd

    lab offer larger/*overlay*.deb "$(repacked_etcd)"
    restart_together apt-get -qqy full-upgrade
    web_never_left
}

# The upgrade above has named n4 as a candidate, and until that joins the doctor rightly misses it.
other_findings() { jq -ec '[.findings[].kind] - ["needs-etcd"]' <<<"$(on n2 holdfast doctor --json)"; }

@test "renewed certificates are used with no restart, and the doctor warns of their end" {
    use_four_machines
    pids=$(main_pids)
    holdfast certs --renew n2 --days 7
    deliver_certificates n2
    prints '["certificate-expiry","certificate-expiry"]' other_findings
    run -1 on n2 holdfast doctor
    contains "$output" client.crt member.crt 'holdfast certs --renew'

    holdfast certs --renew n2
    deliver_certificates n2
    prints '[]' other_findings
    contains "$(ask_n2 2379 client)" "$(<certs/n2/member.crt)"
    prints "$pids" main_pids

    on n2 chgrp root "$TLS/client.key"
    run -1 on n2 holdfast doctor
    contains "$output" "the user holdfast cannot read $TLS/client.key"
    on n2 holdfast form
    prints '[]' other_findings
}

@test "quorum kept: a node that the config gains joins the running cluster, and leaves when every config has lost it" {
    use_four_machines
    holdfast certs --config larger.toml
    deliver_certificates n4
    lab offer larger/*.deb "$(newer_debian etcd-server)"
    run -0 on n4 apt-get -qqy install acme-overlay-{vip,etcd}
    contains "$output" 'n4 has joined the etcd that was running'
    eventually has_voters n1 n2 n3 n4

    # A config that has never named n4, as n3's now seems to be, may be older than n4 and is no vote.
    lab offer larger/*.deb
    for node in n1 n2 n3; do on "$node" apt-get -qqy install acme-overlay-{vip,etcd}; done
    on n3 rm /var/lib/holdfast/etcd-members-v1
    for node in n1 n2 n3; do put "$node" /root/smaller.toml <holdfast.toml; done
    for node in n3 n1 n2; do on "$node" holdfast form --config /root/smaller.toml; done
    has_voters n1 n2 n3 n4
    run -1 on n3 holdfast member remove n4
    contains "$output" 'the config still makes n4 a member'

    on n3 holdfast form
    mentions 'n4 is no longer an etcd member' on n3 holdfast form --config /root/smaller.toml
    eventually has_voters n1 n2 n3
    on n4 test -s /var/lib/holdfast-etcd/member/snap/db
}

has_voters() { status_holds n1 ".voters | all(.healthy) and (map(.name) | join(\" \") == \"$*\")"; }

@test "a purge leaves the member a member, and its data outlives etcd-server" {
    use_four_machines
    disposable
    etcdctl_on n1 put kept yes
    etcd=$(main_pid n3 etcd)
    on n3 apt-get -qqy purge holdfast acme-overlay-{vip,etcd}
    prints "$etcd" main_pid n3 etcd
    lab reboot n3
    eventually prints yes etcdctl_on n3 get --print-value-only kept

    on n3 apt-get -qqy purge etcd-server
    on n3 test -s /var/lib/holdfast-etcd/member/snap/db
}

@test "Debian 12: an etcd with data or peers is refused, also after a restart" {
    disposable
    make_site
    lab down
    lab up bookworm 3
    lab etcd 2
    on n3 systemctl enable --now etcd
    on n3 etcdctl put precious data
    etcds=$(lab each systemctl show --property MainPID etcd | sort)
    for node in n1 n2 n3; do deliver_certificates "$node"; done

    run -0 install_everywhere dist/*.deb
    contains "$output" 'n1: holdfast: refusing to displace etcd.service: it has peers' \
        'n3: holdfast: refusing to displace etcd.service: it holds data'
    equal "$(lab each systemctl show --property MainPID etcd | sort)" "$etcds"

    on n3 systemctl stop etcd
    run -1 on n3 holdfast form
    contains "$output" 'is stopped and may hold data'
    on n3 systemctl start etcd
    prints data on n3 etcdctl get --print-value-only precious
    run -1 on n3 holdfast doctor --json
    holds "$output" '[.findings[].kind] == ["not-formed"]'
}

@test "Debian 12: packages that come before the certificates say so, recover, and are gated" {
    make_site
    bare_machines bookworm 3
    lab offer dist/*.deb "$(newer_debian etcd-server)"
    run -0 lab each apt-get -qqy install acme-overlay-{vip,etcd}
    contains "$output" "$TLS lacks ca.crt, client.crt, client.key, member.crt, member.key" 'sh n1/install'

    scp -r certs/n2 root@n1:
    run -1 on n1 sh /root/n2/install
    contains "$output" 'these files are for n2'
    for node in n1 n2 n3; do deliver_certificates "$node"; done
    settle

    watch_web
    restart_together systemctl restart etcd
    web_never_left
}
