#!/usr/bin/env bats
# A package that the last release's add-on built upgrades to one that this code built.

load ../helpers/bats
load ../helpers/fixture
load ../helpers/kinds
load ../helpers/released

@test "every kind of unit of the release's goes through the upgrade as the table says, and loses no connection" {
    cd "$BATS_TEST_TMPDIR"
    git -C "$CHECKOUT" archive 0f7443a debian/dh | tar -x
    ADD_ON=$PWD/debian/dh as_released quietly build_kinds 1
    quietly build_kinds 2
    start_kinds
    on n1 touch /usr/lib/kinds-lib/a.pyc

    has_effects "$(on_upgrade)" /usr/lib/kinds/client "${SOCKETS[@]}" -- dpkg --install /root/kinds_2_all.deb
    has_effects "$(each_is restarted python.service linked.service)" dpkg --install /root/kinds-lib_2_all.deb
}
