#!/usr/bin/env bats
# Health checks of every kind that polls.

load helpers/bats
load helpers/fixture

setup() { use_checked; }

address_of() { vip_field n1 "$1" 'addresses[0]'; }

# is_on NODE VIP
is_on() { carries "$1" "$(address_of "$2")"; }

# verdict NODE VIP CHECK
verdict() { status_of "$1" | jq ".vips[] | select(.name == \"$2\").checks[] | select(.name == \"$3\").healthy"; }

other_claims() { status_of n1 | jq -c "[.vips[] | select(.name != \"$1\") | [.holder, .epoch]]"; }

edit_haproxy() { on n1 sh -ec "sed -i '$1' /etc/haproxy/haproxy.cfg; systemctl reload haproxy"; }

# hands_over VIP BREAK MEND: both are commands. Only this VIP moves.
hands_over() {
    local others
    place "$1" n1
    eventually is_ready n2 "$1"
    others=$(other_claims "$1")
    watch_addresses "$(address_of "$1")" --ping 0
    eval "$2"
    eventually is_on n2 "$1"
    run -1 on n1 holdfast promote "$1"
    contains "$output" check failing
    eval "$3"
    eventually is_ready n1 "$1"
    finish_watching
    single_holder
    carried_by "$(address_of "$1")" n1 n2
    prints "$others" other_claims "$1"
}

# play STATUS...: n1's scripted check exits with these in turn, and then stays at the last.
play() {
    printf '%s\n' "$@" | put n1 /run/holdfast/script
    eventually prints "${*: -1}" on n1 cat /run/holdfast/script
}

stalled() { on n1 pgrep --full "sleep 0.2; done /run/stall-$1"; }

@test "a holder whose unit stops hands over, and is eligible again when it starts" {
    hands_over by-unit 'on n1 systemctl stop app' 'on n1 systemctl start app'
}

@test "a holder whose port closes hands over" {
    hands_over by-tcp 'edit_haproxy s/:81/:91/' 'edit_haproxy s/:91/:81/'
}

@test "a holder whose page gives an error, or not the status asked for, hands over" {
    hands_over by-http 'edit_haproxy s/204/503/' 'edit_haproxy s/503/204/'
    hands_over by-status 'edit_haproxy s/404/202/' 'edit_haproxy s/202/404/'
}

@test "a holder whose command fails hands over" {
    hands_over by-command 'on n1 touch /run/broken' 'on n1 rm /run/broken'
}

@test "a holder whose other link loses carrier hands over" {
    hands_over by-link 'on n1 ip link set eth1-peer down' 'on n1 ip link set eth1-peer up'
}

@test "self-repair: nobody carries a VIP whose check fails everywhere, until it passes somewhere" {
    lab each touch /run/broken
    eventually is_on '' by-command
    mentions 'check flag is failing' reason_of by-command n2
    on n2 rm /run/broken
    eventually is_on n2 by-command
    on n1 rm /run/broken
}

@test "a check fails after exactly 'fall' failures in a row, and passes after exactly 'rise' passes" {
    place counted n1
    since=$(now)
    verdicts() { messages n1 holdfast-vip --since "$since" | sed -En 's/^check .*scripted (passes|fails).*/\1/p' | xargs; }
    play 1 1 1 0 1 1 1 0 0
    prints '' verdicts
    is_on n1 counted

    play 1 1 1 1 0 0 1 0 0 1 1
    eventually is_on n2 counted
    prints fails verdicts

    play 0 0 0 1 1 1 1 1
    eventually prints 'fails passes fails' verdicts
    play 0
}

@test "a soft check moves the VIP only to a healthier node" {
    place soft n1
    watch_addresses "$(address_of soft)" "${WEB[@]}" --ping 0
    for node in n2 n1; do
        on "$node" touch /run/minor
        eventually prints false verdict "$node" soft minor
    done
    await_renewals 3
    is_on n1 soft

    on n1 touch /run/major
    eventually is_on n2 soft
    on n1 rm /run/major /run/minor
    eventually is_on n1 soft
    finish_watching
    single_holder
    carried_by "$(address_of soft)" n1 n2 n1
    on n2 rm /run/minor
}

@test "hitless upgrade: a slow restart of the service is no failure, though a stop is" {
    drop_in n1 haproxy 'ExecStartPre=sleep 1.5' # several samples, of which one would be enough
    watch_web
    on n1 systemctl restart haproxy
    web_never_left

    watch_web
    on n1 systemctl stop haproxy
    eventually carries n2 "${WEB[@]}"
    web_moved_to n2
    drop_in n1 haproxy
    on n1 systemctl start haproxy
}

@test "hitless upgrade: a package that keeps its service stopped for the whole of its upgrade is no failure" {
    repack "$(newer_debian haproxy)" "$BATS_TEST_TMPDIR/haproxy.deb" .1 sh -ec '
        sed -i "1a systemctl stop haproxy; sleep 1.5" DEBIAN/preinst
        sed -i "1a systemctl start haproxy" DEBIAN/postinst'
    lab offer "$BATS_TEST_TMPDIR/haproxy.deb"
    # apt runs dpkg once to unpack and again to configure. Some samples must fall in between.
    put n1 /usr/local/bin/slow-dpkg 755 <<'WRAPPER'
#!/bin/sh
case "$*" in *--configure*) sleep 1 ;; esac
exec dpkg "$@"
WRAPPER
    haproxy=$(main_pid n1 haproxy)
    watch_web
    on n1 apt-get -qqy -o Dir::Bin::dpkg=/usr/local/bin/slow-dpkg -o Dpkg::Options::=--force-confold install haproxy
    has_restarted n1 haproxy "$haproxy"
    web_never_left
}

@test "a restart that outlasts restart_grace is a failure" {
    drop_in n1 app 'ExecStartPre=/etc/checked/stall app'
    hands_over by-unit 'on n1 touch /run/stall-app; on n1 systemctl restart --no-block app' 'on n1 rm /run/stall-app'
}

@test "hitless upgrade: a new daemon inherits the verdicts, good and bad" {
    place by-command n2
    on n1 touch /run/broken
    eventually prints false verdict n1 by-command flag
    on n1 touch /run/stall-patient # so that it can reach no verdict of its own
    claims=$(other_claims none)
    watch_web
    on n1 systemctl restart holdfast-vip
    prints false verdict n1 by-command flag
    prints true verdict n1 web patient
    web_never_left
    prints "$claims" other_claims none
    on n1 rm /run/broken /run/stall-patient
}

@test "a check has no capabilities" {
    on n1 touch /run/stall-patient
    eventually stalled patient
    check=$(stalled patient | sed -n 1p)
    is_unprivileged "$(on n1 cat "/proc/$check/status")"
    on n1 rm /run/stall-patient
}

@test "a check that times out fails, and is killed with what it started" {
    place hasty n1
    on n1 touch /run/stall-hasty
    eventually stalled hasty
    first=$(stalled hasty | sed -n 1p)
    eventually is_on n2 hasty
    mentions 'check hasty fails: timed out' messages n1 holdfast-vip
    on n1 test ! -e "/proc/$first"
    on n1 rm /run/stall-hasty
}
