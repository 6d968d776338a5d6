# shellcheck shell=bash
# shellcheck disable=SC2034 # measure.bash reads the settings
# 1,024 addresses, as few large VIPs and as many small ones.

bench_scale() {
    local size
    TABLE='1,024 addresses'
    start_holdfast
    for size in 32 1; do
        COLUMN="$((1024 / size)) VIPs"
        if ((size == 32)); then enlarge "$size"; else large_config "$size" | configure; fi
        eventually gather_on n1
        repeat measure_requests
        disarm # an heir would not wait for so long
        repeat measure_stall
        open_port
        eventually gather_on n1
        measure_drains
        record 'Peak memory of any node, MiB' "$(peak_kib) / 1024"
        repeat measure_large_crash
    done
}

measure_requests() {
    local before from
    before=$(etcd_counter ^grpc_server_msg_received_total) from=$EPOCHREALTIME
    measure_idle
    record 'Requests to etcd, a second' \
        "($(etcd_counter ^grpc_server_msg_received_total) - $before) / ($EPOCHREALTIME - $from)"
}

measure_stall() {
    local revision
    count_removals n1
    revision=$(etcd_revision)
    sleep "0.$((RANDOM % 900 + 100))"
    stall n1 2
    sleep 6
    record 'Holder stalls for 2 s, port closed: addresses lost' "$(removals n1)"
    record 'Holder stalls for 2 s, port closed: writes to etcd' "$(etcd_revision) - $revision"
    on n1 systemctl stop removals
    eventually gather_on n1
}

# Each removal beyond one for each address would be needless.
measure_drains() {
    local round node other from
    for node in n1 n2; do count_removals "$node"; done
    for round in {1..20}; do
        node=n$((2 - round % 2)) other=n$((1 + round % 2))
        from=$EPOCHREALTIME
        quietly on "$node" holdfast drain
        record '20 drains in a row: time of each, ms' "($EPOCHREALTIME - $from) * 1000"
        carries_all "$other"
        quietly on "$node" holdfast undrain
        eventually all_are_served "$other"
    done
    record '20 drains in a row: needless removals' "$(removals n1) + $(removals n2) - 20 * ${#MANY[@]}"
    for node in n1 n2; do on "$node" systemctl stop removals; done
}

# Whatever has no heir is challenged by both peers, so each may win some of the VIPs.
peers_carry_all() { equal $(($(carried_count n2) + $(carried_count n3))) "${#MANY[@]}"; }

measure_large_crash() {
    local node from
    lead_etcd n3
    for node in n2 n3; do count_removals "$node"; done
    from=$EPOCHREALTIME
    lab crash n1
    eventually peers_carry_all
    record 'Holder crashes: until its peers have them all, s' "$EPOCHREALTIME - $from"
    sleep 5
    record 'Holder crashes: needless removals' "$(removals n2) + $(removals n3)"
    for node in n2 n3; do on "$node" systemctl stop removals; done
    lab boot n1
    eventually on n1 ip address replace 10.0.255.1/16 dev eth0
    eventually gather_on n1
}

# Prints the peak resident size of the daemon plus its helper, on the node where that is highest.
peak_kib() {
    local node
    for node in n1 n2 n3; do
        on "$node" cat "/proc/$(main_pid "$node" "$UNIT")/status" "/proc/$(helper_pid "$node")/status" |
            awk '$1 == "VmHWM:" { sum += $2 } END { print sum }'
    done | sort -n | tail -n 1
}
