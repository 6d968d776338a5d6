#!/usr/bin/env bats
# holdfast doctor finds each mistake, and falls silent once its own advice is taken.
# shellcheck disable=SC2016 # "$a" is for sed

load helpers/bats
load helpers/debian

CONFIG=/etc/holdfast/holdfast.toml

# The lab's etcd is open to all, which identity.bats has the doctor find.
DOCTOR=(holdfast doctor --ignore open-etcd)

setup() {
    use_cluster example
    eventually is_armed
}

# finds KINDS [PART...]: on $PEER, exactly these kinds, and each part in the text.
finds() {
    local found
    found=$(on "$PEER" "${DOCTOR[@]}" --json "${OPTIONS[@]}") && { fail "found nothing: $found" || return; }
    equal "$(jq -r '[.findings[].kind] | unique | join(" ")' <<<"$found")" "$1" || fail "$found" || return
    contains "$found" "${@:2}"
}

finds_nothing() { prints "found no mistake on $PEER" on "$PEER" "${DOCTOR[@]}" "${OPTIONS[@]}"; }

# with_config SED-SCRIPT: the doctor reads a changed copy, which the daemon never sees.
with_config() {
    on "$PEER" sh -ec "sed -e \"\$0\" $CONFIG >/run/doctor.toml" "$1"
    OPTIONS=(--config /run/doctor.toml)
}

# put PATH LINE...
# shellcheck disable=SC2016 # the node's shell expands it
put() { printf '%s\n' "${@:2}" | on "$PEER" sh -ec 'mkdir -p "${0%/*}"; cat >"$0"' "$1"; }

@test "no false alarm on a healthy holder or standby" {
    lab each "${DOCTOR[@]}"
    holds "$(on "$HOLDER" "${DOCTOR[@]}" --json)" '.version == 1 and .healthy and .findings == []'
}

@test "no such interface, a link that is down, and a host that the config does not name" {
    with_config s/eth0/eth9/
    finds no-interface eth9 'one of eth0, lo'
    on "$PEER" ip link add eth9 up type veth peer name eth9-peer
    finds link-down eth9
    on "$PEER" ip link set eth9-peer up
    eventually on "$PEER" "${DOCTOR[@]}" "${OPTIONS[@]}"
    mentions 'suggestion no-neighbour-check: web is on eth9' on "$PEER" "${DOCTOR[@]}" "${OPTIONS[@]}"

    with_config "s/\"$PEER\"/\"n9\"/"
    finds unknown-host "$PEER" n9
}

@test "keepalived on the same address, but not one that is disabled or on another" {
    put /etc/keepalived/keepalived.conf 'include conf.d/*.conf'
    put /etc/keepalived/conf.d/web.conf 'vrrp_instance web {' 'virtual_ipaddress {' "$WEB4/24" '}' '}'
    finds_nothing
    on "$PEER" systemctl enable keepalived
    finds rival keepalived.service "$WEB4"
    on "$PEER" sed -i "s/$WEB4/${WEB4%0}/" /etc/keepalived/conf.d/web.conf
    finds_nothing
    on "$PEER" systemctl disable keepalived
}

@test "a missing program, password file or certificate" {
    with_config '$a [[vip.hook]]\non = "acquire"\ncommand = ["/usr/local/bin/hook"]'
    finds program 'there is no file /usr/local/bin/hook'
    on "$PEER" install -m 700 /usr/bin/true /usr/local/bin/hook
    finds program 'cannot run'
    on "$PEER" chmod a+rx /usr/local/bin/hook
    finds_nothing

    with_config '$a [etcd]\nca_file = "/etc/hostname"\nuser = "u"\npassword_file = "/etc/none"'
    finds credentials 'there is no file /etc/none' 'no PEM certificate'
}

@test "units that are stopped or disabled, and a gate that is hidden" {
    on "$PEER" systemctl stop holdfast-audit.timer
    on "$PEER" systemctl disable holdfast-vip
    put /run/systemd/system/etcd.service.d/holdfast.conf
    on "$PEER" systemctl daemon-reload
    finds 'no-gate unit' 'holdfast-audit.timer is not running' 'holdfast-vip.service is not enabled'

    on "$PEER" rm /run/systemd/system/etcd.service.d/holdfast.conf
    on "$PEER" systemctl enable --now holdfast-vip holdfast-audit.timer
    finds_nothing
}

@test "a networkd link that deletes the VIP, until the advice is taken" {
    disposable
    place web "$PEER"
    put /etc/systemd/network/lan.network '[Match]' Name=eth0 '[Network]' KeepConfiguration=static IPv6AcceptRA=no
    restart_networkd() {
        on "$PEER" systemctl restart systemd-networkd
        eventually on "$PEER" grep -q ADMIN_STATE=configured -r /run/systemd/netif/links
        await_renewals 2
        finish_watching
    }
    watch_web
    restart_networkd
    seen '.removals > 0'
    finds networkd eth0 /etc/systemd/network/lan.network.d/holdfast.conf

    put /etc/systemd/network/lan.network.d/holdfast.conf '[Network]' KeepConfiguration=yes
    on "$PEER" networkctl reload
    finds_nothing
    watch_web
    restart_networkd
    hitless_upgrade
}

@test "vip-manager on the same address" {
    debs=$(debian_packages trixie vip-manager)
    lab offer "$debs"/*.deb
    on "$PEER" apt-get -qqy install vip-manager
    finds_nothing
    put /etc/default/vip-manager "VIP_IP=\"$WEB4\""
    finds rival vip-manager.service "$WEB4"
    on "$PEER" apt-get -qqy purge vip-manager
}

@test "a voter away, too few voters, the wrong etcd and none" {
    disposable
    member=$(on "$THIRD" holdfast upgrade-check --json | jq -er '.voters[] | select(.local).id')
    lose_etcd "$THIRD"
    eventually finds voter-away "$THIRD"
    eventually on "$PEER" etcdctl member remove "$member"
    finds too-few-voters witness

    # Debian's defaults, beside a cluster that answers.
    on "$THIRD" sh -ec 'rm -r /etc/default/etcd /var/lib/etcd/default; systemctl start etcd'
    PEER=$THIRD finds 'too-few-voters wrong-etcd' "its voters are [$THIRD]"

    with_config '$a [etcd]\nport = 2999'
    finds no-etcd 2999
}
