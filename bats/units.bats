#!/usr/bin/env bats
# Every kind of unit under every policy, as the one package of fixtures/kinds on a real dpkg.

load helpers/bats
load helpers/fixture
load helpers/kinds

setup_file() {
    own_lab
    cd "$BATS_FILE_TMPDIR" || return
    for version in 1 2 3; do quietly build_kinds "$version"; done
}

setup() { cd "$BATS_FILE_TMPDIR" || return; }

# The tests that pass go on from where the one before ended.
use_kinds() { [[ -d $LAB ]] || start_kinds; }

@test "no upgrade, reinstall or downgrade stops a unit or loses a connection, and each does what the table says" {
    use_kinds
    prints $'enabled\nenabled\nenabled' on n1 systemctl is-enabled instance-leave@a.service pool-leave@a.socket timer-leave.timer
    under_load=(/usr/lib/kinds/client "${SOCKETS[@]}" -- dpkg --install)
    # An upgrade makes up for the triggers that dpkg drops, and must not take this file for one.
    on n1 touch /usr/lib/kinds-lib/a.pyc

    has_effects "$(on_upgrade)" "${under_load[@]}" /root/kinds_2_all.deb
    has_effects '' "${under_load[@]}" /root/kinds_2_all.deb
    has_effects "$(on_upgrade)" "${under_load[@]}" /root/kinds_1_all.deb
}

@test "a trigger restarts only for what dpkg changed" {
    use_kinds
    restarts=$(each_is restarted python.service linked.service)
    on n1 sh -ec 'cd /usr/lib/kinds-lib; mkdir __pycache__; touch __pycache__/a.pyc version'

    has_effects '' sh -ec 'dpkg-trigger --no-await /usr/lib/kinds-lib; dpkg --triggers-only --pending'
    has_effects "$restarts" /usr/lib/kinds/client linked -- dpkg --install /root/kinds-lib_2_all.deb
    has_effects "$restarts" dpkg --remove kinds-lib
}

@test "an overlay starts an instance of another package's template, and warns of a unit that is missing" {
    use_kinds
    cd "$BATS_TEST_TMPDIR"
    sed 's/restarted.service/template-leave@other.service/; s/left.service/misspelt.socket/' \
        "$(config_of own-services)" >holdfast.toml
    quietly "$HOLDFAST" build --out .
    offer_kinds

    run -0 effects dpkg --install /root/own-overlay-services_1.0.0_all.deb
    contains "$output" 'template-leave@other.service started' 'misspelt.socket was not started'
    on n1 dpkg --purge own-overlay-services
    on n1 systemctl stop template-leave@other.service
}

@test "a socket that is new or has another address listens after the upgrade, and a purge leaves nothing" {
    use_kinds
    disposable
    on n1 systemctl disable --now instance-restart@a.service
    reopened=({socket-leave,held-restart}.{socket,service} late.service dependent.service)

    has_effects "$(on_upgrade | grep -Ev '^(held|instance)-restart'
        each_is restarted "${reopened[@]}"
        each_is started late.socket)" dpkg --install /root/kinds_3_all.deb
    on n1 /usr/lib/kinds/client {socket-leave,held-restart}-moved late -- true
    prints disabled property n1 instance-restart@a.service UnitFileState

    on n1 dpkg --remove kinds
    prints '' running
    on n1 dpkg --purge kinds
    prints '' on n1 find /etc/systemd /var/lib /run/holdfast-services /run/systemd/system \
        -name 'kinds.*' -o -name '*-reload[.@]*' -o -name 'holdfast-reopen.conf'
}

@test "a build stops at a misspelt unit, and at a stop that would reach a listed one" {
    cd "$BATS_TEST_TMPDIR"
    list() { printf "printf '[[service]]\\\\nunit = \"%%s\"\\\\n' %s >debian/holdfast.toml" "$*"; }

    run ! build_kinds 1 "$(list pyhton.service instanse-leave@a.service kinds-db.service haproxy.service)"
    contains "$output" 'debian/holdfast.toml:2: kinds does not ship pyhton.service' 'fix: write "python.service"' \
        'fix: write "instance-leave@a.service"' 'fix: correct the name' \
        'warning: debian/holdfast.toml:8: kinds does not ship haproxy.service'
    run ! build_kinds 1 "$(list dependent.service kinds-db.service); mv usual/late.service no-start
        printf 'override_dh_holdfast:\n\tdh_holdfast --foreign=kinds-db.service\n' >>debian/rules"
    contains "$output" 'would stop late.service, and dependent.service with it'
    lacks "$output" 'does not ship'
}

@test "the scripts for every kind of unit pass shellcheck" {
    dpkg-deb --control kinds_3_all.deb "$BATS_TEST_TMPDIR/control"
    shellcheck "$BATS_TEST_TMPDIR"/control/{pre,post}{inst,rm}
}
