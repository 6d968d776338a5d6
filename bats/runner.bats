#!/usr/bin/env bats
# Commands that have a user, the standby and fault events, and the neighbour and HTTPS checks. The
# tests share one lab, which begins and ends with a config that has none of these.

load helpers/bats
load helpers/fixture

OUTSIDE=198.51.100.50
CONFIG=/etc/holdfast/holdfast.toml

setup() {
    if [[ -d $LAB ]]; then
        place outside n1
        eventually mentions =acquire on n1 cat /etc/rooted/environment
        eventually mentions =standby on n2 cat /etc/rooted/environment
        lab each truncate --size 0 /etc/rooted/events
        return
    fi
    debs=$(packages rooted)
    start_cluster example
    put_everywhere rooted
    lab each touch /home/outside-the-sandbox /etc/rooted/events
    wire_outside
    serve_api
    claims_as_released /holdfast $OUTSIDE | on n1 etcdctl txn >/dev/null
    watch_web
    lab offer "$debs"/*.deb
    quietly lab each apt-get -qqy upgrade
    web_never_left
    eventually is_told_once
    setup
}

# The node that takes the VIP may or may not stand by first.
is_told_once() { [[ "$(events n1), $(events n2)," =~ ^((standby )?acquire,\ standby|standby,\ (standby )?acquire),$ ]]; }

# The nodes have no address on this link, and n2 has not even a link-local one.
wire_outside() {
    on client ip -batch - <<'BATCH'
link add outside up type bridge mcast_snooping 0
address add 198.51.100.1/24 dev outside
address add 2001:db8:1::1/64 dev outside nodad
link add n1-outside up master outside type veth peer name eth1 netns n1
link add n2-outside up master outside type veth peer name eth1 netns n2
BATCH
    on n2 ip link set eth1 addrgenmode none
    for node in n1 n2; do on "$node" ip link set eth1 up; done
}

serve_api() {
    local files=$BATS_TEST_TMPDIR/api
    quietly openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 90 -subj /CN=api \
        -addext subjectAltName=IP:127.0.0.1 -keyout "$files.key" -out "$files.crt"
    cat "$files".{crt,key} >"$files.pem"
    for node in n1 n2; do
        for kind in crt key pem; do put "$node" "/etc/rooted/api.$kind" <"$files.$kind"; done
        on "$node" systemctl start haproxy
    done
}

events() { on "$1" xargs --arg-file /etc/rooted/events; }

verdicts() { status_of "$1" | jq -c '[.vips[] | select(.name == "outside").checks[].healthy]'; }

all_pass() { prints '[true,true,true,true,true]' verdicts "$1"; }

runners() { on "$1" systemctl list-units --plain --no-legend 'holdfast-runner@*' | cut -d ' ' -f 1; }

has_two_runners() { equal "$(runners "$1" | wc -l)" 2; }

@test "checks pass as their users, through runners that stay, on a socket that others cannot open" {
    eventually all_pass n1
    eventually all_pass n2
    eventually has_two_runners n1
    before=$(runners n1)
    watch_web
    web_never_left
    prints "$before" runners n1
    prints 'holdfast 600' on n1 stat --format '%U %a' /run/holdfast-runner/socket
    is_unprivileged "$(on n1 cat "/proc/$(main_pid n1 holdfast-vip)/status")"

    lead_etcd n3 # the only other candidate of "outside" could not be its heir as the leader
    eventually on n1 holdfast doctor --ignore open-etcd
    on n1 sh -c "sed 's/^neighbour = .198.*/link = \"lo\"/; s/^neighbour.*/link = \"eth0\"/' $CONFIG >/root/blind.toml"
    run -0 on n1 holdfast doctor --ignore open-etcd --config /root/blind.toml
    contains "$output" 'no-neighbour-check: outside is on eth1 and etcd is reached over eth0'

    on n1 sh -c "sed 's/^interval = .*/interval = 1/; s/nobody adm/root root/' $CONFIG >/root/new.toml"
    run -1 on n1 holdfast plan --config /root/new.toml
    contains "$output" 'FAILS    outside: check nobody' 'passes   outside: check '{root,api,'neighbour 198','neighbour 2001'}
}

@test "hitless upgrade: a hook that is running goes on and is not repeated, and its daemon survives" {
    on n2 touch /run/stall-acquire /run/serve
    place outside n2
    eventually prints acquire events n2
    eventually prints 'release standby' events n1
    since=$(now)
    daemon=$(main_pid n2 holdfast-vip)
    lab each systemctl daemon-reexec
    quietly lab each apt-get -qqy --reinstall install holdfast acme-overlay-vip
    has_restarted n2 holdfast-vip "$daemon"
    on n2 rm /run/stall-acquire
    eventually mentions 'acquire hook /etc/rooted/hook ran' messages n2 holdfast-vip --since "$since"
    eventually mentions $'serving\nserving\nserving' lab journal n2 --output cat --identifier holdfast-runner
    on n2 pgrep --full 'done /run/serve'
    on n2 rm /run/serve
    prints acquire events n2
    prints 'release standby' events n1
    for node in n1 n2; do omits fails messages "$node" holdfast-vip --since "$since"; done
    facts="ADDRESSES=$OUTSIDE EPOCH=$(vip_field n2 outside epoch) EVENT=acquire INTERFACE=eth1 NODE=n2 VIP=outside"
    prints "HOLDFAST_${facts// / HOLDFAST_}" on n2 cat /etc/rooted/environment
}

@test "a holder whose link is up but dead gives way, and a fault hook that hangs is killed with its child" {
    on n1 touch /run/stall-fault
    on client ip link set n1-outside master offside
    eventually carries n2 $OUTSIDE
    eventually prints '[true,true,false,false,true]' verdicts n1
    eventually has_problem n1 hook-failed 'timed out after 2s'
    run -1 on n1 pgrep --full 'done /run/stall-fault'
    on n1 rm /run/stall-fault
    on n1 systemctl restart holdfast-vip
    on client ip link set n1-outside master outside
    eventually prints 'release fault standby' events n1
}

@test "root refuses a script that others can write, and says so; an unreadable key is reported too" {
    on n2 chmod o+w /etc/rooted/check
    on n2 chmod 600 /etc/rooted/api.key
    cause='refusing to run /bin/sh as root: any user can write /etc/rooted/check'
    eventually has_problem n2 check-cannot-run "$cause"
    eventually has_problem n2 check-cannot-run 'cannot read /etc/rooted/api.key'
    mentions "$cause" messages n2 holdfast-vip
    run -1 on n2 holdfast doctor
    contains "$output" "program: $cause" 'the user holdfast cannot read /etc/rooted/api.key'
    on n2 chmod o-w,a+r /etc/rooted/{check,api.key}
    eventually prints 'fault standby' events n2
    eventually status_holds n2 '.problems == []'
}

@test "a stop runs the release hook, even with a broken config and a hook that hangs, and a start stands by" {
    on n2 touch /run/stall-acquire
    place outside n2
    eventually prints acquire events n2
    on n2 sh -c "cp $CONFIG /root/good.toml; echo '[broken' >>$CONFIG"
    on n2 systemctl stop holdfast-vip
    prints 'acquire release stop' events n2
    run -1 on n2 pgrep --full 'done /run/stall-acquire'
    on n2 sh -c "rm /run/stall-acquire; cp /root/good.toml $CONFIG"
    eventually carries n1 $OUTSIDE
    on n2 systemctl start holdfast-vip
    eventually prints 'acquire release stop standby' events n2
    on n2 systemctl restart holdfast-vip
    on n2 systemctl stop holdfast-vip
    prints 'acquire release stop standby stop' events n2
    on n2 systemctl start holdfast-vip
    eventually prints 'acquire release stop standby stop standby' events n2
}

@test "the release hook runs at shutdown, and after an upgrade to a config with no such VIP and no user" {
    disposable
    lab poweroff n1
    prints $'release\nstop' cat "$LAB/n1/disk/etc/rooted/events"
    eventually prints acquire events n2
    lab offer "$(packages example)"/*.deb
    quietly on n2 apt-get -qqy --allow-downgrades install acme-overlay-vip=1.0.0
    eventually prints 'acquire release standby' events n2
    eventually on n2 test ! -e /run/holdfast-runner/config.json
    quietly on n2 apt-get -qqy purge holdfast
    on n2 test ! -e /run/holdfast-runner
    omits runner on n2 systemctl list-units --all --plain --no-legend
}
