#!/usr/bin/env bats
# `holdfast rehearse`, as the executable from the package runs it in a folder with no checkout.

load helpers/bats

setup() {
    local debs
    cd "$BATS_TEST_TMPDIR" || return
    debs=$(packages example)
    dpkg-deb --extract "$debs"/holdfast_*.deb installed
    REHEARSE=(installed/usr/bin/holdfast rehearse --cache "$LAB_CACHE")
    cp "$(lab image trixie)/newer/etcd-server.deb" .
}

# releases CONFIG: makes the folders "old" and "new".
releases() {
    local old new
    old=$(packages "$1")
    new=$(newer_packages "$1")
    mkdir old new
    cp "$old"/*.deb old
    cp "$new"/*.deb new
}

leaves_nothing() {
    prints '' find "$LAB_CACHE" -maxdepth 1 -name 'rehearsal-*' && omits /rehearsal- findmnt --list
}

@test "a good upgrade of a site with its own names, addresses and interfaces keeps every guarantee" {
    releases rehearsed
    cp etcd-server.deb new
    printf '\xef\xbb\xbf#!/bin/sh\r\ntouch /etc/set-up\r\n' >setup
    run -0 --separate-stderr "${REHEARSE[@]}" --from old --to new --setup setup --json
    # shellcheck disable=SC2154 # `run` sets it
    contains "$stderr" 'Booting lb-a, lb-b, vote' '[6/6'
    holds "$output" '.broken == [] and .notes == [] and .moves == 0 and .most_members_down == 1'
    holds "$output" '[.addresses[] | select(.pings_sent > 100 and .pings_lost == 0).address] == ["203.0.113.10", "2001:db8:7::10"]'
    holds "$output" '[.machines[] | [.name, (.units[] | select(.effect == "restarted").name)]] == [
        ["lb-a", "etcd.service", "holdfast-run.service", "holdfast-vip.service"],
        ["lb-b", "etcd.service", "holdfast-run.service", "holdfast-vip.service"], ["vote", "etcd.service"]]'
    holds "$output" '[.machines[2].packages[].name] == ["acme-overlay-etcd", "etcd-server", "holdfast"]'
    leaves_nothing
}

@test "an upgrade that stops a service, drops the address and kills etcd exits 1, and names each" {
    releases example
    echo 'systemctl start haproxy' >setup
    cat >preinst <<'SCRIPT'
#!/bin/sh
systemctl stop haproxy holdfast-vip
systemctl start holdfast-vip
systemctl kill --signal KILL etcd
sleep 2
systemctl start --no-block etcd
SCRIPT
    repack new/acme-overlay-vip_*.deb new/bad.deb +bad install "$PWD/preinst" DEBIAN/preinst
    run -1 "${REHEARSE[@]}" --from old --to new --setup setup
    contains "$(tr -s ' ' <<<"$output")" 'haproxy.service LEFT STOPPED n1, n2, n3' \
        "BROKEN: hitless upgrade: $WEB4 left n" 'BROKEN: quorum kept' 'Stopped haproxy.service'
    lacks "$output" 'single holder'
    leaves_nothing
}

@test "an upgrade that breaks what sockets start, fails a reload and strands a renamed daemon exits 1, and names each" {
    shop=$(cached shop "$FIXTURES/shop/build")
    printf '%s\n' '[[service]]' 'unit = "shop-bad-reload.service"' >holdfast.toml
    run -1 --separate-stderr "${REHEARSE[@]}" --from "$shop/1" --to "$shop/2" --json
    diff --unified - <(jq -r '.broken[].detail, .notes[]' <<<"$output") <<'SAID'
shop-bad-reload.service has failed to reload on node
shop-old.service has lost its unit file, and is left running on node
a connection to shop-bad-datagram.socket on node finds that shop-bad-datagram.service cannot start
a connection to shop-bad-each.socket on node is closed at once
a connection to shop-bad-fifo.socket on node finds that shop-bad-fifo.service cannot start
a connection to shop-bad-stream.socket on node finds that shop-bad-stream.service cannot start
shop-bad-reload.service did not start from the new packages, so nothing shows that it can
shop-job.service did not start from the new packages, so nothing shows that it can
SAID
    holds "$output" '.broken[-1].log | any(contains("status=1/FAILURE"))'
}

@test "an upgrade that leaves no standby able to take over exits 1" {
    mkdir old
    cp "$(packages example)"/*.deb old
    printf '%s\n' '[[vip.check]]' 'command = ["/bin/false"]' | cat "$(config_of example)" - | sed s/1.0.0/1.1/ >holdfast.toml
    "$HOLDFAST" build --out new
    run -1 "${REHEARSE[@]}" --from old --to new
    contains "$output" 'was ready to carry web, and no longer is'
    lacks "$output" 'hitless upgrade'
}

@test "a rehearsal that is interrupted or killed leaves no process, mount or file" {
    local signal job group status
    releases example
    for signal in INT KILL; do
        "${REHEARSE[@]}" --from old --to new >log 2>&1 3>&- &
        job=$!
        WAIT_LIMIT=120 eventually grep -F '[3/6' log
        group=$(readlink "$LAB_CACHE"/rehearsal-*/nodes/cgroup)
        grep -qx 'populated 1' "$group/cgroup.events"
        kill "-$signal" "$job"
        status=0
        wait "$job" || status=$?
        equal "$status" $((128 + $(kill -l "$signal")))
        [[ $signal == INT ]] || eventually leaves_nothing
        leaves_nothing
        [[ ! -e ${group%/*} ]]
    done
}

@test "a rehearsal that cannot begin exits 2, and says what it needs" {
    releases example
    run -2 "${REHEARSE[@]}" --from new --to old
    contains "$output" 'apt would upgrade nothing'
    # shellcheck disable=SC2016 # the inner shell expands it
    run -2 unshare --mount sh -ec 'mount --bind /dev/null /usr/bin/mmdebstrap; exec "$@"' sh "${REHEARSE[@]}" --from old --to new
    contains "$output" 'needs root' 'sudo apt install mmdebstrap'
    run -2 unshare --user --map-user=1000 "${REHEARSE[@]}" --from old --to new
    contains "$output" 'only root can'
    run -2 "${REHEARSE[@]}" --from old --to new --with no-such-package
    contains "$output" 'Unable to locate package no-such-package'
    leaves_nothing
}
