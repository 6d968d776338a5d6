# shellcheck shell=bash
# Starts and ends the lab's processes. All live below one cgroup, so ending it ends nothing else.

die() {
    echo "lab: $*" >&2
    exit 1
}

# await SECONDS WHAT COMMAND...
await() {
    local deadline=$((SECONDS + $1)) what=$2
    shift 2
    until "$@"; do
        ((SECONDS < deadline)) || die "gave up waiting for $what"
        sleep 0.1
    done
}

# Runs `FUNCTION ITEM` for every item at once, and fails if any did.
for_all() {
    local function=$1 item job jobs=() status=0
    for item in "${@:2}"; do
        "$function" "$item" &
        jobs+=($!)
    done
    for job in "${jobs[@]}"; do wait "$job" || status=$?; done
    return "$status"
}

# Prints the path of a new cgroup below this process's own.
make_cgroup() {
    local mount own
    mount=$(findmnt --first-only --noheadings --types cgroup2 --output TARGET) ||
        die "this machine has no cgroup2 mount"
    own=$(sed -n 's/^0:://p' /proc/self/cgroup)
    mktemp -d "$mount${own%/}/holdfast-lab.XXXXXX"
}

make_root_cgroup() {
    local group
    group=$(make_cgroup)
    ln -s "$group" "$LAB/cgroup"
    echo "${group##*/}" >"$LAB/cgroup-name"
}

cgroup_is_empty() { ! grep -qs '^populated 1' "$1/cgroup.events"; }

remove_cgroup() {
    [[ -d $1 ]] || return 0
    echo 1 >"$1/cgroup.kill"
    await 30 "the processes in $1 to die" cgroup_is_empty "$1"
    find "$(realpath "$1")" -depth -type d -delete
}

# Runs a command with only the three standard descriptors.
without_descriptors() (
    local path descriptor
    for path in /proc/self/fd/*; do
        descriptor=${path##*/}
        if ((descriptor > 2)); then exec {descriptor}>&-; fi
    done
    exec "$@"
)

# detach LOG COMMAND...: bats would wait for every holder of its descriptors to end.
detach() { without_descriptors setsid --fork "${@:2}" </dev/null >>"$1" 2>&1; }

# spawn CGROUP LOG COMMAND...
spawn() (
    mkdir -p "$LAB/cgroup/$1"
    echo "$BASHPID" >"$LAB/cgroup/$1/cgroup.procs"
    detach "${@:2}"
)
