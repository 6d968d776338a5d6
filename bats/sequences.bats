#!/usr/bin/env bats
# Sequences of good and bad releases on a real dpkg, beside plain dh_installsystemd.
# helpers/sequences.py takes the steps, and judges the node after each.

load helpers/bats
load helpers/fixture
load helpers/kinds

setup_file() {
    own_lab
    cd "$BATS_FILE_TMPDIR" || return
    for layout in first renamed small bare; do
        quietly build_source sequences "$layout"
        mkdir "$layout"
        for package in held plain; do dpkg-deb --raw-extract "${package}_0_all.deb" "$layout/$package"; done
    done
    cp -r first released
    cp "$FIXTURES"/sequences/released/* released/held/DEBIAN
}

setup() { [[ -d $LAB ]] || lab up "${SUITE:-trixie}" 1; }

sequence() { "$CHECKOUT/bats/helpers/sequences.py" "$BATS_FILE_TMPDIR" "$@"; }

@test "a unit that a bad release took down runs after the fix or a rollback, and one that was stopped does not" {
    sequence 'install 1 first good none' 'stop solo' 'install 2 first refuses none' 'install 3 first good none' \
        'install 4 first quits none' 'install 1 first good none'
}

@test "a rollback from a half-configured release runs the code that is installed" {
    sequence 'install 1 first good none' 'install 2 first good after' 'install 1 first good none' \
        'install 3 first good before' 'restart main' 'install 1 first good none'
}

@test "a renamed or dropped unit is stopped and disabled, also by a release without holdfast" {
    sequence 'install 1 first good none' 'install 2 renamed good none' 'install 3 bare good none' \
        'install 2 renamed good none' 'unpack 4 small good none' purge
}

@test "a release without holdfast also stops what a release that was never configured had dropped" {
    sequence 'install 1 first good none' 'unpack 2 small good none' 'install 3 bare good none' \
        'install 4 renamed good none' 'install 5 first good before' 'install 3 bare good none'
    prints '' on n1 systemctl list-units --plain --no-legend --state active 'held-[bw]*' 'held-site*'
}

@test "a release without holdfast takes over from one that was only unpacked" {
    sequence 'install 1 first crashes none' 'unpack 2 first good none' 'install 3 bare good none'
    on n1 systemctl is-active held-solo
    sequence 'install 1 first good none' 'unpack 2 first good none' 'install 3 bare good none'
    prints '' on n1 systemctl list-units --plain --no-legend --state active 'held-w*'
}

@test "a unit that has crashed to its start limit starts after a removal, and under a release without holdfast" {
    sequence 'install 1 first crashes none' remove 'install 2 first good none' \
        'install 3 first crashes none' 'install 4 bare good none'
    on n1 systemctl is-active held-solo
}

@test "a package that 0.2.0 built is upgraded from a failure and through a rename, and can come back" {
    sequence 'install 1 released good none' 'stop solo' 'kill pool' 'kill main' 'install 2 first good none' \
        'install 1 released good none' 'install 3 renamed good none' 'install 1 released good none'
}

@test "seeded sequences of releases leave the right units running" {
    for ((seed = ${SEED:-1}; seed < ${SEED:-1} + ${SEQUENCES:-3}; seed++)); do
        echo "SEED=$seed"
        sequence --seed "$seed" --steps "${STEPS:-8}"
    done
}
