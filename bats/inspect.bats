#!/usr/bin/env bats
# What `holdfast inspect` says of a package, against what dpkg and systemd do with it on a node.

load helpers/bats
load helpers/debian

setup() {
    [[ -d $LAB ]] || lab up trixie 1
    cd "$BATS_TEST_TMPDIR" || return
}

# Prints a line for each of UNITS: its invocation id while it is active, or else "off".
snapshot() {
    on n1 systemctl show --property ActiveState,InvocationID "${UNITS[@]}" |
        awk -v RS= '{ id = $0; sub(/.*InvocationID=/, "", id); sub(/\n.*/, "", id)
            print /ActiveState=(active|reloading)/ ? id : "off" }'
}

# observe DPKG-ARGUMENT...: prints "UNIT EFFECT" for each of UNITS.
observe() {
    local since reloaded
    since=$(now)
    snapshot >before
    on n1 dpkg "$@" >&2
    snapshot >between
    on n1 dpkg --configure --pending >&2
    snapshot >after
    on n1 journalctl --sync
    reloaded=$(on n1 journalctl --quiet --since "$since" --output cat --output-fields UNIT JOB_TYPE=reload | xargs)
    printf '%s\n' "${UNITS[@]}" | paste - before between after | awk -v reloaded=" $reloaded " '
        $2 == "off" { print $1, ($4 == "off" ? "untouched" : "started"); next }
        $4 == "off" { print $1, "stopped"; next }
        $3 == "off" { print $1, "stopped-then-started"; next }
        $2 != $4 { print $1, "restarted"; next }
        { print $1, (index(reloaded, " " $1 " ") ? "reloaded" : "untouched") }'
}

# predicted JQ-EXPRESSION: prints "UNIT EFFECT" for each of UNITS.
predicted() {
    jq -r --args "\$ARGS.positional[] as \$name | .packages[].units[] | select(.name == \$name) |
        \"\(.name) \(($1).effect)\"" "${UNITS[@]}" <report.json
}

# agree JQ-EXPRESSION DPKG-ARGUMENT...
agree() {
    predicted "$1" >said
    observe "${@:2}" >happened
    diff --unified said happened || fail "inspect is wrong about $1"
}

# offer DEB...: sets DEBS to their paths on the node and NAMES to their names, and inspects them.
offer() {
    local deb
    lab offer "$@"
    DEBS=() NAMES=()
    for deb in "$@"; do
        DEBS+=("/srv/packages/${deb##*/}")
        NAMES+=("$(dpkg-deb --field "$deb" Package)")
    done
    "$HOLDFAST" inspect --json "$@" >report.json || (($? == 1))
}

agree_on_a_whole_life() {
    agree '.install_if_stopped // .install' --unpack "${DEBS[@]}"
    on n1 systemctl stop "${UNITS[@]}"
    agree .upgrade_if_stopped --unpack "${DEBS[@]}"
    on n1 systemctl start "${UNITS[@]}"
    agree .upgrade --unpack "${DEBS[@]}"
    cp happened upgraded
    on n1 systemctl start "${UNITS[@]}"
    agree .remove --remove "${NAMES[@]}"
}

@test "inspect agrees with a node on every combination of dh_installsystemd's flags" {
    debs=$(cached flags "$FIXTURES/flags/build")
    offer "$debs"/*.deb
    UNITS=("${NAMES[@]/%/.service}")
    equal "${#UNITS[@]}" 27
    agree_on_a_whole_life

    contains "$(<upgraded)" 'unit13-no-start.service stopped' 'unit13.service restarted'
    while read -r unit effect; do
        run "$HOLDFAST" inspect "$debs/${unit%.service}_1_all.deb"
        equal "$unit exits $status" "$unit exits $([[ $effect == stopped ]] && echo 1 || echo 0)"
    done <upgraded
}

@test "inspect agrees with a node on Debian's etcd-server, keepalived, haproxy and openssh-server" {
    debs=$(debian_packages trixie --reinstall etcd-server keepalived haproxy openssh-server)
    lab offer "$debs"/*.deb
    mapfile -t libraries < <(find "$debs" -name '*.deb' -printf '/srv/packages/%f\n' |
        grep -Ev '/(etcd-server|keepalived|haproxy|openssh-server)_')
    on n1 dpkg --install "${libraries[@]}"
    on n1 dpkg --purge etcd-server keepalived haproxy
    put_everywhere keepalived
    on n1 rm /etc/default/keepalived # the package's own conffile
    offer "$debs"/{etcd-server,keepalived,haproxy,openssh-server}_*.deb
    UNITS=(etcd.service keepalived.service haproxy.service ssh.service rescue-ssh.target)
    agree_on_a_whole_life

    contains "$(<upgraded)" 'etcd.service restarted' 'haproxy.service reloaded'
}

@test "inspect agrees with a node that plain debhelper leaves a renamed unit running" {
    shop=$(cached shop "$FIXTURES/shop/build")
    offer "$shop"/1/*.deb
    on n1 dpkg --install "${DEBS[@]}"
    offer "$shop"/2/*.deb
    run -1 --separate-stderr "$HOLDFAST" inspect --json --from "$shop"/1/*.deb "$shop"/2/*.deb
    echo "$output" >report.json
    holds "$output" '[.packages[].objections[].text] == ["an upgrade of shop from 1 drops shop-old.service and leaves it running"]'
    UNITS=(shop-old.service shop-new.service)
    agree .upgrade --unpack "${DEBS[@]}"
    contains "$(<happened)" 'shop-old.service untouched' 'shop-new.service started'
    agree .remove --remove shop
}

@test "inspect finds gpg-agent's user units, and no fault in lvm2, watchdog or clamav-daemon" {
    debs=$(downloaded bookworm bookworm install --reinstall gpg-agent lvm2 watchdog clamav-daemon)
    run -0 "$HOLDFAST" inspect "$debs"/{gpg-agent,lvm2,watchdog,clamav-daemon}_*.deb
    contains "$output" 'gpg-agent.socket (user unit)' "lvm2-lvmetad.service (an earlier version's)" \
        'upgrade from before 2.03.02-3~  stopped' 'stopped, to give way to watchdog.service'
    lacks "$output" 'runs export'
}

@test "inspect agrees with a node on holdfast's own overlay" {
    debs=$(packages example)
    install_everywhere "$debs"/holdfast_*.deb
    offer "$debs"/*-overlay-vip_*.deb
    UNITS=(holdfast-vip.service holdfast-audit.timer holdfast-resign.service)
    agree_on_a_whole_life
}

@test "inspect agrees with a node on the scripts of [[service]]" {
    UNITS=(restarted.service left.service)
    for unit in "${UNITS[@]}"; do
        printf '%s\n' '[Service]' 'ExecStart=/bin/sleep infinity' '[Install]' WantedBy=multi-user.target |
            on n1 tee "/etc/systemd/system/$unit" >/dev/null
    done
    on n1 systemctl enable "${UNITS[@]}"
    offer "$(packages own-services)"/*-overlay-services_*.deb
    agree .install_if_stopped --unpack "${DEBS[@]}"
    # These scripts tell an upgrade from a reinstall.
    repack "$(packages own-services)"/*-overlay-services_*.deb newer.deb +lab1
    offer newer.deb
    agree .upgrade --unpack "${DEBS[@]}"
    on n1 systemctl stop "${UNITS[@]}"
    offer "$(packages own-services)"/*-overlay-services_*.deb
    agree .upgrade_if_stopped --unpack "${DEBS[@]}"
    on n1 systemctl start "${UNITS[@]}"
    agree .remove --remove "${NAMES[@]}"
}
