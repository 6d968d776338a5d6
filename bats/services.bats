#!/usr/bin/env bats
# HAProxy behind two VIPs of one node: "web" stays when it restarts, and "proxy" moves.

load helpers/bats

PROXY=192.0.2.51

setup() {
    disposable
    use_cluster site
    place proxy "$HOLDER"
}

# connections ADDRESS CONDITION
connections() { seen ".addresses[\"$1\"].connections | $2"; }

@test "a restart of HAProxy refuses connections where the VIP stays, and none where it moves" {
    drop_in "$HOLDER" haproxy 'ExecStartPre=sleep 0.5'
    watch_web "$PROXY" --http

    on "$HOLDER" systemctl restart haproxy

    web_never_left
    single_holder
    connections "$WEB4" '.refused > 0'
    carried_by "$PROXY" "$HOLDER" "$(lab carriers "$PROXY")"
    connections "$PROXY" '.refused == 0 and .served > 0'
    eventually is_ready "$HOLDER" proxy
}

@test "an upgrade that restarts HAProxy, etcd and holdfast refuses no connection to a VIP that moves" {
    # Debian's haproxy only reloads itself. It is needrestart that restarts it, for the new libc.
    lab offer "$(newer_debian haproxy)" "$(newer_debian libc6)"
    version=$(version_of "$HOLDER" haproxy)
    haproxy=$(main_pid "$HOLDER" haproxy)
    watch_web "$PROXY" --http

    on "$HOLDER" apt-get -qqy install haproxy
    on "$HOLDER" env NEEDRESTART_SUSPEND= NEEDRESTART_MODE=a apt-get -qqy full-upgrade

    differ "$version" "$(version_of "$HOLDER" haproxy)"
    has_restarted "$HOLDER" haproxy "$haproxy"
    web_never_left
    single_holder
    carried_by "$PROXY" "$HOLDER" "$(lab carriers "$PROXY")"
    connections "$PROXY" '.refused == 0 and .served > 0'
}

@test "hitless upgrade: HAProxy's own upgrade reloads it, moves nothing and fires the listed trigger" {
    lab offer "$(newer_debian haproxy)"
    daemon=$(main_pid "$HOLDER" holdfast-vip)
    since=$(now)
    watch_web "$PROXY" --http

    on "$HOLDER" apt-get -qqy full-upgrade

    mentions Reloaded messages "$HOLDER" haproxy --since "$since"
    has_restarted "$HOLDER" holdfast-vip "$daemon"
    web_never_left
    stayed_on "$HOLDER" "$PROXY"
    always_answered "$PROXY"
    connections "$PROXY" '.refused == 0 and .served > 0'
}

@test "hitless upgrade: upgrading the overlays leaves a VIP that moves with its service in place" {
    lab offer "$(newer_packages site)"/*.deb
    version=$(version_of "$HOLDER" acme-overlay-vip)
    haproxy=$(main_pid "$HOLDER" haproxy)
    watch_web "$PROXY"

    lab each apt-get -qqy full-upgrade

    differ "$version" "$(version_of "$HOLDER" acme-overlay-vip)"
    prints "$haproxy" main_pid "$HOLDER" haproxy
    web_never_left
    stayed_on "$HOLDER" "$PROXY"
    always_answered "$PROXY"
}
