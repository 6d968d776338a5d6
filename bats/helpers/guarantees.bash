# shellcheck shell=bash
# These helpers check holdfast's guarantees against what the observer saw. `finish_watching` sets SEEN.

# watch_addresses ADDRESS... [OPTION...]: starts the observer. A fence may silence a kernel's copy of an
# address, so it asks who answers every ASK_EVERY milliseconds, on the client's link ASK_ON.
watch_addresses() { lab watch --ping "${PING_EVERY:-5}" --ask "${ASK_EVERY:-0}" --link "${ASK_ON:-lan}" "$@"; }

# watch_web [ADDRESS...] [OPTION...]: remembers the holder and the epoch, and starts the observer.
watch_web() {
    HOLDER=$(holder)
    EPOCH=$(epoch)
    watch_addresses "${WEB[@]}" "$@"
}

finish_watching() { SEEN=$(lab report); }

seen() { holds "$SEEN" "$1"; }

# carried_by ADDRESS NODE...: exactly these nodes carried it, in this order.
carried_by() { equal "$1: $(jq -r ".addresses[\"$1\"].carriers | join(\" \")" <<<"$SEEN")" "$1: ${*:2}"; }

web_carried_by() { carried_by "$WEB4" "$@" && carried_by "$WEB6" "$@"; }

# stayed_on NODE ADDRESS...
stayed_on() {
    local address
    for address in "${@:2}"; do
        carried_by "$address" "$1" && seen ".addresses[\"$address\"].removals == 0" || return
    done
}

address_events() { grep -c '"kind": "Address"' "$LAB/history"; }

has_address_events() { (($(address_events) >= $1)) || fail "nobody renews the addresses"; }

# await_renewals COUNT: waits until the holder has extended web's addresses that often.
await_renewals() { eventually has_address_events $(($(address_events) + $1 * ${#WEB[@]})); }

# web_answered_by NODE...: exactly these nodes answered for each of its addresses, in this order.
web_answered_by() { seen "[.addresses[].answerers | join(\" \")] | unique == [\"$*\"]"; }

# The observer allows for a fence only if it was told to ask, which is how a test says that it expects one.
single_holder() {
    seen 'all(.addresses[].single_holder.state; . == "kept" or . == "kept_if_fenced")' ||
        fail "broken: single holder$(jq -j '.addresses | to_entries[] | select(.value.single_holder.state == "broken") |
            "; \(.key) \(.value.single_holder.reason)"' <<<"$SEEN")"
}

# client_reaches ADDRESS: something answers the client's connection, if only by refusing it.
client_reaches() { mentions refused on client timeout 1 bash -c ": </dev/tcp/$1/9"; }

no_ping_lost() { seen '.pings_sent > 0 and .pings_lost == 0'; }

# always_answered ADDRESS...: no question for any of them went unanswered. Others that are watched may move.
always_answered() {
    local address
    for address; do
        seen ".addresses[\"$address\"].unanswered == []" || return
    done
}

hitless_upgrade() {
    { stayed_on "$HOLDER" "${WEB[@]}" && always_answered "${WEB[@]}" &&
        prints "$EPOCH" epoch "$HOLDER"; } ||
        fail 'broken: hitless upgrade'
}

quorum_kept() { seen '.most_members_down == 1 and .writes_failed == 0' || fail 'broken: quorum kept'; }

# Ends the observation, once a live daemon has shown that it keeps the address.
web_never_left() {
    await_renewals 2
    finish_watching
    hitless_upgrade
}

# web_moved_to NODE: ends the observation, which must have seen one clean move.
web_moved_to() {
    finish_watching
    single_holder
    web_carried_by "$HOLDER" "$1"
    prints $((EPOCH + 1)) epoch "$1"
}

# resign_first NODE SINCE: slow.service logs the node's addresses as it begins to stop.
resign_first() {
    local logged
    logged=$(lab journal "$1" --output cat --identifier slow --since "$2")
    { contains "$logged" " 192.0.2.1${1#n}/" && lacks "$logged" " $WEB4/" && lacks "$logged" " $WEB6/"; } ||
        fail 'broken: resign first'
}

# Prints the evidence after a failure.
explain() {
    local node
    printf '\n--- timeline\n%s\n' "$(lab timeline | grep -v 'silent for 0\.0' | tail -n 60)"
    for node in $(lab nodes); do
        printf '\n--- journal of %s (%s)\n' "$node" "$(lab state "$node")"
        TZ=UTC lab journal "$node" | grep -Ei 'holdfast|etcd\.service|keepalived|haproxy\.service|slow|Shutting down' |
            grep -v ' etcd\[' |
            tail -n "${JOURNAL_LINES:-40}"
    done
}
