#!/usr/bin/env bats
# The released holdfast's record of the addresses that it gave to WireGuard peers.

load ../helpers/bats
load ../helpers/debian
load ../helpers/mesh
load ../helpers/released

@test "an upgrade that drops an address takes it from the peer to which the release gave it" {
    as_released start_mesh >/dev/null
    eventually steers_web_to "$(holder)"
    runs n4 "$LAB/site-1.0.0" holdfast-wireguard

    # Only the record can tell the new version that the dropped address was holdfast's.
    build_site 1.1.0 "s/, \"$WEB4\"//"
    roll_out 1.1.0 >/dev/null

    runs n4 "$LAB/site-1.1.0" holdfast-wireguard
    eventually steers_to "$(lab carriers "$WEB6")" "$WEB6/128"
}
