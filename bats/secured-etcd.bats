#!/usr/bin/env bats
# etcd on other machines, under another unit name and port, with mutual TLS, a login and a prefix.
#
# SUITE=bookworm runs this on Debian 12. ETCD_FROM runs it with another etcd: that of a Debian suite
# such as forky, or the program at an absolute path.

load helpers/bats
load helpers/debian
load helpers/fixture
load helpers/secured

setup() {
    [[ -d $LAB ]] || start_secured_site
    settle
    place web n1
}

daemons() { main_pid n1 holdfast-vip && main_pid n2 holdfast-vip; }

# allow PERMISSION: replaces what the role may do under the prefix.
allow() { admin role grant-permission holdfast --prefix "$1" /sites/acme/v1/; }

# ask_etcd PATH JSON [CURL-OPTION...]
ask_etcd() {
    on client curl --silent --noproxy '*' --max-time 5 --cacert "$PKI/ca.crt" --cert "$PKI/new.crt" \
        --key "$PKI/new.key" --data "$2" "${@:3}" "https://192.0.2.13:12379/v3/$1"
}

# read_with TOKEN
read_with() { ask_etcd kv/range "{\"key\": \"$(printf /sites/acme/v1/lock | base64)\"}" --header "Authorization: $1"; }

@test "the least role serves the election, promote, status and a followed key, all under the prefix" {
    watch_web
    on n1 holdfast promote web --to n2
    web_moved_to n2
    carries n2 192.0.2.51
    admin put /service/pg/leader n1
    eventually carries n1 192.0.2.51
    status_holds n1 '.etcd == {reachable: true, problem: null, alarms: []}'

    run -0 admin get --prefix --keys-only ''
    contains "$output" "/sites/acme/v1/vip/claim/$WEB4" /sites/acme/v1/vip/node/n2
    equal "$(grep -v -e '^$' -e ^/sites/acme/v1/ <<<"$output")" /service/pg/leader
}

@test "self-repair: while the role may not read nobody carries an unarmed VIP, and each daemon says why" {
    disarm
    since=$(now)
    allow write
    eventually carries '' "${WEB[@]}"
    for node in n1 n2; do eventually mentions 'denies permission' messages "$node" holdfast-vip --since "$since"; done
    run -1 on n2 holdfast promote web
    contains "$output" 'denies permission'
    allow readwrite
    open_port
    settle
}

@test "a role that lacks writing, the lock or a followed key is refused" {
    admin user add lesser --new-user-password "$PASSWORD"
    admin role add lesser
    admin user grant-role lesser lesser
    as_lesser='s/^user = .*/user = "lesser"/'
    admin role grant-permission lesser read /service/pg/leader

    admin role grant-permission lesser --prefix read /sites/acme/v1/
    run -16 with_config n4 "$as_lesser" gate stop --wait 1
    contains "$output" 'denies permission'

    admin role revoke-permission lesser --prefix /sites/acme/v1/
    admin role grant-permission lesser --prefix readwrite /sites/acme/v1/vip/
    run -16 with_config n4 "$as_lesser" gate stop --wait 1
    contains "$output" 'denies permission'

    admin role grant-permission lesser readwrite /sites/acme/v1/lock
    with_config n1 "$as_lesser" status
    admin role revoke-permission lesser /service/pg/leader
    run -1 with_config n1 "$as_lesser" status
    contains "$output" 'denies permission'
}

@test "a wrong password, certificate, CA or cluster id is refused, and status says which" {
    give n1 wrong <<<guess
    give n1 new.key <"$PKI/new.key"
    give n1 old-ca.crt <"$PKI/old-ca.crt"
    refused() {
        run -1 with_config n1 "$1" status
        contains "$output" "$2"
    }
    refused 's|/password"|/wrong"|' 'authentication failed'
    refused 's|/password"|/absent"|' "cannot read $CLIENT_FILES/absent"
    refused '/^user/d; /^password_file/d' 'denies permission'
    refused '/^cert_file/d; /^key_file/d' 'ertificate'
    refused 's|client.key|new.key|' 'do not fit together'
    refused 's|/ca.crt|/old-ca.crt|' 'invalid peer certificate'
    refused '/^prefix/a cluster_id = "1234"' 'is another cluster'

    id=$(admin endpoint status --write-out json | sed -E 's/.*"cluster_id":([0-9]+).*/\1/')
    with_config n1 "/^prefix/a cluster_id = \"$(printf %x "$id")\"" status
    run -1 on n1 setpriv --reuid nobody --regid nogroup --clear-groups holdfast status
    contains "$output" "$CLIENT_FILES" 'group holdfast'
}

@test "quorum kept: the gate and upgrade-check guard an etcd unit of another name, on other machines" {
    holds "$(on n4 holdfast upgrade-check --json)" '.voters | length == 3 and map(select(.local).name) == ["n4"]'
    watch_web
    since=$(now)
    member=$(main_pid n4 etcd-secure)
    on n5 systemctl stop etcd-secure
    on n4 systemctl restart --no-block etcd-secure
    eventually mentions n5 messages n4 etcd-secure --since "$since" --grep 'waiting for'
    run -1 on n1 holdfast upgrade-check
    contains "$output" n5
    prints "$member" main_pid n4 etcd-secure

    on n5 systemctl start etcd-secure
    eventually has_restarted n4 etcd-secure "$member"
    settle
    web_never_left
}

# requests METHOD: how many such requests the members have had between them.
requests() {
    on client curl --silent --fail --noproxy '*' --cacert "$PKI/ca.crt" --cert "$PKI/root.crt" \
        --key "$PKI/root.key" https://192.0.2.1{3,4,5}:12379/metrics |
        awk -v method="\"$1\"" '/^grpc_server_started_total/ && index($1, method) { sum += $2 } END { print sum; exit !sum }'
}

has_had_requests() { (($(requests "$1") >= $2)); }

# Each login costs etcd a password hash. A few gates that log in at every look can starve a busy cluster.
@test "a gate that waits does not log in again for each look at the cluster" {
    with_config n5 '' gate stop
    in_background with_config n4 '' gate stop
    eventually has_had_requests Alarm $(($(requests Alarm) + 3)) # a gate asks for the alarms at each look
    logins=$(requests Authenticate)
    WAIT_LIMIT=90 eventually has_had_requests Alarm $(($(requests Alarm) + 20))
    logins=$(($(requests Authenticate) - logins))
    with_config n5 '' gate started
    wait "$JOB"
    with_config n4 '' gate started
    ((logins < 20)) || fail "$logins logins in 20 looks"
}

@test "the client certificate is rotated with no restart, though key and certificate differ for a time" {
    before=$(daemons)
    watch_web
    for node in $(lab nodes); do give "$node" client.key <"$PKI/new.key"; done
    for node in "${MEMBERS[@]}"; do give "$node" client.crt <"$PKI/new.crt"; done
    # The daemons lose every connection, and can make none from their files as they now are.
    restart_members "${MEMBERS[@]}"
    await_renewals 2

    for node in n1 n2; do give "$node" client.crt <"$PKI/new.crt"; done
    for node in "${MEMBERS[@]}"; do on "$node" cp /etc/pki-etcd/{ca,clients}.crt; done
    restart_members "${MEMBERS[@]}"
    run -1 admin --cert old.crt --key old.key --dial-timeout 1s --command-timeout 1s member list
    web_never_left
    place web n2
    prints "$before" daemons
}

@test "a login works before etcd's authentication is enabled, while it is being enabled, and after" {
    watch_web
    admin auth disable
    for node in n1 n2; do on "$node" systemctl restart holdfast-vip; done
    status_holds n1 .etcd.reachable
    await_renewals 2
    before=$(daemons)
    admin auth enable
    await_renewals 3
    web_never_left
    place web n2
    prints "$before" daemons
}

@test "quorum kept: the gate reads its credentials under a unit that runs every command as etcd, in a sandbox" {
    declare -A pids
    since=$(now)
    watch_web
    for node in "${MEMBERS[@]}"; do
        drop_in "$node" etcd-secure PermissionsStartOnly=no ProtectSystem=strict ReadWritePaths=/var/lib/etcd \
            "InaccessiblePaths=$CLIENT_FILES" CapabilityBoundingSet= NoNewPrivileges=yes
        pids[$node]=$(main_pid "$node" etcd-secure)
    done
    for node in "${MEMBERS[@]}"; do on "$node" systemctl restart --no-block etcd-secure; done
    for node in "${MEMBERS[@]}"; do
        eventually has_restarted "$node" etcd-secure "${pids[$node]}"
        mentions 'this node has the lock' messages "$node" etcd-secure --identifier holdfast --since "$since"
        drop_in "$node" etcd-secure
    done
    web_never_left
}

@test "the password is changed with no restart" {
    before=$(daemons)
    watch_web
    for secret in another "$PASSWORD"; do
        for node in $(lab nodes); do give "$node" password <<<"$secret"; done
        admin user passwd holdfast --interactive=false <<<"$secret"
        await_renewals 3
    done
    web_never_left
    place web n2
    prints "$before" daemons
}

@test "self-repair: a standby whose token has expired logs in again, and takes over from a crashed holder" {
    disposable
    # etcd's default tokens last for as long as they are used. These end on time.
    for node in "${MEMBERS[@]}"; do
        drop_in "$node" etcd-secure \
            Environment=ETCD_AUTH_TOKEN=jwt,priv-key=/etc/pki-etcd/server.key,sign-method=ES256,ttl=4s
    done
    standby=$(main_pid n2 holdfast-vip)
    watch_web
    restart_members "${MEMBERS[@]}"
    token=$(ask_etcd auth/authenticate "$(jq -nc --arg it "$PASSWORD" '{name: "holdfast", password: $it}')" | jq -er .token)
    mentions revision read_with "$token"
    eventually mentions 'invalid auth token' read_with "$token" # and so has any that is older
    web_never_left

    watch_web
    lab crash n1
    eventually carries n2 "${WEB[@]}"
    web_moved_to n2
    prints "$standby" main_pid n2 holdfast-vip
}
