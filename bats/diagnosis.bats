#!/usr/bin/env bats
# Whatever leaves a VIP unserved shows in the log, status, doctor and the metrics, with its cause.

load helpers/bats
load helpers/fixture

setup() {
    use_checked
    SINCE=$(now)
}

# reports NODE KIND CAUSE: in all four.
reports() {
    local found
    eventually has_problem "$@"
    mentions "$3" on "$1" sh -c 'holdfast status | grep ^PROBLEM'
    eventually mentions "$3" messages "$1" holdfast-vip --since "$SINCE" --priority warning
    found=$(on "$1" holdfast doctor --json) && { fail 'the doctor finds nothing' || return; }
    holds "$found" "any(.findings[]; .kind == \"$2\" and (.problem | contains(\"$3\")))"
    holds "$(metric "$1" "problems{kind=\"$2\"}")" '. >= 1'
    contains "$(scrape "$1" | grep "^holdfast_problem_info{kind=\"$2\"")" "$3"
}

is_well() { eventually status_holds "$1" '.problems == []'; }

@test "a VIP with no holder, with each candidate's reason" {
    lab each touch /run/broken
    reports n3 no-holder 'n2 is not eligible: check flag is failing'
    run -1 on n3 holdfast upgrade-check
    contains "$output" 'by-command: no node holds it'
    lab each rm /run/broken
    is_well n3
}

@test "a hook that fails, until it next succeeds" {
    on n2 touch /run/stall-first
    place web n2
    reports n2 hook-failed 'acquire hook /etc/checked/hook failed: timed out'
    holds "$(on n2 holdfast upgrade-check --json)" '.safe and (.warnings[0] | contains("hook"))'
    on n2 rm /run/stall-first
    on n2 systemctl restart holdfast-vip
    status_holds n2 '.problems[0].kind == "hook-failed"'
    place web n1
    place web n2
    is_well n2
}

@test "a VIP outside every subnet of its interface, which the doctor can be told to overlook" {
    on n2 ip address del 2001:db8::12/64 dev eth0
    reports n2 off-subnet "$WEB6 is in no subnet of eth0"
    mentions 'no subnet' on n2 holdfast upgrade-check
    holds "$(on n2 holdfast doctor --ignore off-subnet --json || true)" 'all(.findings[]; .kind != "off-subnet")'
    on n2 ip address add 2001:db8::12/64 dev eth0 nodad
    is_well n2
}

@test "two hosts with one name" {
    on n3 sh -ec 'hostname n2; systemctl restart holdfast-vip'
    reports n1 duplicate-name 'both called n2'
    run -1 on n1 holdfast upgrade-check
    contains "$output" 'both called n2'
    on n3 sh -ec 'hostname n3; systemctl restart holdfast-vip'
    is_well n1
}

@test "a restart is shown as an excuse, and an apt that waits at a prompt is none" {
    drop_in n1 haproxy 'ExecStartPre=/etc/checked/stall haproxy'
    on n1 sh -ec 'touch /run/stall-haproxy; systemctl restart --no-block haproxy'
    eventually mentions 'excused for now: haproxy.service is restarting' on n1 holdfast status
    on n1 rm /run/stall-haproxy
    eventually status_holds n1 'all(.vips[0].checks[]; .healthy and .excuse == null)'
    carries n1 "${WEB[@]}"

    on n1 systemd-run --quiet --unit prompt sh -c 'sleep infinity | apt-get remove keepalived'
    eventually on n1 sh -c 'lslocks | grep lock-frontend'
    watch_web
    since=$(now)
    # It ends as if it were stopped, so only dpkg could be its excuse.
    drop_in n1 haproxy Restart=no
    on n1 systemctl kill --signal USR1 --kill-whom main haproxy
    await_renewals 8
    carries n2 "${WEB[@]}"
    omits dpkg messages n1 holdfast-vip --since "$since"
    on n1 systemctl stop prompt
    drop_in n1 haproxy
    on n1 systemctl start haproxy
}

@test "idle connections hide the daemon neither from a scraper nor from status" {
    # shellcheck disable=SC2016 # Perl expands it
    on n1 systemd-run --quiet --unit idlers --expand-environment=no -p User=nobody -p Type=exec \
        -p StandardOutput=file:/run/idlers perl -MIO::Socket -e '$| = 1;
        @followers = map { $s = IO::Socket::UNIX->new("/run/holdfast/control"); print $s qq({"version":1,"request":"follow"}\n); $s } 1 .. 100;
        @scrapers = map { IO::Socket::INET->new("127.0.0.1:9587") or die } 1 .. 300;
        print "connected"; sleep'
    eventually prints connected on n1 cat /run/idlers
    prints 1 metric n1 'vip_holder{vip="web"}'
    holds "$(on n1 setpriv --reuid nobody --regid nogroup --clear-groups holdfast status --json)" .daemon
    on n1 systemctl stop idlers
}

# A member that stalls has its requests cancelled, and rightly counts those. So the test waits for a span
# with no stall, which would never come if healthy renewals counted.
@test "an idle cluster causes none of the errors that etcd counts" {
    failures() { etcd_counter '^grpc_server_handled_total.grpc_code="([^O]|Out).*grpc_method="[^W]'; }
    renews_with_no_failure() { before=$(failures) && await_renewals 4 && prints "$before" failures; }
    watch_web
    eventually renews_with_no_failure
}

@test "the successor of a holder that is cut off names that holder" {
    disarm
    lab cut n1
    eventually carries n2 "${WEB[@]}"
    eventually mentions 'web: carrying it' messages n2 holdfast-vip --since "$SINCE"
    said=$(messages n2 holdfast-vip --since "$SINCE")
    contains "$said" 'claim of n1'
    lacks "$said" 'claim of n2'
    lab heal n1
    open_port
}

@test "another machine that answers for an address, before the first claim and after it" {
    disposable
    lab each systemctl stop holdfast-vip
    on n1 etcdctl del --prefix /holdfast/v1/vip/claim/
    on client ip address add "$WEB4/32" dev lan
    on client ip address add "$WEB6/128" dev lan nodad
    lab each systemctl start holdfast-vip
    for address in "${WEB[@]}"; do reports n1 address-conflict "02:00:00:00:01:00, answers for $address"; done

    eventually carries n1 "${WEB[@]}"
    is_well n2
    status_holds n1 '[.problems[].kind] == ["address-conflict", "address-conflict"]'
    for address in "$WEB4/32" "$WEB6/128"; do on client ip address del "$address" dev lan; done
    is_well n1
}
