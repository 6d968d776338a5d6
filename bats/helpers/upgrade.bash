# shellcheck shell=bash
# These helpers make the upgrade that the demo shows and the tests repeat.

UPGRADED_PACKAGES=(holdfast acme-overlay-vip acme-overlay-etcd etcd-server)

# offer_everything_newer CONFIG
offer_everything_newer() {
    local debs
    debs=$(newer_packages "$1")
    lab offer "$debs"/*.deb "$(newer_debian etcd-server)"
}

# Prints a line for each package that an upgrade must replace.
installed_versions() {
    # shellcheck disable=SC2016 # dpkg-query expands it
    lab each dpkg-query --show --showformat '${Package} ${Version}\n' "${UPGRADED_PACKAGES[@]}" | sort
}

main_pids() {
    local node unit pid
    for node in "${MEMBERS[@]}"; do
        for unit in etcd holdfast-vip; do
            pid=$(main_pid "$node" "$unit") || fail "$unit is not running on $node" || return
            echo "$node: $unit $pid"
        done
    done
}

# all_replaced BEFORE AFTER: no line is in both. An upgrade that did nothing would keep every guarantee.
all_replaced() {
    local kept
    equal "$(wc -l <<<"$2") lines" "$(wc -l <<<"$1") lines" || return
    if kept=$(grep -Fx "$1" <<<"$2"); then fail "not replaced: $kept"; fi
}

# Upgrades every node at once. An edited conffile stays, as it would under unattended-upgrades.
full_upgrade() {
    lab each apt -o Apt::Cmd::Disable-Script-Warning=true -o Dpkg::Options::=--force-confold -qqy full-upgrade
}

# offer_bumped NUMBER DEB...: offers them with a version that rises with NUMBER.
offer_bumped() {
    local deb
    rm -rf "$LAB/bumped"
    mkdir "$LAB/bumped"
    for deb in "${@:2}"; do repack "$deb" "$LAB/bumped/${deb##*/}" "+round$1"; done
    lab offer "$LAB"/bumped/*.deb
}

# Makes that upgrade under observation, and checks that it replaced everything.
observe_full_upgrade() {
    local versions pids
    versions=$(installed_versions)
    pids=$(main_pids)
    watch_web --etcd n1,n2,n3 --write
    full_upgrade
    settle
    await_renewals 2
    finish_watching
    all_replaced "$versions" "$(installed_versions)"
    all_replaced "$pids" "$(main_pids)"
}

# A member with a large database starts slowly. Ungated restarts then overlap however apt's runs drift.
make_etcd_start_slowly() {
    local node
    for node in n1 n2 n3; do drop_in "$node" etcd 'ExecStartPre=sleep 1'; done
}
