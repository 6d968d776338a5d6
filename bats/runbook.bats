#!/usr/bin/env bats
# The commands of docs/runbook.md, on the cluster of docs/forming-etcd.md.

load helpers/bats
load helpers/fixture
load helpers/forming

export ASK_EVERY=10
BACKUP=/var/backups/etcd.db

setup() {
    cd "$BATS_FILE_TMPDIR" || return
    use_formed_cluster
    settle
}

# runbook NODE NUMBER: runs that block of the page's commands.
runbook() { on "$1" sh -c "$(PAGE=$CHECKOUT/docs/runbook.md page_block sh "$2")"; }

@test "nobody holds the VIP: the commands name the cause and the last holder" {
    last=$(holder)
    for node in $(peers_of "$last") "$last"; do on "$node" holdfast drain --force; done
    run runbook n2 1
    contains "$output" 'CRITICAL: web: no node holds it: n1 is not eligible: drained' 'no-holder: web'
    equal "$(awk '$3 == "UTC" && $4 == "web" { to = $6 } END { print to }' <<<"$output")" "$last"
    on n1 holdfast undrain n2
    eventually carries n2 "${WEB[@]}"
    lab each holdfast undrain
}

@test "one member is lost: it is replaced from its own machine or from another, and no VIP moves" {
    place web n1
    etcdctl_on n1 put kept yes
    run -1 runbook n3 3
    contains "$output" 'n3 is a healthy member'
    watch_web

    wipe n3
    run -1 on n3 holdfast form
    contains "$output" 'holdfast member replace n3'
    status_holds n1 '.spare_voters == 0 and .summary.health == "degraded"'
    runbook n3 3
    eventually has_three_voters

    on n3 systemctl stop etcd
    on n2 holdfast member replace n3
    mentions 'learner: ' on n2 holdfast doctor
    on n3 holdfast form
    eventually has_three_voters
    on n3 sh -ec "test -s $DATA/member.*/snap/db"
    prints yes etcdctl_on n3 get --consistency s --print-value-only kept
    web_never_left
}

@test "a member that joined later and loses its data is not started, even if the last release set it up" {
    place web n1
    lose_etcd n3
    runbook n3 3
    etcd=$(main_pid n3 etcd)
    put n3 /etc/systemd/system/etcd.service.d/holdfast-member.conf <"$FIXTURES/holdfast-member-0.2.conf"
    on n3 sh -ec 'systemctl daemon-reload; dpkg-reconfigure acme-overlay-etcd'
    prints "$etcd" main_pid n3 etcd

    wipe n3
    eventually prints inactive property n3 etcd ActiveState
    lab reboot n3
    eventually mentions 'not starting a member that has no data' messages n3 etcd --boot
    on n3 test ! -e "$DATA/member"
    status_holds n1 '.summary.health == "degraded"'
    mentions 'no-data: ' on n3 holdfast doctor
    runbook n3 3
    eventually has_three_voters
}

@test "a certificate has expired: renewing it brings the node back, and nothing restarts" {
    place web n1
    openssl req -new -key certs/n2/client.key -subj /CN=holdfast |
        openssl x509 -req -CA certs/ca.crt -CAkey certs/ca.key -days -1 -extfile <(echo extendedKeyUsage=clientAuth) |
        put n2 "$TLS/client.crt"
    on n2 systemctl restart holdfast-vip
    run -1 on n2 holdfast status
    contains "$output" "$TLS/client.crt has EXPIRED"
    pids=$(main_pids)
    watch_web

    PAGE=$CHECKOUT/docs/runbook.md follow_page 6
    eventually web_holds n2 '.reason | contains("n1 holds it")'
    status_holds n2 '[.certificates[].days_left] | length == 3 and min > 1800'
    prints "$pids" main_pids
    web_never_left
}

@test "single holder: quorum is lost, the VIP is forced, and the members that return leave it where it is" {
    place web n1
    run -2 on n2 holdfast force web
    run -1 runbook n2 2
    contains "$output" 'etcd has its quorum'
    eventually is_armed
    watch_web
    lab each systemctl kill --signal STOP --kill-whom main etcd
    run -1 runbook n2 2
    contains "$output" 'n1 says that it carries web'

    lab crash n3
    lab cut n1
    signal_member CONT n1 n2
    eventually carries '' "${WEB[@]}"
    on client ip address add "$WEB6/128" dev lan nodad
    run -1 runbook n2 2
    on client ip address del "$WEB6/128" dev lan
    contains "$output" "answers for $WEB6"
    finish_watching

    runbook n2 2
    on n2 holdfast unforce web
    carries '' "${WEB[@]}"
    runbook n2 2
    carries n2 "${WEB[@]}"
    watch_addresses "${WEB[@]}"
    on n2 systemctl restart holdfast-vip
    web_holds n2 '.without_quorum == "force"'
    lab heal n1
    lab boot n3
    eventually web_holds n2 '.holder == "n2" and .without_quorum == null'
    settle
    finish_watching
    single_holder
    no_ping_lost
    stayed_on n2 "${WEB[@]}"
    prints 'nothing is forced here' on n2 holdfast unforce
    eventually history_holds n3 '.[-2:] | map(.kind) == ["force", "quorum"]'
}

signal_member() {
    local node
    for node in "${@:2}"; do on "$node" systemctl kill --signal "$1" --kill-whom main etcd; done
}

@test "single holder: most members lose their data, and all restore the survivor's backup" {
    disposable
    etcdctl_on n1 put kept yes
    run -1 on n1 holdfast backup /etc/hostname
    contains "$output" 'refusing to replace'
    runbook n1 4
    run -1 runbook n1 5
    contains "$output" 'etcd has its quorum'
    etcdctl_on n1 put newer yes
    watch_web

    wipe n2
    wipe n3
    run -1 on n3 holdfast member replace n3
    contains "$output" 'no quorum' 'holdfast restore'
    contains "$(runbook n1 4)" 'from n1, which has no quorum'
    on n1 cat "$BACKUP" >backup
    head -c 4096 backup | put n2 "$BACKUP"
    run -2 runbook n2 5
    contains "$output" 'cut short'

    for node in n2 n3; do put "$node" "$BACKUP" <backup; done
    in_background runbook n2 5
    runbook n1 5
    wait "$JOB"
    eventually prints yes etcdctl_on n2 get --print-value-only newer
    mentions 'has joined them' runbook n3 5
    settle
    eventually has_three_voters
    finish_watching
    single_holder
    on n1 sh -ec "test -s $DATA/member.*/snap/db"
    run -1 on n1 holdfast restore --force "$BACKUP"
    contains "$output" 'restored from this file already'
}
