# shellcheck shell=bash
# The tests and the benchmark share these clusters at the limit of 1,024 addresses.

MANY=("$WEB4" 10.0.{0..7}.{1..128})
MANY=("${MANY[@]:0:1024}")

# large_config SIZE [NODES]: MANY as VIPs of SIZE addresses, of which the first is "web".
large_config() {
    local number
    sed '/^\[\[vip\]\]/,$d' "$(config_of example)"
    for ((number = 4; number <= ${2:-3}; number++)); do
        printf '[[node]]\nname = "n%d"\naddress = "2001:db8::1:%d"\netcd = false\n' "$number" "$number"
    done
    printf '[metrics]\nlisten = "0.0.0.0:9587"\n'
    jq --null-input --raw-output --argjson size "$1" '$ARGS.positional as $all | range(0; $all | length; $size)
        | "[[vip]]\nname = \"\(if . == 0 then "web" else "v\(.)" end)\"\ninterface = \"eth0\"",
          "addresses = \($all[.:. + $size] | tojson)"' --args "${MANY[@]}"
}

# Gives n1, n2 and n3 the config on standard input.
configure() {
    local text node
    text=$(cat)
    for node in n1 n2 n3; do put "$node" /etc/holdfast/holdfast.toml <<<"$text"; done
    for node in n1 n2 n3; do on "$node" systemctl restart holdfast-vip; done
}

# enlarge SIZE: turns a running cluster into one that carries MANY.
enlarge() {
    local from
    # shellcheck disable=SC2016 # the node's shell expands it
    lab each sh -ec 'ip address replace "10.0.255.$(hostname | tr -d n)/16" dev eth0'
    for ((from = 1; from < ${#MANY[@]}; from += 128)); do
        claims_as_released /holdfast "${MANY[@]:from:128}" | on n1 etcdctl txn >/dev/null
    done
    large_config "$1" | configure
    eventually gather_on n1
}

# carried_count NODE: how many of MANY its kernel has.
carried_count() { on "$1" ip -oneline -4 address show dev eth0 | grep -c /32 || (($? == 1)); }

carries_all() { prints "${#MANY[@]}" carried_count "$1"; }

# all_are_served NODE: by its account, every VIP is up and every node that runs is ready for them all.
all_are_served() {
    local status
    status=$(status_of "$1") || return
    jq -e '(.vips | length) as $count | .daemon and .problems == []
        and all(.nodes[] | select(.present); .ready_for | length == $count)' <<<"$status" ||
        fail "not yet: $(jq -c '[.etcd, .problems[:3], [.nodes[:3][].reason]]' <<<"$status")"
}

# gather_on NODE
gather_on() {
    local node
    all_are_served "$1" || return
    if ! carries_all "$1"; then
        for node in $(peers_of "$1"); do on "$node" holdfast drain >/dev/null; done
        for node in $(peers_of "$1"); do on "$node" holdfast undrain; done
    fi
    carries_all "$1" && all_are_served "$1"
}

# stall NODE SECONDS: stops its daemon and helper, as a busy host would.
stall() {
    # shellcheck disable=SC2016 # the node's shell expands it
    on "$1" nice -n -20 sh -ec 'pids=$(cat /sys/fs/cgroup/system.slice/holdfast-vip.service/cgroup.procs)
        kill -STOP $pids; sleep "$0"; kill -CONT $pids || true' "$2"
}

# count_removals NODE: from now on. The observer cannot follow this many addresses' renewals.
count_removals() {
    on "$1" sh -c 'systemctl stop removals 2>/dev/null; : >/run/removals'
    on "$1" systemd-run --quiet --collect --unit removals -p StandardOutput=append:/run/removals \
        sh -c 'ip -rcvbuf 16000000 -oneline -4 monitor address | grep --line-buffered ^Deleted'
    eventually sees_a_removal "$1"
}

sees_a_removal() {
    on "$1" sh -ec 'ip address add 127.0.0.2/32 dev lo; ip address del 127.0.0.2/32 dev lo; test -s /run/removals'
}

# removals NODE: of MANY, since count_removals.
removals() { on "$1" grep -c ' eth0 .*/32 ' /run/removals || (($? == 1)); }

# await_beats COUNT: waits for that many more renewals of three nodes, by etcd's count of keep-alives.
await_beats() { eventually has_beaten $(($(beats) + 3 * $1)); }

beats() { etcd_counter '^grpc_server_started_total.*LeaseKeepAlive'; }

has_beaten() { (($(beats) >= $1)); }
