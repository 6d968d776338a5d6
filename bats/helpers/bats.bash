# shellcheck shell=bash
# Every test file loads this. A file's tests share one lab until one fails or calls `disposable`.
bats_require_minimum_version 1.5.0

# shellcheck source=bats/helpers/all.bash
source "${BASH_SOURCE[0]%/*}/all.bash"

# These are in milliseconds. Most tests judge who answers ARP and NS, and need pings only for the timeline.
export PING_EVERY=50 ASK_EVERY=20

setup_file() { own_lab; }

teardown_file() { lab down; }

# use_cluster example|site
use_cluster() {
    if [[ -d $LAB ]]; then settle; else start_cluster "$1"; fi
    find_roles
}

# use_unarmed_cluster example|site: for the tests of what rests on etcd alone.
use_unarmed_cluster() {
    use_cluster "$1"
    disarm
    find_roles
}

find_roles() {
    HOLDER=$(holder)
    PEER=$(peer_of "$HOLDER")
    THIRD=$(peers_of "$HOLDER" | sed -n 2p)
    export HOLDER PEER THIRD
}

# Says that this test leaves the lab unfit for the next one.
disposable() { DISPOSABLE=1; }

# in_background COMMAND...: sets JOB. The command's output is kept in $BATS_TEST_TMPDIR/job.
in_background() {
    "$@" >>"$BATS_TEST_TMPDIR/job" 2>&1 3>&- &
    export JOB=$!
}

job_output() { cat "$BATS_TEST_TMPDIR/job"; }

teardown() {
    if [[ -z ${BATS_TEST_COMPLETED:-} ]]; then
        [[ -z ${JOB:-} ]] || printf '\n--- background job\n%s\n' "$(job_output)"
        explain || true
        lab down
    elif [[ -n ${DISPOSABLE:-} ]]; then
        lab down
    fi
}
