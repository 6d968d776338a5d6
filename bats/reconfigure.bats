#!/usr/bin/env bats
# A change of config is an upgrade of the overlays. Between fixtures/before.toml and after.toml:
#
#   web         stays as it is              timing      goes from lan to wan
#   old-name    becomes new-name            mail        is reordered, and gains donor's .61 as its first
#   retired     is removed                  added       is added, ahead of the others
#   trimmed     loses its first address     grown       gains a first address

load helpers/bats
load helpers/fixture

setup() { use_fixture before; }

ONLY_BEFORE=(192.0.2.54 2001:db8::54 192.0.2.55)
ONLY_AFTER=(192.0.2.58 192.0.2.59)
MOVED=192.0.2.61
KEPT=("${WEB[@]}" 192.0.2.{51,52,53,56,57,60})

# change_to CONFIG NODE...: on these nodes at once.
change_to() {
    local node debs jobs=()
    debs=$(packages "$1")
    lab offer "$debs"/*.deb
    for node in "${@:2}"; do
        quietly on "$node" apt-get -qqy --allow-downgrades install "acme-overlay-"{vip,etcd}="$(version_in "$1")" &
        jobs+=($!)
    done
    for job in "${jobs[@]}"; do wait "$job"; done
}

version_in() { sed -n 's/^version = "\(.*\)"/\1/p' "$(config_of "$1")"; }

# claim ADDRESS FIELDS
claim() { on n1 etcdctl get --print-value-only "/holdfast/v1/vip/claim/$1" | jq -ec "$2"; }

kept_claims() { for address in "${KEPT[@]}"; do claim "$address" '{holder, epoch, token}'; done; }

# The donor and the taker are on different nodes, and each node has something to lose.
spread_and_watch() {
    for spot in web:n1 grown:n1 retired:n1 mail:n2 old-name:n2 donor:n3 trimmed:n3; do
        place "${spot%:*}" "${spot#*:}"
    done
    CLAIMS=$(kept_claims)
    lab watch "${KEPT[@]}" "$MOVED" "${ONLY_BEFORE[@]}" "${ONLY_AFTER[@]}" --ping 0
}

nothing_else_was_disturbed() {
    finish_watching
    single_holder
    for address in "${KEPT[@]}"; do seen ".addresses[\"$address\"] | .removals == 0 and (.holders | length == 1)"; done
    prints "$CLAIMS" kept_claims
}

has_changed() {
    eventually carries n1 192.0.2.57 192.0.2.59
    eventually carries n2 192.0.2.51 "$MOVED"
    settle
    carries '' "${ONLY_BEFORE[@]}"
    prints n2 vip_field n3 new-name holder
    eventually prints 15000 claim "$WEB4" '.terms.release_after_ms // .release_after_ms'
    eventually outlasts_lan n1
}

has_changed_back() {
    eventually carries n3 192.0.2.55 192.0.2.56 192.0.2.60 "$MOVED"
    settle
    carries '' "${ONLY_AFTER[@]}"
    prints n2 vip_field n3 old-name holder
}

outlasts_lan() { (($(lifetime "$1" "$WEB4") > 4)); }

@test "single holder, hitless upgrade: every kind of change on all nodes at once, and back" {
    spread_and_watch
    change_to after n1 n2 n3
    has_changed
    change_to before n1 n2 n3
    has_changed_back
    nothing_else_was_disturbed
    carried_by "$MOVED" n3 n2 n3
}

@test "single holder, hitless upgrade: every kind of change one node at a time, and back" {
    spread_and_watch
    for node in n1 n2 n3; do
        change_to after "$node"
        eventually is_ready "$node" added
        await_renewals 16 # of all the watched addresses
    done
    has_changed
    for node in n3 n2 n1; do
        change_to before "$node"
        eventually is_ready "$node" retired
        await_renewals 16 # of all the watched addresses
    done
    has_changed_back
    nothing_else_was_disturbed
}

@test "single holder: a node with the short timing waits out a frozen holder that has the long one" {
    disposable
    change_to after n1
    place web n1
    disarm
    eventually outlasts_lan n1
    watch_web --ping 0
    lab freeze n1
    eventually a_peer_carries_web n1
    web_moved_to "$(holder)"
    seen '.overlaps == 0'
}
