# shellcheck shell=bash
# Brings a whole lab up, saves it and takes it down.

# These find nothing to do on a node, and would run at every reload of systemd.
IDLE_GENERATORS=(
    systemd-{cryptsetup,debug,getty,gpt-auto,hibernate-resume,integritysetup,run,ssh,system-update,tpm2,veritysetup}-generator
)

# These would repeat at each node's first boot what the image's build has done.
IDLE_UNITS=(ldconfig.service systemd-journal-catalog-update.service)

lab_up() {
    local image count=${2:-3} number
    [[ $count == [1-9] ]] || die "a lab has 1 to 9 nodes"
    image=$(lab_image "${1:-}")
    open_lab "$image"
    for ((number = 1; number <= count; number++)); do make_disk "n$number"; done
    boot_all
}

lab_save() {
    local draft=${1:?where to?}.draft nodes node
    mapfile -t nodes < <(running_nodes)
    for_all lab_crash "${nodes[@]}"
    rm -rf "$draft"
    mkdir -p "$draft"
    cp -a "$LAB/image" "$draft"
    for node in $(lab_nodes); do
        mkdir "$draft/$node"
        cp -a --sparse=always "$LAB/$node/disk" "$draft/$node"
        rm -r "$draft/$node"/disk/var/log/journal/*
    done
    mv -T "$draft" "$1"
}

lab_restore() {
    [[ -d ${1:?from where?}/image ]] || die "$1 is not a saved lab"
    open_lab "$(readlink "$1/image")"
    cp -a "$1"/n* "$LAB"
    boot_all
}

lab_down() {
    [[ -L $LAB/image ]] || return 0
    remove_cgroup "$LAB/cgroup"
    if mountpoint --quiet "$LAB"; then umount --lazy "$LAB"; fi
    rm -rf --one-file-system "$LAB"
}

# Takes the lab down if its owner ends without doing so, as after SIGKILL.
lab_janitor() {
    local group=$1
    while [[ -d $group ]]; do
        if [[ ! -d /proc/$LAB_OWNER ]]; then
            lab_down
            return
        fi
        sleep 1
    done
}

# lab_keep DIRECTORY
# Prints a cgroup in which the caller is to run every command. Once standard input ends, as it does
# however the caller ends, this removes that cgroup, the directory that $LAB is in, and any half-built image.
lab_keep() {
    local group
    trap '' HUP INT TERM PIPE
    group=$(make_cgroup)
    echo "$group" || true
    cat >/dev/null
    remove_cgroup "$group"
    if mountpoint --quiet "$LAB"; then umount --lazy "$LAB"; fi
    rm -rf --one-file-system "${1:?}" "$LAB_CACHE/python$1"
    [[ ! -d $LAB_CACHE/images ]] ||
        flock --nonblock --conflict-exit-code 0 "$LAB_CACHE/images/lock" \
            rm -rf --one-file-system "$LAB_CACHE"/images/*.draft
}

open_lab() {
    mkdir -p "$(dirname "$LAB")"
    mkdir "$LAB" || die "run 'lab down' first, or set LAB to a new directory"
    [[ ${LAB_FSYNC:-} == 1 ]] || mount -t tmpfs -o mode=0755 holdfast-lab "$LAB"
    ln -s "$1" "$LAB/image"
    trap 'cat "$LAB/log" >&2; lab_down' EXIT
    mkdir "$LAB/packages"
    make_root_cgroup
    [[ -z ${LAB_OWNER:-} ]] || detach /dev/null "$HERE/lab" janitor "$(readlink "$LAB/cgroup")"
    make_network
}

boot_all() {
    local nodes node
    mapfile -t nodes < <(lab_nodes)
    for node in "${nodes[@]}"; do make_node_network "$node"; done
    for_all lab_boot "${nodes[@]}"
    trap - EXIT
}

make_disk() (
    local disk=$LAB/$1/disk generator unit
    umask 022
    mkdir -p "$disk"/etc/systemd/{system/multi-user.target.wants,system-generators}
    for generator in "${IDLE_GENERATORS[@]}"; do ln -s /dev/null "$disk/etc/systemd/system-generators/$generator"; done
    for unit in "${IDLE_UNITS[@]}"; do ln -s /dev/null "$disk/etc/systemd/system/$unit"; done
    cp -r --no-preserve=mode "$HERE/files/." "$disk"
    ln -s ../lab-network.service "$disk/etc/systemd/system/multi-user.target.wants"
    echo "$1" >"$disk/etc/hostname"
    printf '127.0.0.1 localhost %s\n::1 localhost\n' "$1" >"$disk/etc/hosts"
    echo "HOST=1${1#n}" >"$disk/etc/lab-network"
)
