#!/usr/bin/env bats
# What an operator does and asks on a running site: history, drains from afar, and changes of config.

load helpers/bats
load helpers/fixture

export ASK_EVERY=10
CONFIG=/etc/holdfast/holdfast.toml

setup() { use_cluster example; }

# reload_with NODE: appends standard input to the example's config, and applies that.
reload_with() { cat "$CHECKOUT/holdfast.toml" - | put "$1" $CONFIG && on "$1" systemctl reload holdfast-vip; }

# last_move_is FROM TO KIND CAUSE
last_move_is() {
    history_holds "$THIRD" ".[-1] | .vip == \"web\" and .from == \"$1\" and .to == \"$2\" and .kind == \"$3\"
        and (.cause | contains(\"$4\")) and .gap_ms >= 0 and .epoch > 0"
}

@test "history lists a planned move, a takeover and an outage from any node, with their causes, after a reboot" {
    eventually status_holds "$PEER" '.summary.health == "ok"'
    equal "$(on "$PEER" holdfast status | sed -n 1p)" "OK: web is on $HOLDER, and every node runs"
    place web "$PEER"
    eventually last_move_is "$HOLDER" "$PEER" handover 'holdfast promote'

    on "$HOLDER" holdfast drain "$THIRD"
    lab crash "$PEER"
    eventually last_move_is "$PEER" "$HOLDER" takeover "$PEER stopped"
    mentions "web: gained from $PEER after" messages "$HOLDER" holdfast-vip
    mentions "DEGRADED: " on "$HOLDER" holdfast status

    on "$THIRD" systemctl kill --signal STOP --kill-whom main etcd
    eventually mentions 'web: lost: etcd confirmed no renewal in time' messages "$HOLDER" holdfast-vip
    on "$THIRD" systemctl kill --signal CONT --kill-whom main etcd
    eventually last_move_is "$HOLDER" "$HOLDER" resumed 'etcd confirmed no renewal'

    lab boot "$PEER"
    eventually history_holds "$PEER" '.[-3:] | map(.kind) == ["handover", "takeover", "resumed"]'
    mentions "web  $PEER    $HOLDER" on "$PEER" holdfast history web
    on "$THIRD" holdfast undrain
}

@test "a witness sees the site's state and its history, and drains a node" {
    sed -z 's/\[\[node\]\]\nname = "n3"/[[etcd.witness]]\nname = "n3"/' "$CHECKOUT/holdfast.toml" | put n3 /root/witness.toml
    place web n1
    on n3 systemctl stop holdfast-vip
    mentions 'web is now on n2' on n3 holdfast --config /root/witness.toml drain n1
    run -0 on n3 holdfast --config /root/witness.toml status
    contains "$output" 'holder   n2' 'n3 (a witness' 'n1 healthy, n2 healthy, n3 healthy; 1 may fail' 'n1 is not eligible: drained'
    lacks "$output" here
    eventually mentions 'n1 gave it up: being drained' on n3 holdfast --config /root/witness.toml history
    on n3 holdfast --config /root/witness.toml undrain n1
    on n3 systemctl start holdfast-vip
}

@test "the history keeps its newest 1,000 entries" {
    for batch in {0..9}; do
        { echo && printf "put /holdfast/v1/history/old-$batch-%s x\n" {1..101} && printf '\n\n'; } | on n1 etcdctl txn >/dev/null
    done
    place web "$PEER"
    eventually last_move_is "$HOLDER" "$PEER" handover 'holdfast promote'
    eventually prints 1000 sh -c 'lab on n1 etcdctl get --prefix --keys-only /holdfast/v1/history/ | grep -c .'
}

@test "drain and undrain take a node's name, whichever machine has drained it" {
    watch_web
    on "$THIRD" holdfast drain
    mentions "web is now on $PEER" on "$THIRD" holdfast drain "$HOLDER"
    web_moved_to "$PEER"
    eventually last_move_is "$HOLDER" "$PEER" handover 'being drained'
    status_holds "$HOLDER" .drained
    run -1 on "$THIRD" holdfast drain "$PEER"
    contains "$output" 'no other node can take web'
    run -2 on "$THIRD" holdfast drain n9

    on "$PEER" holdfast undrain "$THIRD"
    place web "$THIRD"
    watch_web
    on "$THIRD" systemctl restart holdfast-vip
    web_never_left
    on "$THIRD" holdfast drain
    carries "$PEER" "${WEB[@]}"
    lab each holdfast undrain
    status_holds n1 'all(.nodes[]; .ready_for == ["web"])'
}

@test "hitless upgrade: a check with a slip in it is found by plan, and takes no VIP down if it is rolled out" {
    disposable
    check='[[vip.check]]
name = "app"
interval = "0.2s"
command = ["/bin/sh", "-c", "touch /etc/probe 2>&1; cat /run/healthy"]'
    cat "$CHECKOUT/holdfast.toml" - <<<"$check" | put "$PEER" /root/new.toml
    run -1 on "$PEER" holdfast plan --config /root/new.toml
    contains "$output" 'restart  holdfast-vip.service' 'add      web: check app' 'FAILS    web: check app: exit status: 1' \
        'Read-only file system' '/run/healthy: No such file'

    watch_web
    reload_with "$HOLDER" <<<"$check"
    eventually has_problem "$HOLDER" check-never-passed 'check app'
    mentions "runs on $HOLDER, and config" on "$PEER" holdfast status
    for node in "$PEER" "$THIRD"; do reload_with "$node" <<<"$check"; done
    eventually has_problem "$PEER" check-never-passed "$HOLDER keeps the VIP"
    run -1 on "$PEER" holdfast upgrade-check
    mentions 'check-never-passed: web' on "$HOLDER" holdfast doctor
    mentions '/run/healthy: No such file' messages "$HOLDER" holdfast-vip --grep 'check app fails'
    prints 'nothing would change' on "$PEER" holdfast plan
    web_never_left

    on "$PEER" touch /run/healthy
    eventually carries "$PEER" "${WEB[@]}"
    on "$PEER" rm /run/healthy
    eventually carries '' "${WEB[@]}"
}

@test "21 VIPs spread over the nodes, and status has a line for each" {
    disposable
    for number in {61..80}; do
        printf '[[vip]]\nname = "v%s"\naddresses = ["192.0.2.%s"]\ninterface = "eth0"\nfailback_after = 1\n' "$number" "$number"
    done | cat "$CHECKOUT/holdfast.toml" - | with_setting spread true >"$BATS_TEST_TMPDIR/config"
    place web n1
    claims_as_released /holdfast 192.0.2.{61..80} | on n1 etcdctl txn >/dev/null
    for node in n1 n2 n3; do put "$node" $CONFIG <"$BATS_TEST_TMPDIR/config"; done
    lab each systemctl reload holdfast-vip
    eventually status_holds n1 '[.vips[].holder] | group_by(.) | map([.[0], length]) == [["n1", 7], ["n2", 7], ["n3", 7]]'
    run -0 on n2 holdfast status
    equal "$(grep -cE '^(web|v[0-9]+) +192\.0\.2\.[0-9]+( \+1)? +n[1-3] ' <<<"$output")" 21
    ((${#lines[@]} < 35))
}

@test "history calls a reboot a reboot, and marks the moves that it does not have" {
    boot=$(boot_id "$HOLDER")
    eventually is_ready "$PEER" web
    eventually is_ready "$THIRD" web
    on "$HOLDER" systemd-run --quiet --no-block holdfast reboot
    WAIT_LIMIT=120 eventually has_rebooted "$HOLDER" "$boot"
    settle
    eventually last_move_is "$HOLDER" "$(holder)" handover 'about to reboot'
    history_holds "$THIRD" '.[-1].after_missing == false'

    on "$THIRD" etcdctl del --prefix /holdfast/v1/history/
    place web "$HOLDER"
    eventually history_holds "$THIRD" 'map(.after_missing) == [true]'
    mentions 'what came before is not on record' on "$THIRD" holdfast history
}

@test "without etcd, status leads with that and gives its cause once, however many VIPs there are" {
    disposable
    for number in {1..5}; do
        printf '[[vip]]\nname = "v%s"\naddresses = ["198.51.100.%s"]\ninterface = "eth0"\n' "$number" "$number"
    done >"$BATS_TEST_TMPDIR/vips"
    claims_as_released /holdfast 198.51.100.{1..5} | on n1 etcdctl txn >/dev/null
    for node in "$HOLDER" "$PEER" "$THIRD"; do reload_with "$node" <"$BATS_TEST_TMPDIR/vips"; done
    for vip in v{1..5}; do eventually place "$vip" "$HOLDER"; done
    eventually status_holds "$HOLDER" "all(.vips[]; .carried_here and $ARMED)"

    signal_etcd STOP

    eventually status_holds "$HOLDER" 'all(.vips[]; .on_promises_alone)'
    run -1 on "$HOLDER" holdfast status
    contains "${lines[0]}" 'DEGRADED: etcd does not answer'
    equal "$(grep -c 'promises alone' <<<"$output")" 1
    contains "$output" 'is in no subnet of eth0'
    run -1 on "$PEER" holdfast status --json
    # shellcheck disable=SC2016 # it is jq's variable
    holds "$output" '.etcd.problem as $cause | $cause != null and all(.vips[]; .reason | contains($cause) | not)'
}
