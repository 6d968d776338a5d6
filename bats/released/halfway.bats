#!/usr/bin/env bats
# Halfway through an upgrade, processes of both releases meet on one node.

load ../helpers/bats
load ../helpers/fixture

OLD=/usr/local/bin/holdfast-old

setup() {
    use_fixture commands prepare
    place web n1
    eventually on n1 systemctl is-active haproxy
}

prepare() {
    local node
    put_everywhere commands
    on client ip address add 198.51.100.1/24 dev lan
    for node in n1 n2 n3; do lab link "$node" eth1; done
    put n1 "$OLD" 755 <"$RELEASED"
}

# keeps_web_and_drains COMMAND: for longer than a holder waits for its supervisor, and then by that program.
keeps_web_and_drains() {
    local service
    service=$(main_pid n1 haproxy)
    sleep 13
    carries n1 "${WEB[@]}"
    prints "$service" main_pid n1 haproxy
    holds "$(on n1 "$1" status --json)" '.daemon and .vips[0].carried_here and all(.problems[]; .kind != "unit-failed")'
    mentions 'web is now on n' on n1 "$1" drain
    run ! on n1 systemctl is-active haproxy
    omits 'have not stopped' messages n1 holdfast-vip
    on n1 "$1" undrain
    place web n1
    eventually on n1 systemctl is-active haproxy
}

@test "the new daemon works with the old supervisor and the old commands" {
    drop_in n1 holdfast-run ExecStart= "ExecStart=$OLD supervise"
    on n1 systemctl restart holdfast-run
    keeps_web_and_drains "$OLD"
    drop_in n1 holdfast-run
    on n1 systemctl restart holdfast-run
}

@test "the old daemon works with the new supervisor and the new commands" {
    drop_in n1 holdfast-vip ExecStart= "ExecStart=$OLD run"
    on n1 systemctl restart holdfast-vip
    daemon=$(main_pid n1 holdfast-vip)
    keeps_web_and_drains holdfast
    prints "$daemon" main_pid n1 holdfast-vip
}
