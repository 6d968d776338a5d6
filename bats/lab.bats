#!/usr/bin/env bats
# The lab and its observer, with no holdfast: the other files' results rest on these.

load helpers/bats

setup() { [[ -d $LAB ]] || lab up trixie 2; }

@test "a reboot from inside keeps the disk, and leaves no address and nothing in /run" {
    boot=$(boot_id n1)
    on n1 touch /run/volatile /root/kept
    on n1 ip address add "$WEB4/32" dev eth0
    on n1 ip address add "$WEB6/128" dev lo
    lab watch "${WEB[@]}"

    on n1 systemctl reboot || true
    eventually has_rebooted n1 "$boot"

    on n1 test -e /root/kept -a ! -e /run/volatile
    carries '' "${WEB[@]}"
    on n1 ip address add "$WEB4/32" dev eth0
    finish_watching
    carried_by "$WEB4" n1 n1
    on n1 ip address del "$WEB4/32" dev eth0
}

@test "an observer that is not scheduled still tells an overlap from a handover" {
    on n1 ip address add "$WEB4/32" dev eth0
    lab watch "$WEB4"
    kill -STOP "$(<"$LAB/history.pid")"
    on n1 ip address del "$WEB4/32" dev eth0
    on n2 ip address add "$WEB4/32" dev eth0
    on n1 ip address add "$WEB4/32" dev eth0
    on n2 ip address del "$WEB4/32" dev eth0
    kill -CONT "$(<"$LAB/history.pid")"
    finish_watching
    carried_by "$WEB4" n1 n2 n1
    seen '.overlaps == 1'
    run -1 single_holder
}

@test "a lab ends with its owner, even one that is killed" {
    lab down
    in_background sleep infinity
    LAB_OWNER=$JOB lab up trixie 1
    cgroup=$(readlink "$LAB/cgroup")
    lab freeze n1
    kill -KILL "$JOB"
    eventually test ! -e "$LAB" -a ! -e "$cgroup"
}
