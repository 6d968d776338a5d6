#!/usr/bin/env bats
# The config, records and files of every release open whole. released/record made the samples.

load helpers/bats
load helpers/fixture
load helpers/released

declare -gA SAMPLES_OF=([0.1.0]=$FIXTURES/released [0.2.0]=$FIXTURES/released-0.2.0)

# plant_records SED-SCRIPT: puts the sample records that the script prints into etcd.
plant_records() { printf '\n%s\n\n\n' "$(sed -n "$1" "$SAMPLES/records")" | quietly on n1 etcdctl txn; }

plant_files() {
    tar -C "$SAMPLES/$1" -c . | on "$1" sh -ec 'tar -C / -x --no-same-owner --no-overwrite-dir
        chown -R holdfast /run/holdfast'
}

claim_token() { on n1 etcdctl get --print-value-only "/holdfast/v1/vip/claim/$WEB4" | jq -er .token; }

# goes_on_from RELEASE
goes_on_from() {
    SAMPLES=${SAMPLES_OF[$1]}
    disposable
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
    prints "$(jq -r "(.tickets + .claims_with_terms)[\"$WEB4\"].token" "$SAMPLES/n1/run/holdfast/state.json")" claim_token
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

# renders_over RELEASE
renders_over() {
    cp -r "${SAMPLES_OF[$1]}/rendered/." "$BATS_TEST_TMPDIR"
    cd "$BATS_TEST_TMPDIR" || return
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

@test "0.1.0's records and files are understood, and its holder goes on in the same epoch" { goes_on_from 0.1.0; }

@test "so are 0.2.0's, of an armed site, with its history and its key for datagrams" {
    goes_on_from 0.2.0
    history_holds n3 '.[:4] | map([.kind, .to, .epoch]) ==
        [["handover", "n2", 2], ["handover", "n1", 3], ["takeover", "n2", 4], ["handover", "n1", 5]]'
    prints "$(jq -c .identity.secret "$SAMPLES/n1/run/holdfast/state.json")" \
        on n1 etcdctl get --print-value-only /holdfast/v1/vip/secret/beats
    eventually is_armed
}

@test "render knows the files that 0.1.0 rendered, and tells an edited one" { renders_over 0.1.0; }

@test "render knows the files that 0.2.0 rendered, and tells an edited one" { renders_over 0.2.0; }
