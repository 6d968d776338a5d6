# shellcheck shell=bash
# shellcheck disable=SC2034 # lan.bash and measure.bash read the settings
# This contender is Debian's keepalived. Its nodes run no etcd.

UNIT=keepalived

# start_keepalived SECONDS-BETWEEN-ADVERTS
start_keepalived() {
    local node debs
    COLUMN=keepalived
    [[ $1 == 1 ]] || COLUMN="keepalived, $1 s"
    debs=$(debian_packages trixie --reinstall keepalived)
    UPGRADES=("$debs"/keepalived_*.deb)
    start_lan
    for node in n1 n2 n3; do keepalived_config "$1" "$node" | put "$node" /etc/keepalived/keepalived.conf; done
    lab each systemctl --quiet enable --now keepalived
}

bench_keepalived() {
    start_keepalived "$1"
    repeat measure_upgrade
    repeat measure_restart
    repeat measure_poweroff
    repeat measure_settled_crash
    measure_faults
}

# Only version 3 of VRRP has adverts under a second. Without preemption, no return causes a second move.
# A high priority shortens its wait, to less than half that of the usual 100.
keepalived_config() {
    cat <<CONFIG
vrrp_instance web {
    $([[ $1 == 1 ]] || echo version 3)
    state BACKUP
    nopreempt
    interface eth0
    virtual_router_id 50
    advert_int $1
    priority 18${2#n}
    virtual_ipaddress {
        $WEB4/32
    }
}
CONFIG
}

takes_part() {
    messages "$1" keepalived "_SYSTEMD_INVOCATION_ID=$(property "$1" keepalived InvocationID)" | grep -q 'Entering BACKUP'
}

prepare() {
    local node
    for node in n1 n2 n3; do eventually takes_part "$node"; done
    eventually holder
    # After two holders, the client may still send to the wrong one.
    on client ip neighbour flush to "$WEB4"
    eventually answers
}

restart_holder() { on "$HOLDER" systemctl restart keepalived; }

# It has no command that moves an address, so operators restart it.
measure_restart() {
    prepare
    measure_gap 'Planned move: gap, ms' restart_holder
}

measure_settled_crash() {
    prepare
    measure_crash
}
