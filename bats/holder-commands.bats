#!/usr/bin/env bats
# Nodes that could not run a VIP's units, hooks that fail or must hear of a drain, and a neighbour's questions.

load helpers/bats
load helpers/fixture

CONFIG=/etc/holdfast/holdfast.toml

setup() {
    use_fixture commands prepare
    place web n1
    place outside n1
    eventually mentions second last_call n1
    lab each sh -ec 'touch /run/calls; cat /run/calls >>/run/earlier-calls; : >/run/calls'
}

# The nodes have no address on eth1.
prepare() {
    local node
    put_everywhere commands
    on client ip address add 198.51.100.1/24 dev lan
    for node in n1 n2 n3; do lab link "$node" eth1; done
}

calls() { on "$1" paste -sd , /run/calls; }

last_call() { on "$1" sh -c 'cat /run/earlier-calls /run/calls 2>/dev/null | tail -n 1'; }

@test "a node whose supervisor is masked refuses the VIP at once, and says so" {
    on n3 systemctl mask --now holdfast-run
    on n3 systemctl restart holdfast-vip
    eventually mentions 'n1 holds it' reason_of web n3
    run -1 on n3 holdfast promote web
    contains "$output" 'n3 is not eligible: holdfast-run.service is not running'
    eventually status_holds n3 '.summary.text | startswith("DEGRADED: web: holdfast-run.service is not running")'
    status_holds n1 '.summary.health == "degraded"'
    carries n1 "${WEB[@]}"
    on n3 systemctl unmask holdfast-run
    on n3 systemctl start holdfast-run
    eventually is_ready n3 web
}

@test "a standby whose unit is masked refuses the VIP, and its doctor names the unit" {
    on n3 systemctl mask haproxy
    mentions 'unit: web runs haproxy.service on its holder, and here it is masked' on n3 holdfast doctor
    eventually has_problem n3 unit-failed 'haproxy.service is masked'
    eventually is_not_ready n3 web
    run -1 on n3 holdfast promote web
    on n3 systemctl unmask haproxy
    eventually is_ready n3 web
}

@test "the doctor names a check of the port of a unit in run, on the holder and on a standby" {
    eventually on n1 systemctl is-active haproxy
    checks='check = [{ name = "port", tcp = "127.0.0.1:8080" }, { name = "page", http = "http://localhost:8080/" }'
    checks+=', { name = "etcd", tcp = "127.0.0.1:2379" }]'
    for node in n1 n2; do
        on "$node" sed "/^run = /a $checks" $CONFIG | put "$node" /run/checked.toml
        run -1 on "$node" holdfast doctor --config /run/checked.toml
        contains "$output" 'check-needs-holder: check '{port,page}' of web tests port 8080' 'that of haproxy.service'
        lacks "$output" 'check etcd'
    done
}

@test "an acquire hook that fails runs again, also after a restart, but not once the VIP has left" {
    on n2 touch /run/fail-cloud
    place outside n2
    eventually mentions cloud,second,cloud calls n2
    eventually has_problem n2 hook-failed 'acquire hook'
    on n2 systemctl restart holdfast-vip
    on n2 rm /run/fail-cloud
    eventually status_holds n2 '.problems == []'
    prints 1 on n2 grep -c second /run/calls

    on n3 touch /run/fail-cloud
    place outside n3
    eventually mentions cloud,second calls n3
    place outside n2
    eventually prints standby last_call n3
    watch_web
    await_renewals 10 # longer than the pause before the next retry
    finish_watching
    prints standby last_call n3
    on n3 rm /run/fail-cloud
}

@test "a node with no address in its neighbour's subnet passes the check, and sends no probe for that address" {
    on client nft --file - <<'RULES'
table arp questions {
    counter every {}
    counter probes {}
    chain input {
        type filter hook input priority 0
        arp operation request arp daddr ip 198.51.100.1 counter name every
        arp operation request arp daddr ip 198.51.100.1 arp saddr ip 0.0.0.0 counter name probes
    }
}
RULES
    count() { on client nft --json list counter arp questions "$1" | jq -e '.nftables[1].counter.packets'; }
    has_heard_many() { (($(count every) >= 20)); }
    eventually has_heard_many
    prints 0 count probes
    status_holds n2 '.vips[1].checks[0].healthy'

    on n2 sed -i.before '/^neighbour/a source = "198.51.100.9"' $CONFIG
    on n2 systemctl reload holdfast-vip
    eventually mentions lladdr on client ip neighbour show 198.51.100.9
    on n2 mv $CONFIG{.before,}
    on n2 systemctl reload holdfast-vip
}

@test "an old holder's standby hooks run after a drain, and when the config takes it off the VIP" {
    on n1 holdfast drain
    eventually prints standby calls n1
    on n1 holdfast undrain
    place outside n1
    eventually prints standby,cloud,second calls n1

    on n1 sed -i.before '/^interface = "eth1"/a candidates = ["n2", "n3"]' $CONFIG
    on n1 systemctl reload holdfast-vip
    eventually prints standby,cloud,second,standby calls n1
    on n1 mv $CONFIG{.before,}
    on n1 systemctl reload holdfast-vip
}

@test "an imported notify script runs once although it fails, and hears BACKUP when its node is drained" {
    disposable
    lab each touch /run/fail-INSTANCE
    for node in n1 n2 n3; do
        "$HOLDFAST" import --stdout "$FIXTURES/commands/etc/commands/keepalived.conf" \
            --name acme --maintainer 'Acme Ops <ops@example.org>' \
            --node n1=192.0.2.11 --node n2=192.0.2.12 --node n3=192.0.2.13 | put "$node" $CONFIG
    done
    lab each systemctl reload holdfast-vip
    eventually prints 'INSTANCE web MASTER 100' last_call n1
    lab watch "$WEB4" --ping 0
    eventually has_address_events 8 # longer than the pause before a retry
    prints 1 on n1 grep -c MASTER /run/calls
    on n1 holdfast drain
    eventually prints 'INSTANCE web BACKUP 100' last_call n1
}
