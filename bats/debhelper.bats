#!/usr/bin/env bats
# dh-sequence-holdfast and [[service]], with fixtures/sample built and installed on a node.
# Its units are named sample-UPGRADE-START-ENABLE-TRIGGER, one for each combination.

load helpers/bats
load helpers/debian

UNITS=(sample-{restart,reload,leave}-{true,false}-{true,false}-{lib,none})

add_on() { "$HOLDFAST" build --add-on --out "$1"; }

# use_builder SUITE: a node that has built versions 1 and 2, and has neither installed.
use_builder() {
    local tools debhelper
    if [[ -d $LAB ]] && on n1 grep -q "$1" /etc/os-release; then
        on n1 sh -ec 'dpkg --purge sample sample-lib sample-site; rm -f /run/reloaded-* /run/sample-postinst'
        return
    fi
    tools=$(cached add-on add_on)
    debhelper=$(downloaded "$1" "$1" install debhelper)
    lab down
    lab up "$1" 1
    install_everywhere "$tools"/*.deb "$debhelper"/*.deb >/dev/null
    tar -C "$FIXTURES" -c sample | on n1 tar -C /root -x --no-same-owner
    sed -n '/^\[\[node/,$p' "$(config_of example)" | on n1 tee /root/sample/debian/sample-site.holdfast.toml >/dev/null
    build 1
    build 2
}

# build VERSION [SHELL]: the shell code changes a copy of the source first.
build() {
    on n1 sh -ec "cd /root; rm -rf copy; cp -r sample copy; cd copy; ./prepare $1; ${2:-:}
        dpkg-buildpackage --build=binary --no-sign --no-pre-clean --ignore-builtin-builddeps --check-builddeps"
}

# install PACKAGE_VERSION...
install() {
    local files=("${@/#//root/}")
    on n1 dpkg --install "${files[@]/%/_all.deb}"
}

# Prints NAME STATE ENABLED INVOCATION for each combination.
units() {
    on n1 systemctl show --property Id,ActiveState,UnitFileState,InvocationID "${UNITS[@]}" |
        awk -F= '{ of[$1] = $2 } NR % 5 == 4 { print of["Id"], of["ActiveState"], of["UnitFileState"], of["InvocationID"] }' |
        sed 's/\.service//' | sort
}

# named PATTERN: the combinations that match.
named() { printf '%s\n' "${UNITS[@]}" | grep -E -- "$1" | sort; }

# having WORD: the combinations in that state.
having() { units | awk -v word="$1" '$2 == word || $3 == word { print $1 }'; }

# after COMMAND...: starts every unit, runs the command, and sets RESTARTED and RELOADED.
after() {
    local before
    on n1 systemctl start "${UNITS[@]}"
    before=$(units)
    "$@"
    prints "$(named .)" having active || fail 'broken: a running unit was left stopped' || return
    RESTARTED=$(units | grep -vFx "$before" | cut -d' ' -f1) || true
    RELOADED=$(on n1 find /run -maxdepth 1 -name 'reloaded-*' -printf '%f\n' -delete | sed s/^reloaded-// | sort)
}

installs_and_upgrades_as_each_table_says() {
    install sample-lib_1 sample_1
    prints "$(named '^sample-[a-z]+-true')" having active
    prints "$(named 'true-(lib|none)$')" having enabled
    on n1 systemctl start unlimited
    old=$(main_pid n1 cannot-reload)

    for version in 2 1; do
        after install "sample_$version"
        equal "$RESTARTED" "$(named restart)"
        equal "$RELOADED" "$(named reload)"
    done
    has_restarted n1 cannot-reload "$old"
    # What --no-start does to a unit that no table lists.
    prints inactive property n1 unlimited ActiveState

    after install sample-lib_2
    equal "$RESTARTED" "$(named lib)"
    equal "$RELOADED" ''
}

merges_with_the_maintainers_script_and_trigger() {
    on n1 sh -ec ': >/run/sample-postinst'
    install sample_1
    after on n1 sh -ec 'dpkg-trigger --no-await sample-refresh; dpkg --triggers-only --pending'
    equal "$RESTARTED" ''
    prints $'configure mine\ntriggered mine' on n1 cat /run/sample-postinst
    prints '' on n1 dpkg-deb --field /root/sample_1_all.deb Depends
}

carries_a_whole_cluster() {
    install sample-site_1
    old=$(main_pid n1 holdfast-vip)
    install sample-site_2
    has_restarted n1 holdfast-vip "$old"
    mentions 'sample-site 2, 3 nodes' on n1 holdfast validate --config /etc/holdfast/holdfast.toml
    mentions holdfast.conf property n1 etcd DropInPaths
    mentions 'holdfast (>= ' on n1 dpkg-deb --field /root/sample-site_2_all.deb Pre-Depends
}

# bats test_tags=long
@test "Debian 12's debhelper builds a package that does what its tables say" {
    use_builder bookworm
    installs_and_upgrades_as_each_table_says
    merges_with_the_maintainers_script_and_trigger
    carries_a_whole_cluster
}

@test "Debian 13's debhelper builds a package that does what its tables say" {
    use_builder trixie
    installs_and_upgrades_as_each_table_says
    merges_with_the_maintainers_script_and_trigger
    carries_a_whole_cluster
}

@test "a trigger restarts its units even when the same run upgrades their package" {
    use_builder trixie
    install sample-lib_1 sample_1

    after install sample-lib_2 sample_2

    equal "$RESTARTED" "$(named 'restart|lib')"
    equal "$RELOADED" "$(named 'reload.*none')"
}

@test "dpkg-reconfigure counts as an upgrade, though the version stays" {
    use_builder trixie
    install sample_1

    after on n1 dpkg-reconfigure sample

    equal "$RESTARTED" "$(named restart)"
}

@test "triggers in quick succession do not run a unit into its start limit" {
    use_builder trixie
    install sample-lib_1 sample_1
    on n1 systemctl stop "${UNITS[@]}"

    for version in 2 1 2; do
        old=$(main_pid n1 limited)
        install "sample-lib_$version"
        has_restarted n1 limited "$old"
    done
}

@test "a unit that the operator stopped or disabled stays so" {
    use_builder trixie
    install sample-lib_1 sample_1
    on n1 systemctl disable --now "${UNITS[@]}"

    install sample_2
    install sample-lib_2

    prints "$(named .)" having inactive
    prints "$(named .)" having disabled
}

@test "a removal stops the units, an install starts them again, and a purge leaves nothing" {
    use_builder trixie
    install sample_1

    on n1 dpkg --remove sample
    prints "$(named .)" having inactive
    install sample_2
    prints "$(named '^sample-[a-z]+-true')" having active
    on n1 dpkg --purge sample

    prints '' on n1 find /etc /var/lib -name 'sample*' -o -name 'holdfast-services'
}

@test "the add-on's scripts pass shellcheck" {
    use_builder trixie
    cd "$BATS_TEST_TMPDIR"
    for package in sample sample-site; do
        on n1 cat "/root/${package}_1_all.deb" >"$package.deb"
        dpkg-deb --control "$package.deb" "$package"
    done
    # The maintainer's variable is meant to be the same after holdfast's subshell.
    shellcheck --exclude SC2030,SC2031 sample{,-site}/{postinst,prerm,postrm}
}

@test "a build stops at a bad config, or at a script that would shut holdfast out" {
    use_builder trixie

    run -2 build 3 'echo "upgrad = 1" >>debian/holdfast.toml'
    contains "$output" debian/holdfast.toml: "write \`upgrade\`"
    run -2 build 3 'sed -i /DEBHELPER/d debian/sample.postinst'
    contains "$output" 'has no #DEBHELPER#'
    run -2 build 3 'echo "echo called with unknown argument; exit 1" >>debian/sample.postinst'
    contains "$output" 'accept "triggered"'
}

@test "a release that drops the cluster's tables stops holdfast's units" {
    use_builder trixie
    disposable
    install sample-site_1
    build 3 'rm debian/sample-site.holdfast.toml'

    install sample-site_3

    for unit in holdfast-{vip.service,resign.service,audit.timer}; do prints inactive property n1 "$unit" ActiveState; done
    prints '' on n1 find /etc/systemd -name 'holdfast-vip.*' -o -name 'holdfast-resign.*'
}
