#!/usr/bin/env bats
# The fence's filters, and the unit that loads it.

load helpers/bats

setup() { use_cluster example; }

# These classic BPF programs stand for another program's filters.
PASS_ON='1,6 0 0 4294967295'
DROP_ALL='1,6 0 0 2'

# filters NODE LINK: prints the filters in their order, those for egress first.
filters() {
    local hook
    for hook in egress ingress; do on "$1" tc filter show dev "$2" "$hook" || return; done |
        awk '/ handle | fh .* order / { print /holdfast-fence/ ? "fence" : "other" }' | xargs
}

# qdisc NODE: prints the one that holds eth0's filters.
qdisc() { on "$1" tc -json qdisc show dev eth0 | jq -r '.[] | select(.parent == "ffff:fff1") | .kind'; }

# add_filter NODE LINK HOOK PRIORITY PROGRAM
add_filter() { on "$1" tc filter add dev "$2" "$3" protocol all priority "$4" bpf direct-action bytecode "$5"; }

in_network_of() { on client ip netns exec "$@"; }

dropped() { in_network_of "$HOLDER" /usr/bin/python3 "$CHECKOUT/bats/helpers/verdicts.py" "${WEB[@]}" | paste -sd ,; }

# favoured PID,...: prints those of the holder's threads that have a raised priority.
favoured() { on "$HOLDER" ps -L -o nice=,comm= -p "$1" | awk '$1 < 0 { print $2 }' | xargs; }

is_unarmed_by() { web_holds "$HOLDER" ".heir == null and (.unarmed.takeover | contains(\"$1\"))"; }

# lose_fence CHANGE: makes that change with tc, and waits until the holder has mended it.
lose_fence() {
    local since
    since=$(now)
    on "$HOLDER" tc -batch - <<<"$1"
    eventually mentions 'the fence is in place again' messages "$HOLDER" holdfast-vip --since "$since"
    mentions 'the fence on eth0' messages "$HOLDER" holdfast-vip --since "$since" --priority warning
    prints 'fence fence' filters "$HOLDER" eth0
}

remove_ingress_qdisc() {
    on "$HOLDER" tc qdisc delete dev eth0 ingress
    eventually prints 'fence fence' filters "$HOLDER" eth0
}

# changing_qdisc COMMAND...: notes when it ran. While the kernel adds or deletes a qdisc, it drops what
# the interface sends, whichever program asked. That takes longer on a busy machine.
changing_qdisc() {
    local from=$EPOCHREALTIME
    "$@"
    QDISC_CHANGES+="${QDISC_CHANGES:+,}{from: $from, to: $EPOCHREALTIME}"
}

# This is web_never_left, except for a silence during a change of qdisc that is shorter than a takeover.
web_was_silent_only_for_qdiscs() {
    await_renewals 2
    finish_watching
    stayed_on "$HOLDER" "${WEB[@]}"
    prints "$EPOCH" epoch "$HOLDER"
    seen "all(.addresses[].unanswered[]; . as [\$from, \$to] |
        \$to - \$from < 0.75 and any($QDISC_CHANGES; \$from < .to and \$to > .from))"
}

@test "a fence that is removed or displaced comes back, and the other filter stays" {
    eventually is_armed
    watch_web
    prints 'fence fence' filters "$HOLDER" eth0
    lose_fence 'filter delete dev eth0 egress'
    changing_qdisc lose_fence 'qdisc delete dev eth0 clsact'

    add_filter "$HOLDER" eth0 ingress 1 "$PASS_ON"
    eventually prints 'fence fence other' filters "$HOLDER" eth0
    on "$HOLDER" systemctl restart holdfast-vip
    eventually is_armed
    prints 'fence fence other' filters "$HOLDER" eth0
    on "$HOLDER" tc filter delete dev eth0 ingress protocol all priority 1 handle 1 bpf
    web_was_silent_only_for_qdiscs
}

@test "a plain stop removes the filters, and the qdisc unless another program uses it" {
    add_filter "$PEER" eth0 ingress 2 "$PASS_ON"
    for node in "$PEER" "$THIRD"; do
        eventually mentions fence filters "$node" eth0
        on "$node" systemctl stop holdfast-vip
    done
    prints other filters "$PEER" eth0
    prints '' qdisc "$THIRD"
    on "$PEER" tc filter delete dev eth0 ingress
    lab each systemctl start holdfast-vip
}

@test "a holder does without the fence while it lacks CAP_BPF, or another qdisc is in the way" {
    eventually is_armed
    watch_web
    drop_in "$HOLDER" holdfast-vip 'CapabilityBoundingSet=~CAP_BPF'
    on "$HOLDER" systemctl restart holdfast-vip
    eventually is_unarmed_by CAP_BPF
    eventually prints '' filters "$HOLDER" eth0

    changing_qdisc on "$HOLDER" tc -batch - <<<$'qdisc delete dev eth0 clsact\nqdisc add dev eth0 ingress'
    drop_in "$HOLDER" holdfast-vip
    on "$HOLDER" systemctl restart holdfast-vip
    eventually is_unarmed_by 'ingress qdisc is in the way'
    prints ingress qdisc "$HOLDER"
    # A client that has yet to ask by ARP gets its answer.
    on client ip neighbour flush to "$WEB4"
    client_reaches "$WEB4"
    changing_qdisc remove_ingress_qdisc
    eventually is_armed
    web_was_silent_only_for_qdiscs
}

@test "only the thread that beats and the helper are favoured, and a check is not" {
    daemon=$(main_pid "$HOLDER" holdfast-vip)
    prints 'holdfast holdfast-helper' favoured "$daemon,$(helper_pid "$HOLDER")"
    prints 33554432 property "$HOLDER" system.slice MemoryMin
    # shellcheck disable=SC2016 # the node's shell expands it
    on "$HOLDER" sh -ec 'cp "$0" /run/config; cat >>"$0"' /etc/holdfast/holdfast.toml <<'TOML'
[[vip.check]]
command = ["/bin/sh", "-c", "sleep 0.2; echo $(nice) $(cat /proc/$$/oom_score_adj) >/run/holdfast/favour"]
TOML
    on "$HOLDER" systemctl restart holdfast-vip
    eventually prints '0 0' on "$HOLDER" cat /run/holdfast/favour
    on "$HOLDER" cp /run/config /etc/holdfast/holdfast.toml
    on "$HOLDER" systemctl restart holdfast-vip
}

@test "past its deadline the fence drops just the address's own packets, and removal of the package clears it" {
    disposable
    add_to_config <<'TOML'
[[vip]]
name = "near"
addresses = ["203.0.113.1"]
interface = "near"

[[vip]]
name = "tunnel"
addresses = ["203.0.113.2"]
interface = "tunnel"
TOML
    eventually is_armed
    in_network_of "$HOLDER" ip -batch - <<'BATCH'
link add near up type veth peer name far
link set far up
tuntap add tunnel mode tun
link set tunnel up
BATCH
    for link in near tunnel; do eventually prints 'fence fence' filters "$HOLDER" "$link"; done
    prints '' dropped
    add_filter "$HOLDER" tunnel egress 2 "$DROP_ALL"
    prints 'tunnel out from IPv4,tunnel out to IPv4,tunnel out from IPv6,tunnel out to IPv6' dropped
    on "$HOLDER" tc filter delete dev tunnel egress priority 2

    eventually is_armed
    # `holdfast stopped` would take the heir off the claim, and with it the deadline.
    drop_in "$HOLDER" holdfast-vip Restart=no ExecStopPost=
    on "$HOLDER" kill -KILL "$(main_pid "$HOLDER" holdfast-vip)"
    for version in 4 6; do
        closed+="out from IPv$version,tunnel out from IPv$version,in to IPv$version,tunnel in to IPv$version,"
    done
    eventually prints "${closed}out ARP reply,out gratuitous ARP,out NA,in VLAN 0" dropped

    on "$HOLDER" apt-get -qqy remove acme-overlay-vip
    omits clsact on "$HOLDER" tc qdisc show
}
