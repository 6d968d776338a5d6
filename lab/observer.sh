# shellcheck shell=bash
# Runs observer/ on the client. One observation goes on at a time, into $LAB/history.

# The prefix hides the standard library's own bytecode too. Unless Python may write there, it compiles
# asyncio at every start.
OBSERVER=(env --unset PYTHONDONTWRITEBYTECODE "PYTHONPATH=$HERE" "PYTHONPYCACHEPREFIX=$LAB_CACHE/python"
    /usr/bin/python3 -m observer)

lab_watch() {
    local holder
    if [[ ${1:-} == --help ]]; then exec "${OBSERVER[@]}" record --help; fi
    remove_cgroup "$LAB/cgroup/observer"
    rm -f "$LAB"/history{,.pid,.log}
    read -r holder <"$LAB/cgroup/client/cgroup.procs"
    # The priority keeps busy nodes from showing up as gaps.
    spawn observer "$LAB/history.log" nsenter --target "$holder" --net --mount \
        nice -n -20 "${OBSERVER[@]}" record --history "$LAB/history" --pid-file "$LAB/history.pid" "$@"
    await 30 "the observer to start" observer_has_started
}

observer_has_started() {
    [[ -s $LAB/history.pid ]] && return
    cgroup_is_empty "$LAB/cgroup/observer" && die "the observer failed: $(<"$LAB/history.log")"
    return 1
}

lab_report() {
    [[ -e $LAB/history.pid ]] || die "nothing was watched"
    if ! cgroup_is_empty "$LAB/cgroup/observer"; then
        kill "$(<"$LAB/history.pid")"
        await 30 "the observer to stop" cgroup_is_empty "$LAB/cgroup/observer"
    fi
    cat "$LAB/history.log" >&2
    "${OBSERVER[@]}" report "$LAB/history"
}

lab_timeline() {
    [[ ! -e $LAB/history ]] || "${OBSERVER[@]}" timeline "$LAB/history"
}

lab_throughput() { on_client "${OBSERVER[@]}" throughput "$@"; }
