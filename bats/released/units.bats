#!/usr/bin/env bats
# A package that the last release's add-on built upgrades to one that this code built, and back.

load ../helpers/bats
load ../helpers/fixture
load ../helpers/kinds
load ../helpers/released

# The release takes only services, and its downgrade would stop what --no-start leaves unlisted.
FEW="printf '[[service]]\nunit = \"%s\"\nupgrade = \"%s\"\n' plain-restart.service restart \
    served-reload.service reload instance-leave@a.service leave python.service leave >debian/holdfast.toml
    echo 'restart_on = [\"/usr/lib/kinds-lib\"]' >>debian/holdfast.toml
    mkdir kept; mv usual/plain-restart.* usual/instance-leave@.* usual/python.* usual/served-reload.* kept
    mv no-start/path-leave.service kept; rm usual/* no-start/*
    mv kept/path-leave.service no-start; mv kept/* usual"
# Whenever the release's own scripts run over another version, they close the socket.
AS_RELEASED=$'plain-restart.service restarted\nserved-reload.service reloaded\nserved-reload.socket stopped'

@test "the release's units go on through an upgrade and a downgrade, and its dead socket is opened" {
    cd "$BATS_TEST_TMPDIR"
    git -C "$CHECKOUT" archive 4977033 debian/dh | tar -x
    ADD_ON=$PWD/debian/dh as_released quietly build_kinds 1 "$FEW"
    quietly build_kinds 2 "$FEW"
    lab up trixie 1
    offer_kinds
    on n1 dpkg --install /root/kinds{-lib,}_1_all.deb
    has_effects "$AS_RELEASED" dpkg --install /root/kinds_1_all.deb
    on n1 touch /usr/lib/kinds-lib/a.pyc

    has_effects "$(each_is restarted plain-restart.service served-reload.service
        each_is started served-reload.socket)" dpkg --install /root/kinds_2_all.deb
    on n1 /usr/lib/kinds/client served-reload -- true

    has_effects "$AS_RELEASED" dpkg --install /root/kinds_1_all.deb
    has_effects "$(each_is restarted plain-restart.service served-reload.service python.service
        each_is started served-reload.socket)" dpkg --install /root/kinds{-lib,}_2_all.deb
}
