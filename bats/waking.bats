#!/usr/bin/env bats
# A holder stands still through a takeover, and draws a client back as it wakes.

load helpers/bats

# successor_announces_when_holder_wakes [COMMAND]: the command runs just before it wakes.
# Only the old holder's return can bring an announcement after those of the takeover.
successor_announces_when_holder_wakes() {
    local successor address
    lab freeze "$HOLDER"
    eventually a_peer_carries_web "$HOLDER"
    successor=$(holder)
    lab watch --ping 0 "${WEB[@]}"
    await_renewals 6
    # A paused kernel would do this by answering the questions that have queued up.
    for address in "${WEB[@]}"; do
        on client ip neighbour replace "$address" dev lan lladdr "02:00:00:00:00:1${HOLDER#n}" nud stale
    done
    "${1:-true}"
    lab thaw "$HOLDER"
    for address in "${WEB[@]}"; do eventually prints "$(mac_of "$successor")" neighbour_mac "$address"; done
}

# The old holder's beats are then all that is heard of it.
keep_from_etcd() {
    on client ip netns exec "$HOLDER" nft --file - <<<'table inet cut { chain output {
        type filter hook output priority 0; meta l4proto tcp drop; }; }'
}

announce_seldom() {
    disposable
    set_everywhere announce_every '"1h"'
}

@test "the heir announces as soon as it hears the old holder's beats again" {
    use_cluster example
    announce_seldom
    arm
    successor_announces_when_holder_wakes keep_from_etcd
}

@test "with the port closed, the successor announces as soon as the old holder is back in etcd" {
    use_cluster example
    announce_seldom
    use_unarmed_cluster example
    successor_announces_when_holder_wakes
}
