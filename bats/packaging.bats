#!/usr/bin/env bats
# What the maintainer scripts and triggers do under a real dpkg and systemd.

load helpers/bats

setup() {
    disposable
    use_cluster example
    NEWER=$(newer_packages example)
}

UNITS=(holdfast-vip.service holdfast-audit.timer holdfast-resign.service)
PACKAGES=(holdfast acme-overlay-vip acme-overlay-etcd)

# units_are NODE STATE
units_are() {
    local unit
    for unit in "${UNITS[@]}"; do
        equal "$unit $(property "$1" "$unit" ActiveState)" "$unit $2" || return
    done
}

checksum() { on "$1" sh -c "sha256sum <$2"; }

@test "hitless upgrade: the runtime alone fires the trigger, and the new code runs" {
    lab offer "$NEWER"/holdfast_*.deb
    old=$(checksum "$HOLDER" /usr/bin/holdfast)
    etcd=$(main_pid "$HOLDER" etcd)
    watch_web

    run -0 on "$HOLDER" apt-get -qqy full-upgrade

    contains "$output" 'Processing triggers for acme-overlay-vip'
    new=$(checksum "$HOLDER" /usr/bin/holdfast)
    differ "$old" "$new"
    prints "$new" checksum "$HOLDER" "/proc/$(main_pid "$HOLDER" holdfast-vip)/exe"
    prints "$new" checksum "$HOLDER" "/proc/$(helper_pid "$HOLDER")/exe"
    prints "$etcd" main_pid "$HOLDER" etcd
    web_never_left
}

@test "a stopped unit stays stopped through an upgrade" {
    on "$PEER" systemctl stop "${UNITS[@]}"
    before=$(version_of "$PEER" acme-overlay-vip)
    lab offer "$NEWER"/*.deb

    on "$PEER" apt-get -qqy full-upgrade

    differ "$before" "$(version_of "$PEER" acme-overlay-vip)"
    units_are "$PEER" inactive
}

@test "policy-rc.d keeps an upgrade from restarting the daemon, and an install from starting it" {
    on "$PEER" sh -ec 'printf "#!/bin/sh\nexit 101\n" >/usr/sbin/policy-rc.d; chmod +x /usr/sbin/policy-rc.d'
    daemon=$(main_pid "$PEER" holdfast-vip)
    before=$(version_of "$PEER" holdfast)
    lab offer "$NEWER"/*.deb

    on "$PEER" apt-get -qqy full-upgrade
    differ "$before" "$(version_of "$PEER" holdfast)"
    prints "$daemon" main_pid "$PEER" holdfast-vip

    on "$PEER" systemctl stop "${UNITS[@]}"
    on "$PEER" apt-get -qqy purge acme-overlay-vip
    on "$PEER" apt-get -qqy install acme-overlay-vip
    units_are "$PEER" inactive
}

@test "remove, reinstall, purge and install leave etcd running and nothing behind" {
    node=$HOLDER
    lab offer "$(packages example)"/*.deb
    etcd=$(main_pid "$node" etcd)
    watch_web --etcd n1,n2,n3

    on "$node" apt-get -qqy remove "${PACKAGES[@]}"
    units_are "$node" inactive
    eventually a_peer_carries_web "$node"

    on "$node" apt-get -qqy install "${PACKAGES[@]}"
    units_are "$node" active
    place web "$node"

    on "$node" apt-get -qqy purge "${PACKAGES[@]}"
    eventually a_peer_carries_web "$node"
    prints '' on "$node" find / /run -xdev '(' -iname '*holdfast*' -o -name '*acme-overlay*' ')'
    run -1 on "$node" pgrep --list-full holdfast
    prints '' on "$node" systemctl list-units --all --no-legend 'holdfast*'
    prints '' property "$node" etcd DropInPaths

    on "$node" apt-get -qqy install "${PACKAGES[@]}"
    units_are "$node" active
    settle

    prints "$etcd" main_pid "$node" etcd
    prints enabled property "$node" etcd UnitFileState
    finish_watching
    single_holder
    seen '.most_members_down == 0'
}

@test "the gate works from the moment its drop-in is unpacked, with no conffile in place" {
    lab offer "$(packages example)"/*.deb
    on "$PEER" apt-get -qqy purge acme-overlay-vip acme-overlay-etcd
    on "$PEER" sh -ec 'dpkg --unpack /srv/packages/acme-overlay-etcd_*.deb; systemctl daemon-reload'
    on "$PEER" test ! -e /etc/holdfast/holdfast.toml
    lose_etcd "$THIRD"
    etcd=$(main_pid "$PEER" etcd)

    on "$PEER" systemctl restart --no-block etcd

    eventually mentions "$THIRD" gate_said "$PEER" --grep 'waiting for'
    prints "$etcd" main_pid "$PEER" etcd
    on "$THIRD" systemctl start etcd
    eventually has_restarted "$PEER" etcd "$etcd"
}

@test "a runtime that cannot start is reported, and the daemon runs again after its fix" {
    broken=$BATS_TEST_TMPDIR/broken.deb
    repack "$(packages example)"/holdfast_*.deb "$broken" +broken sh -c 'printf "#!/bin/sh\nexit 1\n" >usr/bin/holdfast'
    lab offer "$broken" "$NEWER"/holdfast_*.deb
    # The shipped unit never gives up, and this one does.
    drop_in "$THIRD" holdfast-vip Restart=no
    # This one is nearly always between two starts.
    drop_in "$PEER" holdfast-vip ExecStopPost= 'ExecStopPost=/bin/sleep 0.5'

    for node in "$PEER" "$THIRD"; do
        mentions 'holdfast-vip.service is not running' on "$node" dpkg --install /srv/packages/broken.deb
    done
    # Its last failure now ends only while the fix's postinst watches, and is not the fix's doing.
    drop_in "$PEER" holdfast-vip ExecStopPost= 'ExecStopPost=/bin/sh -c "until pgrep -xf sleep.2; do sleep 0.05; done"'
    eventually on "$PEER" pgrep -f '^/bin/sh -c until'
    for node in "$PEER" "$THIRD"; do
        omits 'is not running' on "$node" sh -c 'dpkg --install /srv/packages/holdfast_*.deb 2>&1'
        units_are "$node" active
        eventually is_ready "$node" web
    done
}
