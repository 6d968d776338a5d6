# shellcheck shell=bash
# These helpers build the clusters of fixtures/. One that only one test file uses is not worth saving.

# use_fixture CONFIG [PREPARE]: three nodes. PREPARE runs before holdfast is installed.
use_fixture() {
    [[ -d $LAB ]] || install_fixture "$@"
    settle
}

install_fixture() {
    local debs
    debs=$(packages "$1")
    lab up trixie 3
    lab etcd 3
    "${2:-true}"
    released_claims "$1" /holdfast | on n1 etcdctl txn >/dev/null
    quietly install_everywhere "$debs"/*.deb
}

# Keeps a command's output out of a later failure's report.
quietly() {
    local said
    said=$("$@" 2>&1) || fail "$said"
}

addresses_of() { sed -n 's/^addresses = \(\[.*\]\).*/\1/p' "$(config_of "$1")" | jq -r '.[] | split("/")[0]'; }

# released_claims CONFIG PREFIX
# Prints a transaction that leaves etcd as an earlier install would, which saves a first claim's 17 s.
released_claims() {
    local addresses
    mapfile -t addresses < <(addresses_of "$1")
    claims_as_released "$2" "${addresses[@]}"
}

# claims_as_released PREFIX ADDRESS...
claims_as_released() {
    local claim address
    claim=$(jq -nc '{holder: "n1", token: "old", epoch: 1, release_after_ms: 6000, since: (0 | todate),
        released: true} | tojson')
    echo
    for address in "${@:2}"; do echo "put $1/v1/vip/claim/$address $claim"; done
    printf '\n\n'
}

# put NODE PATH [MODE]: writes standard input to a file on the node.
put() { on "$1" sh -ec "mkdir -p '${2%/*}'; cat >'$2.new'; chmod ${3:-644} '$2.new'; mv '$2.new' '$2'"; }

# reason_of VIP NODE: why the node does or does not carry it.
reason_of() { vip_field "$2" "$1" reason; }

# is_not_ready NODE VIP
is_not_ready() { status_holds "$1" "any(.nodes[]; .name == \"$1\" and .present and all(.ready_for[]; . != \"$2\"))"; }

# automatic_restarts NODE UNIT
automatic_restarts() { property "$1" "$2" NRestarts; }

# Adds a link whose carrier goes with eth1-peer.
add_eth1() { lab each sh -ec 'ip link add eth1 up type veth peer name eth1-peer; ip link set eth1-peer up'; }

# use_checked: fixtures/checked.toml, with "web" on n1 and n2 ready to take it.
use_checked() {
    if [[ ! -d $LAB ]]; then
        restore_cluster checked save_checked
        add_eth1
        settle
    fi
    place web n1
    eventually is_ready n2 web
}

save_checked() {
    install_fixture checked start_checked_services
    save_disks "$1"
}

start_checked_services() {
    put_everywhere checked
    add_eth1
    lab each systemctl --quiet enable --now haproxy app
}

# is_unprivileged STATUS: the text of a process's /proc/PID/status.
is_unprivileged() {
    local set
    for set in Inh Prm Eff Amb; do contains "$1" "Cap$set:"$'\t'0000000000000000 || return; done
    contains "$1" $'NoNewPrivs:\t1' $'Uid:\t'"$(on n1 id -u holdfast)"$'\t'
}
