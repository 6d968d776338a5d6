#!/usr/bin/env bats
# The hooks of "web" in fixtures/checked.toml, which record themselves under /run/holdfast.

load helpers/bats
load helpers/fixture

# shellcheck disable=SC2016 # nothing may expand it
SECOND='acquire second; $(not a shell)'
ACQUIRED="acquire first"$'\n'$SECOND
RELEASED='release last'

setup() {
    use_checked
    eventually prints "$SECOND" on n1 tail -n 1 /run/holdfast/ended
    eventually is_quiet n2
    forget
}

is_quiet() { omits acquire on "$1" sh -c 'test ! -e /run/holdfast/ended || tail -n 1 /run/holdfast/ended'; }

forget() { lab each sh -ec 'cd /run/holdfast; truncate --size 0 begun ended; chown holdfast begun ended'; }

# recorded NODE FILE
recorded() { on "$1" cat "/run/holdfast/$2"; }

@test "promote runs the release hooks after the address has gone, and the acquire hooks in order once it is there" {
    on n2 touch /run/stall-second
    place web n2
    eventually prints "$RELEASED" recorded n1 ended
    eventually prints "$ACQUIRED" recorded n2 begun
    prints 'acquire first' recorded n2 ended
    on n2 rm /run/stall-second
    eventually prints "$ACQUIRED" recorded n2 ended
    prints 0 recorded n1 carried-release
    prints 1 recorded n2 carried-acquire
    prints '' recorded n3 begun
}

@test "a hook is told what happened, and has no capabilities" {
    before=$(epoch)
    place web n2
    eventually prints "$ACQUIRED" recorded n2 ended
    eventually prints "$RELEASED" recorded n1 ended
    environment() { printf 'HOLDFAST_%s\n' "ADDRESSES=${WEB[*]}" "EPOCH=$1" "EVENT=$2" INTERFACE=eth0 "NODE=$3" VIP=web; }
    prints "$(environment $((before + 1)) acquire n2)" recorded n2 environment-acquire
    prints "$(environment "$before" release n1)" recorded n1 environment-release
    is_unprivileged "$(recorded n2 status-acquire)"
}

@test "a hook that times out is killed with what it started, and the next one runs" {
    on n2 touch /run/stall-first
    place web n2
    eventually prints "$SECOND" recorded n2 ended
    prints "$ACQUIRED" recorded n2 begun
    eventually mentions 'failed: timed out after 1s' messages n2 holdfast-vip
    run -1 on n2 pgrep --full 'done /run/stall-first'
    carries n2 "${WEB[@]}"
    on n2 rm /run/stall-first
}

@test "hitless upgrade: a restart or a crash of the daemon fires no hook" {
    watch_web
    lab each systemctl restart holdfast-vip
    daemon=$(main_pid n1 holdfast-vip)
    on n1 kill -KILL "$daemon"
    eventually has_restarted n1 holdfast-vip "$daemon"
    web_never_left
    prints '' lab each cat /run/holdfast/begun

    place web n2 # the new daemon still owes the release
    eventually prints "$RELEASED" recorded n1 ended
    eventually prints "$ACQUIRED" recorded n2 ended
}

@test "a plain stop returns when the release hooks have run, with no capabilities" {
    on n1 systemctl stop holdfast-vip
    prints "$RELEASED" recorded n1 ended
    prints 0 recorded n1 carried-release
    is_unprivileged "$(recorded n1 status-release)"
    eventually prints "$ACQUIRED" recorded n2 ended

    on n1 systemctl start holdfast-vip
    eventually is_ready n1 web
    prints "$RELEASED" recorded n1 begun
}

@test "an address that the kernel expires runs no hook until a daemon is back" {
    drop_in n1 holdfast-vip Restart=no
    on n1 kill -KILL "$(main_pid n1 holdfast-vip)"
    eventually carries n2 "${WEB[@]}"
    prints '' recorded n1 begun

    drop_in n1 holdfast-vip
    on n1 systemctl start holdfast-vip
    eventually prints "$RELEASED" recorded n1 ended
}

@test "a hook and a check that hang for many lifetimes delay no renewal and no move" {
    on n2 touch /run/stall-second /run/stall-patient
    place web n2
    watch_web
    await_renewals 24 # three lifetimes
    for stalled in second patient; do on n2 pgrep --full "done /run/stall-$stalled"; done
    web_never_left
    place web n1
    prints 'acquire first' recorded n2 ended

    on n2 rm /run/stall-second /run/stall-patient
    eventually prints "$ACQUIRED"$'\n'"$RELEASED" recorded n2 ended
}

@test "an address that a new config takes from a held VIP has its own release hook" {
    disposable
    on n1 sed -i "s/, \"$WEB6\"//" /etc/holdfast/holdfast.toml
    on n1 systemctl restart holdfast-vip
    eventually prints "$RELEASED" recorded n1 ended
    mentions "HOLDFAST_ADDRESSES=$WEB6"$'\n' recorded n1 environment-release
    prints 0 recorded n1 carried-release
    carries n1 "$WEB4"
    prints "$RELEASED" recorded n1 begun
}
