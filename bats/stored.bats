#!/usr/bin/env bats
# The config, records and files of the last release open whole. released/record made the samples.

load helpers/bats
load helpers/fixture
load helpers/released

# plant_records SED-SCRIPT: puts the sample records that the script prints into etcd.
plant_records() { printf '\n%s\n\n\n' "$(sed -n "$1" "$SAMPLES/records")" | quietly on n1 etcdctl txn; }

plant_files() {
    tar -C "$SAMPLES/$1" -c . | on "$1" sh -ec 'tar -C / -x --no-same-owner --no-overwrite-dir
        chown -R holdfast /run/holdfast'
}

claim_token() { on n1 etcdctl get --print-value-only "/holdfast/v1/vip/claim/$WEB4" | jq -er .token; }

@test "the release's records and files are understood, and its holder goes on in the same epoch" {
    use_fixture released
    lab each systemctl stop holdfast-vip
    lab each rm -f /run/holdfast/hooked
    quietly on n1 etcdctl del --prefix /holdfast
    plant_records p
    plant_files n1
    plant_files n3

    status_holds n2 '.vips[0] | .holder == "n1" and .epoch == 5'
    status_holds n2 '[.nodes[].ready_for] == [["web"], ["web"], []]'
    status_holds n2 '.lock | .owner == "n2" and .purpose == "restart"'

    # The maintainer scripts would start a unit that their record lacks.
    quietly on n1 apt-get -qqy install --reinstall acme-overlay-vip acme-overlay-services
    prints inactive property n1 holdfast-vip ActiveState
    prints inactive property n1 haproxy ActiveState

    on n1 holdfast unlock
    on n1 systemctl start holdfast-vip
    eventually carries n1 "${WEB[@]}"
    prints 5 epoch
    # The address was gone when the daemon started, so the hook that the sample owes runs first.
    eventually prints 'release acquire' hooked n1
    prints "$(jq -r ".tickets[\"$WEB4\"].token" "$SAMPLES/n1/run/holdfast/state.json")" claim_token
    eventually prints '' on n1 etcdctl get --prefix --keys-only /holdfast/v1/vip/challenge
    prints 1 metric n1 gate_gave_up_total
    holds "$(on n1 cat /run/holdfast/health.json)" ". == $(<"$SAMPLES/n1/run/holdfast/health.json")"

    lab each systemctl start holdfast-vip
    eventually is_ready n2 web
    eventually mentions drained reason_of web n3

    # The sample's move is an old one, so this gives it the present epoch and another target.
    plant_records '/vip\/move/ { s/n1/n2/; s/:4,/:5,/; p }'
    eventually carries n2 "${WEB[@]}"
}

@test "render knows the files that the release rendered, and tells an edited one" {
    cp -r "$SAMPLES/rendered/." "$BATS_TEST_TMPDIR"
    cd "$BATS_TEST_TMPDIR"
    run -1 "$HOLDFAST" render --check
    contains "$output" 'postinst is out of date' 'fix: run the same command without --check'
    sed -i 's/1\.0\.0/1.0.1/' holdfast.toml
    changelog=overlay-services/debian/changelog
    cp "$changelog" changelog.released

    echo edited >>"$changelog"
    run ! "$HOLDFAST" render
    contains "$output" "$changelog"

    cp changelog.released "$changelog"
    "$HOLDFAST" render
    mentions 1.0.1 cat "$changelog"
    "$HOLDFAST" render --check
}
