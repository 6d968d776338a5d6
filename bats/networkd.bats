#!/usr/bin/env bats
# What the doctor says that systemd-networkd would delete, beside what Debian's networkd does delete.

load helpers/bats
load helpers/fixture

# Each line has KeepConfiguration for the VIP's link, the same for a second link, and a key of
# networkd.conf that is turned off.
SETTINGS='yes yes -
dynamic yes -
dhcp yes -
static yes -
yes static -
yes no ManageForeignRoutes
yes no ManageForeignRoutingPolicyRules'

start_node() {
    disposable
    lab up "$1" 1
    put n1 /usr/bin/holdfast 755 <"$HOLDFAST"
    put n1 /etc/holdfast/holdfast.toml <<'CONFIG'
package = { name = "acme", version = "1", maintainer = "Acme Ops <ops@example.org>" }
node = [{ name = "n1", address = "192.0.2.11" }]

[[vip]]
name = "outside"
addresses = ["198.51.100.50/24"]
interface = "eth1"
route = [{ to = "203.0.113.0/24", via = "198.51.100.1" }, { to = "10.9.0.0/16", blackhole = true }]
rule = [{ from = "198.51.100.50", table = 100 }]
CONFIG
    lab link n1 eth1
    lab link n1 eth2
    drop_in n1 systemd-networkd '[Unit]' StartLimitIntervalSec=0
}

# configure KEEP KEEP KEY
configure() {
    local link=1 keep
    for keep in "$1" "$2"; do
        printf '%s\n' '[Match]' "Name=eth$link" '[Network]' "Address=10.$link.0.11/24" "KeepConfiguration=$keep" \
            LinkLocalAddressing=no | put n1 "/etc/systemd/network/eth$link.network"
        link=2
    done
    printf '%s\n' '[Network]' "$3=no" | put n1 /etc/systemd/networkd.conf.d/test.conf
}

# No daemon runs, so nothing repairs these.
act_as_holder() {
    on n1 ip -batch - <<'BATCH'
address replace 198.51.100.50/24 dev eth1 valid_lft 600 preferred_lft 0
route replace 203.0.113.0/24 via 198.51.100.1 proto 104
route replace blackhole 10.9.0.0/16 proto 104
BATCH
    on n1 sh -c 'ip rule show table 100 | grep -q . || ip rule add from 198.51.100.50 table 100 protocol 104'
}

# Prints what has gone. The doctor names only the address where that goes, since one fix keeps the rest.
deleted() {
    if [[ -z $(on n1 ip address show to 198.51.100.50) ]]; then echo VIP && return; fi
    (($(on n1 ip route show proto 104 | wc -l) == 2)) || echo routes
    [[ -n $(on n1 ip rule show table 100) ]] || echo rules
}

foretold() {
    { on n1 holdfast doctor --json || true; } |
        jq -r '.findings[] | select(.kind == "networkd") | .problem | capture("deletes a (VIP.s )?(?<what>\\w+)").what'
}

await_networkd() { on n1 /lib/systemd/systemd-networkd-wait-online --interface eth1 --interface eth2; }

# agrees_with_networkd VERSION
agrees_with_networkd() {
    local line settings said
    while read -r -u 4 line; do
        read -ra settings <<<"$line"
        on n1 systemctl stop systemd-networkd.socket systemd-networkd
        configure "${settings[@]}"
        act_as_holder
        on n1 systemctl start systemd-networkd
        await_networkd
        # With no udev, as in the lab, version 252 configures a link before it has listed what is there.
        if [[ $1 == 252 ]]; then on n1 networkctl reconfigure eth1 eth2 && await_networkd; fi
        said=$(foretold)
        equal "$line: $said" "$line: $(deleted)"
        echo "$line: ${said//$'\n'/ }" >>"$BATS_TEST_TMPDIR/verdicts"
    done 4<<<"$SETTINGS"
}

@test "the doctor foretells what the networkd of Debian 12 deletes" {
    start_node bookworm
    agrees_with_networkd 252
    contains "$(<"$BATS_TEST_TMPDIR/verdicts")" 'dynamic yes -: VIP' 'dhcp yes -: routes rules'
}

@test "the doctor foretells what the networkd of Debian 13 deletes" {
    start_node trixie
    agrees_with_networkd 257
    contains "$(<"$BATS_TEST_TMPDIR/verdicts")" 'static yes -: VIP' 'dynamic yes -: routes rules'
}
