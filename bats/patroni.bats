#!/usr/bin/env bats
# Debian 13's Patroni and PostgreSQL on n1 and n2, in the same etcd, and a client on n3.

load helpers/bats
load helpers/debian
load helpers/fixture

LEADER=192.0.2.51
PRIMARY=192.0.2.52

setup() {
    use_fixture patroni start_patroni
    OLD=$(lab carriers "$LEADER")
    NEW=n$((3 - ${OLD#n}))
    eventually prints streaming sql "$OLD" 'select state from pg_stat_replication'
    eventually mentions streaming patronictl list
    watch_addresses "$LEADER" "$PRIMARY" --ping 0
}

start_patroni() {
    local debs node
    debs=$(debian_packages trixie patroni python3-etcd postgresql-17 curl)
    lab offer "$debs"/*.deb
    for node in n1 n2; do
        put "$node" /etc/postgresql-common/createcluster.d/lab.conf <<<'create_main_cluster = false'
    done
    # shellcheck disable=SC2016 # the node's shell expands it
    lab each sh -ec 'case $(hostname) in n3) set postgresql-client-17 ;; *) set patroni python3-etcd postgresql-17 curl ;; esac
        apt-get -qqy install "$@" >/dev/null'
    for node in n1 n2; do
        sed "s/NUMBER/${node#n}/" "$FIXTURES/patroni.yml" | put "$node" /etc/patroni/config.yml
        on "$node" systemctl start patroni
    done
}

patronictl() { on n1 patronictl --config-file /etc/patroni/config.yml "$@"; }

PSQL=(env PGCONNECT_TIMEOUT=2 /usr/lib/postgresql/17/bin/psql --username postgres --no-align --tuples-only --quiet)

# sql NODE|ADDRESS STATEMENT
sql() { on n3 "${PSQL[@]}" --host "${1/n/192.0.2.1}" --command "$2"; }

WHO="select current_setting('lab.node'), case when pg_is_in_recovery() then 'replica' else 'primary' end"

# keep_asking ADDRESS: a new connection every 20 ms, until the unit is stopped.
keep_asking() {
    # shellcheck disable=SC2016 # the node's shell expands it
    on n3 systemd-run --quiet --unit "ask-$1" --expand-environment=no -p "StandardOutput=truncate:/run/$1" \
        -p StandardError=null sh -c 'while sleep 0.02; do "$@"; done' sh "${PSQL[@]}" --host "$1" --command "$WHO"
    eventually prints "$OLD|primary" answers "$1"
}

answers() { on n3 uniq "/run/$1" | xargs; }

@test "the VIPs follow a switchover, and a client that uses them never reaches the demoted server" {
    run -1 on "$NEW" holdfast promote leader
    contains "$output" /service/pg/leader
    sql "$PRIMARY" 'create table written (n int); insert into written values (1)'
    for address in "$LEADER" "$PRIMARY"; do keep_asking "$address"; done
    in_background sql "$PRIMARY" 'select pg_sleep(600)'
    eventually prints 1 sql "$OLD" "select count(*) from pg_stat_activity where wait_event = 'PgSleep'"

    patronictl switchover --force --candidate "pg${NEW#n}"
    eventually prints "$OLD|replica" sql "$OLD" "$WHO"
    eventually mentions 'terminating connection' job_output
    for address in "$LEADER" "$PRIMARY"; do eventually mentions "$NEW|primary" answers "$address"; done
    on n3 systemctl stop 'ask-*'

    prints "$OLD|primary $NEW|primary" answers "$PRIMARY"
    equal "$(answers "$LEADER" | sed "s/ $NEW|replica / /")" "$OLD|primary $NEW|primary"
    prints 2 sql "$PRIMARY" 'insert into written values (2); select count(*) from written'
    finish_watching
    single_holder
    for address in "$LEADER" "$PRIMARY"; do carried_by "$address" "$OLD" "$NEW"; done
}

@test "the manual's second check keeps the VIP from a leader that is still read-only, as /primary would not" {
    mentions "$(grep '^command' "$FIXTURES/patroni.toml")" cat "$CHECKOUT/docs/checks.md"
    on "$NEW" touch /run/stall-promotion
    in_background patronictl switchover --force --candidate "pg${NEW#n}"
    eventually carries "$NEW" "$LEADER"
    eventually on "$NEW" curl --silent --fail http://127.0.0.1:8008/primary
    eventually has_address_events $(($(address_events) + 4))
    prints "$NEW|replica" sql "$NEW" "$WHO"
    carries '' "$PRIMARY"

    on "$NEW" rm /run/stall-promotion
    eventually prints "$NEW|primary" sql "$PRIMARY" "$WHO"
}

@test "the VIPs never go to a replica, even when the primary's node cannot carry them" {
    on "$OLD" systemctl stop holdfast-vip
    eventually mentions /service/pg/leader reason_of leader "$NEW"
    eventually status_holds "$NEW" 'all(.vips[]; .state == "released")'
    on "$NEW" systemctl restart holdfast-vip
    eventually is_not_ready "$NEW" leader
    on "$OLD" systemctl start holdfast-vip
    settle
    finish_watching
    for address in "$LEADER" "$PRIMARY"; do carried_by "$address" "$OLD" "$OLD"; done
}

@test "the VIPs follow a failover, and nobody carries them when Patroni has no leader" {
    disposable
    on "$OLD" systemctl stop patroni
    eventually prints "$NEW|primary" sql "$PRIMARY" "$WHO"
    carries "$NEW" "$LEADER"
    on "$NEW" systemctl stop patroni
    eventually carries '' "$LEADER" "$PRIMARY"
    finish_watching
    single_holder
}
