#!/usr/bin/env bats
# Whatever a maintainer writes for the add-on is applied or refused. The source is fixtures/sequences.

load helpers/bats
load helpers/fixture
load helpers/kinds

setup() { cd "$BATS_TEST_TMPDIR" || return; }

# refused SHELL PART...: the build fails after the shell code has changed the source.
refused() {
    run ! build_source sequences small "$1"
    contains "$output" "${@:2}"
}

# table UNIT [LINE...]: prints shell code that adds a table.
table() { printf 'echo %q >>debian/holdfast.toml;' '[[service]]' "unit = '$1'" "${@:2}"; }

# compat LEVEL: prints shell code that sets it.
compat() { echo "sed -i 's/compat (= 13)/compat (= $1)/' debian/control;"; }

# shellcheck disable=SC2016 # make expands it
INIT_SCRIPT='printf "#!/bin/sh\n" >debian/held.held-a.init
    printf "override_dh_installinit:\n\tdh_installinit -pheld --name held-a \$(FLAGS)\n" >>debian/rules;'

# release VERSION [SHELL]: builds "held" and installs it on n1.
release() {
    quietly build_source sequences small "sed -i '1s/(0)/($1)/' debian/changelog
        echo 'one good' >code; echo 'code usr/lib/held' >>debian/held.install; ${2:-:}" &&
        offer_kinds && on n1 dpkg --install "/root/held_$1_all.deb"
}

# Leaves a node on which other.service, which no package ships, runs and is not enabled.
use_node() {
    [[ -d $LAB ]] || lab up trixie 1
    printf '%s\n' '[Service]' 'ExecStart=sleep infinity' '[Install]' WantedBy=multi-user.target |
        put n1 /etc/systemd/system/other.service
    on n1 sh -ec 'dpkg --purge held own-overlay-services; systemctl disable other; systemctl start other'
}

@test "a build refuses a config that belongs to no package, or that the add-on would not reach" {
    refused 'mv debian/holdfast.toml debian/hled.holdfast.toml' 'hled.holdfast.toml is the config of no package'
    refused 'cp debian/holdfast.toml debian/held.holdfast.toml' 'are both for held'
    refused "sed -i 's/, dh-sequence-holdfast/\nBuild-Depends-Arch: dh-sequence-holdfast/
        /^Package: plain/,\$s/: all/: any/' debian/control" 'Build-Depends-Arch keeps the add-on from held'
    refused "$(compat 10)" 'debian/holdfast.toml needs debhelper compat 11 or later'
}

@test "a build refuses a table that would have no effect" {
    refused "$(table plain-a.service)" 'debian/holdfast.toml:6: held does not ship plain-a.service; plain does' \
        'fix: put the table in debian/plain.holdfast.toml'
    refused "echo Alias=also.service >>held/held-a.service; ln -s held-solo.service held/link.service
        $(table also.service) $(table link.service) $(table held-pool@.service 'start = true')" \
        'fix: write "held-a.service"' 'fix: write "held-solo.service"' 'a template, which an install cannot start'
    refused "printf '[package]\nversion = \"2\"\n' >>debian/holdfast.toml" 'debian/holdfast.toml:6' 'does not come from this file'
    refused "printf '[package]\nrestart_on = [\"/opt\"]\n' >>debian/holdfast.toml" 'a config without nodes has none'

    quietly build_source sequences small "$(table plain-a.service)
        printf '[[service]]\nunit = \"plain-a.service\"\n' >debian/plain.holdfast.toml"
}

@test "a build refuses an init script whose snippets would restart a listed unit" {
    refused "$(compat 11) $INIT_SCRIPT" 'dh_installinit would start and restart held-a.service' 'debhelper-compat (= 13)'
    refused "rm held/held-a.service; $INIT_SCRIPT" 'fix: ship held-a.service'

    quietly build_source sequences small "$INIT_SCRIPT"
    FLAGS=--no-start quietly build_source sequences small "$(compat 11) $INIT_SCRIPT"
    mentions $'held-a.service\n    install             started\n    upgrade             restarted' \
        "$HOLDFAST" inspect held_0_all.deb
}

@test "an overlay's release leaves a unit that is listed only for restart_on, unless its table asks" {
    use_node
    overlay() {
        sed "/service/,\$d; s/1.0.0/$1/" "$(config_of own-services)" >holdfast.toml
        printf '%s\n' '[[service]]' 'unit = "other.service"' 'restart_on = ["/usr/sbin/haproxy"]' "${@:2}" >>holdfast.toml
        quietly "$HOLDFAST" build --out . && offer_kinds && on n1 dpkg --install "/root/own-overlay-services_$1_all.deb"
    }
    old=$(main_pid n1 other)

    overlay 1
    overlay 2 '[[service]]' 'unit = "unrelated.service"'
    prints "$old" main_pid n1 other

    overlay 3 'upgrade = "restart"'
    has_restarted n1 other "$old"
}

@test "a package restarts such a unit only for a new file, and applies a start or an enable that is new" {
    use_node
    other=$(table other.service 'restart_on = ["/usr/sbin/haproxy"]' 'enable = true')
    release 1 "echo 'start = false' >>debian/holdfast.toml; $other"
    prints enabled property n1 other UnitFileState
    prints inactive property n1 held-solo ActiveState
    old=$(main_pid n1 other)

    release 2 "$other"
    prints "$old" main_pid n1 other
    prints active property n1 held-solo ActiveState

    release 3 "echo 'two good' >code; $other"
    has_restarted n1 other "$old"
}

@test "a dropped unit stops by its own command, and inspect says what the rename does" {
    use_node
    release 1 "sed -i '/^ExecStart=/a ExecStop=touch /run/stopped-well' held/held-a.service"

    release 2 'mv held/held-a.service held/held-b.service; sed -i s/held-a/held-b/ debian/holdfast.toml'

    on n1 rm /run/stopped-well
    prints $'inactive\n\nactive' on n1 systemctl show --value --property ActiveState held-a held-b
    run -0 "$HOLDFAST" inspect --json --strict --from held_1_all.deb held_2_all.deb
    holds "$output" '.packages[0].units[] | select(.name == "held-a.service") | .upgrade.effect == "stopped"'
}
