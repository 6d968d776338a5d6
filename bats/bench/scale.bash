# shellcheck shell=bash
# shellcheck disable=SC2034 # measure.bash reads the settings
# One VIP against 250.

bench_scale() {
    local number addresses=("$WEB4")
    TABLE='Many VIPs' COLUMN='1 VIP'
    start_holdfast
    measure_load
    COLUMN='250 VIPs'
    for number in {2..250}; do addresses+=("198.51.100.$number"); done
    for number in {2..250}; do
        printf '[[vip]]\nname = "v%d"\naddresses = ["198.51.100.%d"]\ninterface = "eth0"\n' "$number" "$number"
    done | add_to_config
    measure_load
}

measure_load() {
    eventually all_on_one_node
    repeat measure_requests
    repeat measure_drain
}

# A drain gathers them, if they are not together yet.
all_on_one_node() {
    local holders node
    holders=$(status_of n1 | jq -er "select(.vips | length == ${#addresses[@]} and all(.state == \"held\"))
        | [.vips[].holder] | unique[]") || return
    for node in ${holders#n?}; do on "$node" sh -c 'holdfast drain; holdfast undrain'; done
    [[ $holders == n[1-3] ]]
}

# Requests and stream messages that the three members have received from clients so far.
etcd_requests() {
    on client curl --silent http://192.0.2.1{1,2,3}:2379/metrics |
        awk '/^grpc_server_msg_received_total/ { sum += $2 } END { print sum }'
}

measure_requests() {
    local before from
    before=$(etcd_requests) from=$EPOCHREALTIME
    measure_idle
    record 'Requests to etcd, a second' "($(etcd_requests) - $before) / ($EPOCHREALTIME - $from)"
}

measure_drain() {
    local from
    eventually status_holds n1 "all(.nodes[]; .ready_for | length == ${#addresses[@]})"
    observe "${addresses[@]:1}" --ping 0
    from=$EPOCHREALTIME
    quietly on "$HOLDER" holdfast drain
    sleep 1
    finish_watching
    single_holder
    seen "all(.addresses[]; .arrived_at != null and .holders != [\"$HOLDER\"])"
    record 'From a drain until the last is on a peer, ms' "($(jq '[.addresses[].arrived_at] | max' <<<"$SEEN") - $from) * 1000"
    quietly on "$HOLDER" holdfast undrain
}
