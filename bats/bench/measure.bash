# shellcheck shell=bash
# These helpers repeat a measurement and keep its values. TABLE and COLUMN say where they belong.

# repeat COMMAND...: sets ROUND.
repeat() { for ((ROUND = 1; ROUND <= REPEATS; ROUND++)); do "$@"; done; }

# record ROW VALUE: the value is a jq expression, and must give a number or a truth.
record() {
    jq --null-input --compact-output --arg table "$TABLE" --arg row "$1" --arg column "$COLUMN" \
        "{\$table, \$row, \$column, value: ($2)} | if .value == null then error(\"no value\") else . end" |
        tee --append "$RESULTS/values" | jq -r '"   \(.column): \(.row): \(.value)"' >&2
}

# record_seen ROW EXPRESSION: of the report on the first address, with the whole report as $all.
record_seen() { record "$1" "$SEEN | . as \$all | .addresses[\"$WEB4\"] | $2"; }

# observe [OPTION...]: sets HOLDER and PEER. What follows comes at a random phase of any one-second cycle.
observe() {
    HOLDER=$(holder)
    PEER=$(peer_of "$HOLDER")
    export PEER
    lab watch "$WEB4" "$@"
    sleep "0.$((RANDOM % 700 + 300))"
}

# keep_history EVENT FROM TO: of the first repeat, for the picture, which shades that span.
keep_history() {
    ((ROUND > 1)) ||
        sed "\$i {\"kind\": \"Disturbance\", \"at\": $2, \"until\": $3}" "$LAB/history" >"$RESULTS/$1 $COLUMN"
}

a_peer_carries() { lab carriers "$WEB4" | grep -qvx "$HOLDER"; }

answers() { on client timeout 0.5 bash -c ": </dev/tcp/$WEB4/80"; }

# unit_kib NODE UNIT PATTERN: the fields of smaps_rollup that match, summed over the unit's processes.
unit_kib() {
    # shellcheck disable=SC2016 # the node's shell expands it
    on "$1" sh -ec 'for pid in $(cat "$0/cgroup.procs"); do cat "/proc/$pid/smaps_rollup"; done' \
        "/sys/fs/cgroup/system.slice/$2.service" | awk -v field="^$3:" '$1 ~ field { sum += $2 } END { print sum }'
}

# unit_cpu NODE UNIT: the processor time of all its processes so far, in microseconds.
unit_cpu() { on "$1" sed -n 's/^usage_usec //p' "/sys/fs/cgroup/system.slice/$2.service/cpu.stat"; }
