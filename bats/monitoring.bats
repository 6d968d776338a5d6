#!/usr/bin/env bats
# The metrics, the alert rules and `status --watch`.

load helpers/bats
load helpers/debian
load helpers/fixture

setup() { use_checked; }

# Debian 13's, which is linked against nothing but an old enough libc.
promtool() {
    local debs
    if [[ ! -d $BATS_FILE_TMPDIR/promtool ]]; then
        debs=$(debian_packages trixie promtool)
        dpkg-deb --extract "$debs"/promtool_*.deb "$BATS_FILE_TMPDIR/promtool"
    fi
    "$BATS_FILE_TMPDIR/promtool/usr/bin/promtool" "$@"
}

# metric_holds NODE SERIES CONDITION
metric_holds() { holds "$(metric "$1" "$2")" "$3"; }

listeners() { on "$1" ss --no-header --tcp --udp --listening --numeric --processes | awk '/"holdfast/ { print $1, $5 }'; }

WEB_LABEL='{vip="web"}'

@test "promtool accepts the metrics, which have every series that the alert rules use" {
    for node in n1 n3; do scrape "$node" | promtool check metrics; done
    # This site has no TLS, and a unit test covers the series that need it.
    used=$(grep -o 'holdfast_[a-z_]*' "$CHECKOUT/monitoring/alerts.yml" | grep -v certificate | sort -u)
    equal "$(scrape n1 | grep -o '^holdfast_[a-z_]*' | sort -u | grep -Fx "$used")" "$used"
}

@test "promtool accepts the alert rules, which fire for no holder and two holders, and not for a move" {
    promtool check rules "$CHECKOUT/monitoring/alerts.yml"
    promtool test rules "$FIXTURES/alerts-test.yml"
}

@test "the metrics follow the holder, the epoch and the moves" {
    moves=$(metric n2 "vip_moves_total$WEB_LABEL")
    prints 1 metric n1 "vip_holder$WEB_LABEL"
    prints 0 metric n2 "vip_holder$WEB_LABEL"
    place web n2
    for node in n1 n2 n3; do
        eventually prints "$(epoch)" metric "$node" "vip_epoch$WEB_LABEL"
        prints $((moves + 1)) metric "$node" "vip_moves_total$WEB_LABEL"
    done
    prints 0 metric n1 "vip_holder$WEB_LABEL"
    prints 1 metric n2 "vip_holder$WEB_LABEL"
    run -1 metric n1 "vip_renewal_age_seconds$WEB_LABEL"
}

@test "the metrics follow a check, and the node's eligibility" {
    check='check_healthy{vip="by-command",check="flag"}'
    prints 1 metric n1 "$check"
    prints 1 metric n1 'vip_eligible{vip="by-command"}'
    on n1 touch /run/broken
    eventually prints 0 metric n1 "$check"
    prints 0 metric n1 'vip_eligible{vip="by-command"}'
    prints 1 metric n2 "$check"
    on n1 rm /run/broken
}

@test "the metrics give the lock's age, and count gates that gave up across a restart" {
    prints 0 metric n1 lock_age_seconds
    prints 0 metric n1 gate_gave_up_total
    gate n2 stop
    run -16 gate n1 stop --wait 1
    metric_holds n3 lock_age_seconds '. >= 1'
    gate n2 started
    prints 0 metric n3 lock_age_seconds
    on n1 systemctl restart holdfast-vip
    eventually prints 1 metric n1 gate_gave_up_total
    prints 0 metric n2 gate_gave_up_total
}

@test "the renewal's age grows while etcd is silent, and the metrics are still served" {
    disarm
    eventually metric_holds n1 "vip_renewal_age_seconds$WEB_LABEL" '. > 0 and . < 1'
    prints 1 metric n1 etcd_up
    lab each systemctl kill --signal STOP --kill-whom main etcd
    eventually metric_holds n1 "vip_renewal_age_seconds$WEB_LABEL" '. > 1'
    eventually prints 0 metric n1 etcd_up
    lab each systemctl kill --signal CONT --kill-whom main etcd
    eventually prints 1 metric n1 etcd_up
    open_port
}

@test "status --watch prints each change, nothing in between, and outlives a restart of the daemon" {
    on n3 systemd-run --quiet --unit watch-json -p StandardOutput=file:/run/json holdfast status --watch --json
    on n3 systemd-run --quiet --unit watch-text -p StandardOutput=file:/run/text holdfast status --watch
    holders() { on n3 cat /run/json | jq -r '.vips[0] | select(.state == "held").holder' | uniq | xargs; }
    eventually prints n1 holders
    count=$(on n3 wc -l /run/json)
    watch_web
    await_renewals 4
    prints "$count" on n3 wc -l /run/json

    place web n2
    eventually prints 'n1 n2' holders
    on n3 systemctl restart holdfast-vip
    place web n1
    eventually prints 'n1 n2 n1' holders
    eventually on n3 grep -E "^web .* n1 +$(epoch) " /run/text
    on n3 systemctl stop watch-json watch-text
}

@test "without [metrics] the daemon listens only for datagrams" {
    disposable
    mentions :9587 listeners n1
    on n1 sed -i '/^\[metrics\]/d; /^listen/d' /etc/holdfast/holdfast.toml
    on n1 systemctl restart holdfast-vip
    watch_web
    await_renewals 2
    prints "udp 192.0.2.11:$BEAT_PORT" listeners n1
}
