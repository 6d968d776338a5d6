# shellcheck shell=bash
# These helpers ask questions of a node, and make small changes to one.

on() { lab on "$@"; }

# property NODE UNIT NAME
property() { on "$1" systemctl show --value --property "$3" "$2"; }

# main_pid NODE UNIT: fails if the unit has no main process.
main_pid() { property "$1" "$2" MainPID | grep -vx 0; }

helper_pid() { on "$1" pgrep --parent "$(main_pid "$1" holdfast-vip)"; }

# has_restarted NODE UNIT OLD-PID
has_restarted() { differ "$3" "$(main_pid "$1" "$2")" && on "$1" systemctl is-active "$2"; }

boot_id() { on "$1" cat /proc/sys/kernel/random/boot_id; }

# has_rebooted NODE OLD-BOOT-ID
has_rebooted() { differ "$2" "$(boot_id "$1")" && on "$1" test -e /run/lab-booted; }

# version_of NODE PACKAGE
# shellcheck disable=SC2016 # dpkg-query expands it
version_of() { on "$1" dpkg-query --show --showformat '${Version}' "$2"; }

# messages NODE UNIT [JOURNALCTL-OPTION...]
messages() { lab journal "$1" --output cat --unit "$2" "${@:3}"; }

# gate_said NODE [JOURNALCTL-OPTION...]: leaves out etcd's own lines, which also name members.
gate_said() { messages "$1" etcd --identifier holdfast "${@:2}"; }

# Prints the present moment as journalctl's --since takes it.
now() { echo "@$EPOCHREALTIME"; }

# lifetime NODE ADDRESS: the seconds until the kernel removes it.
lifetime() { on "$1" ip -json address show to "$2" | jq -e '.[].addr_info[].valid_life_time // empty'; }

# drop_in NODE UNIT SETTING...: adds to the unit's [Service] until the node reboots.
drop_in() {
    # shellcheck disable=SC2016 # the node's shell expands it
    printf '%s\n' '[Service]' "${@:3}" | on "$1" sh -ec \
        'mkdir -p "$0"; cat >"$0/test.conf"; systemctl daemon-reload' "/run/systemd/system/$2.service.d"
}

# put_everywhere FIXTURE: copies a tree of files over each node's root.
put_everywhere() {
    local node
    for node in $(lab nodes); do
        tar -C "$FIXTURES/$1" -c etc | on "$node" tar -C / -x --no-same-owner --no-overwrite-dir
    done
    lab each systemctl daemon-reload
}

# peers_of NODE: the others of MEMBERS.
peers_of() { printf '%s\n' "${MEMBERS[@]}" | grep -vx "$1"; }

peer_of() { peers_of "$1" | sed -n 1p; }

# Ends the member behind the gate's back, so that it is away and nobody has the lock.
lose_etcd() {
    on "$1" systemctl kill --signal TERM --kill-whom main etcd
    eventually prints inactive property "$1" etcd ActiveState
}

# gate NODE ARGUMENT...: runs the gate as etcd.service would, and leaves etcd running.
gate() {
    # shellcheck disable=SC2016 # the node's shell expands it
    on "$1" sh -ec 'set -a; . /etc/default/etcd; MAINPID=$0; exec holdfast gate "$@"' \
        "$(main_pid "$1" etcd)" "${@:2}"
}

# etcd_revision [NODE]
etcd_revision() { on "${1:-n1}" etcdctl get --write-out json any-key | jq -e .header.revision; }

# Prints the MAC to which the client sends for an address.
neighbour_mac() { on client ip -json neighbour show "$1" dev lan | jq -er '.[0].lladdr'; }

mac_of() { on "$1" cat /sys/class/net/eth0/address; }

# scrape NODE
scrape() { on client curl --silent --fail --noproxy '*' --max-time 5 "http://192.0.2.1${1#n}:9587/metrics"; }

# metric NODE SERIES
metric() { scrape "$1" | awk -v series="holdfast_$2" '$1 == series { print $2; found = 1 } END { exit !found }'; }

# etcd_counter PATTERN: the sum, over the members on n1, n2 and n3, of the series that match.
etcd_counter() {
    on client curl --silent --fail --noproxy '*' http://192.0.2.1{1,2,3}:2379/metrics |
        awk -v pattern="$1" '$1 ~ pattern { sum += $2; found = 1 } END { print sum; exit !found }'
}

# has_problem NODE KIND PART
has_problem() { status_holds "$1" "any(.problems[]; .kind == \"$2\" and (.cause | contains(\"$3\")))"; }
