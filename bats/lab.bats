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

@test "by packets, a handover is no overlap, and a second answer is one even from a frozen or cut-off node" {
    set_web() { on "$1" ip -batch - <<<"address $2 $WEB4/32 dev eth0"$'\n'"address $2 $WEB6/128 dev eth0 nodad"; }
    # Answers are written in batches, so a second batch is proof that a question came after the call.
    await_answer() { eventually has_grown $(($(stat --format %s "$LAB/history") + 20000)); }
    has_grown() { (($(stat --format %s "$LAB/history") > $1)); }
    on n1 ip address flush to "$WEB4"
    on client ip neighbour flush to "$WEB4"
    set_web n1 add
    lab watch "${WEB[@]}" --ask 2 --ping 0
    set_web n1 del
    set_web n2 add
    await_answer
    finish_watching
    single_holder
    web_answered_by n1 n2

    for fault in freeze:thaw cut:heal; do
        lab watch "${WEB[@]}" --ask 2 --ping 0
        lab "${fault%:*}" n2
        set_web n1 add
        await_answer
        set_web n1 del
        finish_watching
        lab "${fault#*:}" n2
        seen 'all(.addresses[]; .answering_overlaps > 0)'
        run -1 single_holder
    done
    run ! neighbour_mac "$WEB4" # the answers have taught the client nothing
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

@test "a spare interface answers under default sysctls, counts as its node, and is cut with it" {
    disposable
    lab spare n1
    lab reboot n1
    on n1 ip address add "$WEB4/32" dev lo
    on n1 ip link set eth0 down
    on n1 ip route add 192.0.2.0/24 dev spare
    on client ip neighbour flush dev lan
    lab watch --ask 20 "$WEB4"
    eventually mentions refused on client timeout 1 bash -c ": </dev/tcp/$WEB4/9"
    lab cut n1
    run -124 on client timeout 1 bash -c ": </dev/tcp/$WEB4/9"
    finish_watching
    seen ".addresses[\"$WEB4\"].answerers | unique == [\"n1\"]"
}
