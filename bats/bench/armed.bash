# shellcheck shell=bash
# shellcheck disable=SC2034 # takeover.bash and measure.bash read the settings
# The events of takeover.bash for holdfast, and those that only it has.

prepare() {
    if ((${#MEMBERS[@]} == 2)); then eventually is_pair_armed && HOLDER=$(holder); else arm; fi
}

# start_armed SECONDS
start_armed() {
    local node
    COLUMN="holdfast, $1 s"
    QUIET_FOR=$(jq -n "$1 + 0.3")
    start_holdfast
    [[ $1 == 0.75 ]] || for node in n1 n2 n3; do set_takeover "$node" "$1s"; done
    prepare
}

# takeover_holdfast SECONDS
takeover_holdfast() {
    start_armed "$1"
    repeat measure_idle
    if [[ $1 == 0.75 ]]; then
        repeat measure_stillness
        repeat measure_move promote_heir 0.1
        repeat measure_unnoticed "etcd's leader is killed" kill_leader
        repeat measure_unnoticed 'A standby crashes' crash_standby
    fi
    measure_three_faults
    repeat measure_armed_upgrade
}

# shellcheck disable=SC2153 # `arm` sets it
promote_heir() { on "$HEIR" holdfast promote web; }

# This is the least gap that a planned move could show.
measure_stillness() {
    observe --ping 1 --ask 1
    finish_watching
    record_seen 'No event, pings every 1 ms: gap, ms' .longest_gap_ms
}

# measure_unnoticed ROW COMMAND...: watches until the cluster is whole again.
measure_unnoticed() {
    local before
    prepare
    before=$(epoch)
    observe --ask 5
    "${@:2}"
    settle
    finish_watching
    record_seen "$1: pings lost" .pings_lost
    record "$1: the epoch stayed" "$(epoch) == $before"
    record_overlap "$1"
}

kill_leader() {
    local leader member
    leader=$(etcd_leader)
    member=$(main_pid "$leader" etcd)
    on "$leader" systemctl kill --signal KILL etcd
    eventually has_restarted "$leader" etcd "$member"
}

# It is the heir in every other repeat, and otherwise the node that leads etcd.
crash_standby() {
    local nodes=("$STANDBY" "$HEIR")
    lab crash "${nodes[ROUND % 2]}"
    sleep "$QUIET_FOR"
    lab boot "${nodes[ROUND % 2]}"
}

measure_armed_upgrade() {
    local pids
    offer_bumped "$ROUND" "${UPGRADES[@]}"
    pids=$(main_pids)
    measure_unnoticed 'Full upgrade' quietly full_upgrade
    all_replaced "$pids" "$(main_pids)"
}

takeover_formed() {
    local debs node
    COLUMN='holdfast, 0.75 s' QUIET_FOR=1.3
    debs=$(packages formed)
    start_lan
    cd "$LAB" || return
    quietly holdfast certs --config "$(config_of formed)"
    for node in $(lab nodes); do quietly deliver_certificates "$node"; done
    quietly install_everywhere "$debs"/*.deb
    use_tls_members
    repeat measure_leading_crash
}

# holdfast takes the leadership off a holder, so the crash comes straight after the holder has won it.
measure_leading_crash() {
    prepare
    observe --ask 5
    eventually is_made_leader "$HOLDER"
    lab crash "$HOLDER"
    finish_fault crash "Holder crashes as etcd's leader, form = true"
}

is_made_leader() { lead_etcd "$1" && prints "$1" etcd_leader; }

start_armed_pair() {
    COLUMN='holdfast, 0.75 s' QUIET_FOR=2 MEMBERS=(n1 n2)
    start_pair
    put_everywhere services
    lab each systemctl --quiet enable --now haproxy
}

takeover_pair() {
    local fault
    TABLE='Two machines'
    start_armed_pair
    for fault in freeze cut crash; do repeat measure_fault "$fault"; done
    repeat measure_unnoticed 'The standby crashes' crash_other
}

crash_other() { lab crash "$(peer_of "$HOLDER")" && sleep "$QUIET_FOR" && lab boot "$(peer_of "$HOLDER")"; }

# "bare" is on the same cluster, and the two take turns so that both meet the same load.
takeover_gateway() {
    start_armed 0.75
    TABLE='A gateway'
    wire_provider
    claims_as_released /holdfast 192.0.2.51 "${OUTSIDE[0]}" | on n1 etcdctl txn >/dev/null
    add_to_config <"$FIXTURES/routed.toml"
    repeat measure_both_moves
}

measure_both_moves() {
    COLUMN='A bare VIP' measure_move_of bare 192.0.2.51
    COLUMN='Two routes and a follower' measure_move_of web "$WEB4" "${OUTSIDE[0]}"
}

# measure_move_of VIP ADDRESS...: the gap is the longest of any address.
measure_move_of() {
    local heir
    eventually status_holds n1 "all(.vips[]; $ARMED)"
    heir=$(vip_field n1 "$1" heir)
    lab watch "${@:2}" --ping 1
    sleep "0.$((RANDOM % 700 + 300))"
    quietly on "$heir" holdfast promote "$1"
    sleep 0.1
    finish_watching
    carries "$heir" "${@:2}"
    record 'Planned move, pings every 1 ms: gap, ms' "$SEEN | [.addresses[].longest_gap_ms] | max"
}

takeover_many() {
    TABLE='250 VIPs' COLUMN='holdfast, 0.75 s'
    MANY=("${MANY[@]:0:250}")
    start_holdfast
    enlarge 1
    arm_many
    repeat measure_beats
    repeat measure_many_crash
}

arm_many() {
    prepare
    eventually all_are_armed
}

all_are_armed() {
    carries_all "$HOLDER" &&
        status_of "$HOLDER" | jq -e --arg heir "$HEIR" 'all(.vips[]; .armed and .outlasts_etcd and .heir == $heir)'
}

# shellcheck disable=SC2016 # awk expands it
datagrams_received() { on "$1" cat /proc/net/snmp | awk '$1 == "Udp:" && $2 ~ /^[0-9]/ { print $2 }'; }

measure_beats() {
    local to_heir to_standby from
    to_heir=$(datagrams_received "$HEIR") to_standby=$(datagrams_received "$STANDBY") from=$EPOCHREALTIME
    measure_idle
    record 'Datagrams a second to the heir' "($(datagrams_received "$HEIR") - $to_heir) / ($EPOCHREALTIME - $from)"
    record 'Datagrams a second to the other peer' \
        "($(datagrams_received "$STANDBY") - $to_standby) / ($EPOCHREALTIME - $from)"
}

measure_many_crash() {
    local from
    arm_many
    lab watch "${MANY[@]}" --ping 0
    sleep "0.$((RANDOM % 900 + 100))"
    from=$EPOCHREALTIME
    lab crash "$HOLDER"
    sleep 1.5
    eventually carries_all "$HEIR"
    finish_watching
    record 'Holder crashes: until its heir has them all, ms' "($(jq '[.addresses[].arrived_at] | max' <<<"$SEEN") - $from) * 1000"
    lab boot "$HOLDER"
    on "$HOLDER" ip address replace "10.0.255.${HOLDER#n}/16" dev eth0
}

# The holder gets a second link, which is like its first but has no fence.
# The control shows by how much the two links differ anyway, and the fence costs the rest.
takeover_throughput() {
    local segments
    start_armed 0.75
    TABLE='TCP from the holder'
    on client ip -batch - <<BATCH
link add bare up type bridge mcast_snooping 0
address add 198.51.100.100/24 dev bare
link add $HOLDER-bare up master bare type veth peer name eth1 netns $HOLDER
BATCH
    # A veth gets no fence while it has no address.
    on "$HOLDER" ip -batch - <<<$'link set eth1 up\naddress add 198.51.100.50/32 dev lo\nroute add 198.51.100.0/24 dev eth1'
    mentions bpf on "$HOLDER" tc filter show dev eth0 egress
    for segments in 65535 1; do measure_links "$segments" 'through the fence'; done
    drop_in "$HOLDER" holdfast-vip 'CapabilityBoundingSet=~CAP_BPF'
    on "$HOLDER" systemctl restart holdfast-vip
    eventually omits bpf on "$HOLDER" tc filter show dev eth0 egress
    for segments in 65535 1; do measure_links "$segments" 'with no fence, as a control'; done
}

# measure_links SEGMENTS-PER-PACKET LABEL
measure_links() {
    local link
    COLUMN="$(if (($1 == 1)); then echo '1,500-byte'; else echo '64 KiB'; fi) packets, $2"
    for link in eth0 eth1; do on "$HOLDER" ip link set "$link" gso_max_segs "$1"; done
    repeat measure_throughput
}

measure_throughput() {
    local speeds
    speeds=$(lab throughput "$HOLDER" "$WEB4" 198.51.100.50)
    record 'From the VIP, Gbit/s' "$speeds | .first_gbit_s"
    record 'Slower than the link with no fence, %' "$speeds | .first_slower_percent"
}

bench_outage() {
    start_armed 0.75
    measure_unnoticed "Every etcd member stopped for ${SPAN:=300} s" stop_every_member
}

# An empty ExecStop takes the gate away, which would let only one member stop.
stop_every_member() {
    local node
    for node in n1 n2 n3; do drop_in "$node" etcd ExecStop=; done
    lab each systemctl stop etcd
    sleep "$SPAN"
    web_holds "$HOLDER" '.on_promises_alone or (.carried_here | not)'
    lab each systemctl start etcd
}

bench_saturated() {
    start_armed 0.75
    measure_unnoticed "Every core saturated for ${SPAN:=1200} s" saturate
    record_seen "Every core saturated for $SPAN s: moves" '.answerers | length - 1'
}

# Each node runs a busy unit for every core, and all the nodes share those cores.
saturate() {
    local number idle from
    for ((number = 0; number < $(nproc); number++)); do
        lab each systemd-run --quiet --unit "busy-$number" -p "RuntimeMaxSec=$((SPAN + 60))" sh -c 'while :; do :; done'
    done
    idle=$(idle_seconds) from=$EPOCHREALTIME
    sleep "$SPAN"
    record "Every core saturated for $SPAN s: idle time, %" \
        "($(idle_seconds) - $idle) / ($EPOCHREALTIME - $from) / $(nproc) * 100"
    lab each systemctl stop 'busy-*'
}

idle_seconds() { cut -d ' ' -f 2 /proc/uptime; }
