# shellcheck shell=bash
# Powers a node and runs commands on it. In $LAB/NODE, "disk" has what it wrote, "powered" exists from
# boot to power-off, across reboots, and "init" has the process id of its systemd.

require_node() { [[ -d $LAB/${1:?which node?}/disk ]] || die "no node $1 in $LAB"; }

lab_nodes() {
    local disk
    for disk in "$LAB"/n*/disk; do basename "${disk%/disk}"; done
}

is_off() { [[ ! -e $LAB/$1/powered ]]; }

lab_state() {
    require_node "$1"
    if is_off "$1"; then echo off; else echo on; fi
}

running_nodes() {
    local node
    for node in $(lab_nodes); do is_off "$node" || echo "$node"; done
}

# The id is checked against the cgroup, so a stale one never leads into another process's namespaces.
init_of() {
    local init name groups
    { read -r init <"$LAB/$1/init" && read -r name <"$LAB/cgroup-name" &&
        mapfile -t groups <"/proc/$init/cgroup"; } 2>/dev/null &&
        [[ "${groups[*]/%//}" == */"$name/$1"/* ]] && echo "$init"
}

lab_on() {
    local init
    if [[ $1 == client ]]; then
        on_client "${@:2}"
        return
    fi
    init=$(init_of "$1") || die "$1 is not running"
    # A shutdown stops every process for a moment. If nsenter waited for the command, it would stop
    # too, for good, and the node could not end. So a shell, outside the node's processes, waits.
    nsenter --target "$init" --mount --uts --ipc --net --pid --cgroup --no-fork \
        /bin/sh -c '/usr/bin/env "$@"; exit' sh --ignore-environment PATH=/usr/sbin:/usr/bin LANG=C.UTF-8 \
        DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 "${@:2}"
}

lab_each() {
    local command=("$@") nodes
    mapfile -t nodes < <(running_nodes)
    for_all run_labelled "${nodes[@]}"
}

run_labelled() { lab_on "$1" "${command[@]}" 2>&1 | sed -u "s/^/$1: /"; }

# Acts as the node's firmware, and runs for as long as the node has power.
lab_firmware() {
    local node=$1 status
    while true; do
        plug "$node"
        mkdir "$LAB/cgroup/$node"
        status=0
        on_client nsenter --net="/run/netns/$node" unshare --mount --uts --ipc --pid --fork \
            "$HERE/init" "$node" || status=$?
        unplug "$node"
        remove_cgroup "$LAB/cgroup/$node"
        # In a PID namespace, reboot(2) ends init with SIGHUP for a restart and SIGINT for a halt.
        [[ $status == 129 && ! -e $LAB/$node/stranded ]] || break
    done
    rm "$LAB/$node/powered"
}

# A node is up once it takes commands. Its units may still be starting: etcd waits for its peers.
has_booted() { (lab_on "$1" test -e /run/lab-booted) 2>/dev/null; }

lab_boot() {
    require_node "$1"
    is_off "$1" || die "$1 is already on"
    rm -f "$LAB/$1/stranded"
    touch "$LAB/$1/powered"
    spawn firmware "$LAB/log" "$HERE/lab" firmware "$1"
    await 60 "$1 to boot (see $LAB/log)" has_booted "$1"
}

lab_poweroff() {
    init_of "$1" >/dev/null || die "$1 is not running"
    lab_on "$1" systemctl poweroff || true # the shutdown may end systemctl itself
    await 120 "$1 to power off" is_off "$1"
}

has_ended() { [[ $(init_of "$1") != "$2" ]]; }

lab_reboot() {
    local init
    init=$(init_of "$1") || die "$1 is not running"
    lab_on "$1" systemctl reboot || true
    await 120 "$1 to go down" has_ended "$1" "$init"
    await 60 "$1 to boot (see $LAB/log)" has_booted "$1"
}

lab_strand() {
    require_node "$1"
    touch "$LAB/$1/stranded"
}

lab_crash() {
    # The kernel would go on answering for a frozen node, and then close its connections politely.
    require_node "$1"
    set_ports "$1" nomaster
    lab_freeze "$1"
    echo 1 >"$LAB/cgroup/$1/cgroup.kill"
    await 30 "$1 to die" is_off "$1"
}

lab_freeze() {
    require_node "$1"
    echo 1 >"$LAB/cgroup/$1/cgroup.freeze"
    await 30 "$1 to freeze" grep -q '^frozen 1' "$LAB/cgroup/$1/cgroup.events"
}

lab_thaw() {
    require_node "$1"
    echo 0 >"$LAB/cgroup/$1/cgroup.freeze"
}

# Uses the image's journalctl, since this machine's may be older, or absent.
lab_journal() {
    require_node "$1"
    # shellcheck disable=SC2016 # the inner shell expands them
    unshare --mount sh -ec '
        root=$1
        mount --bind "$2" "$root/mnt"
        mount -t proc proc "$root/proc"
        shift 2
        exec chroot "$root" journalctl --directory /mnt --quiet --no-pager --output short-precise "$@"
    ' sh "$LAB/image/root" "$LAB/$1/disk/var/log/journal" "${@:2}"
}
