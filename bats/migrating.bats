#!/usr/bin/env bats
# `holdfast import` on Debian's samples, and the cutover and rollback of docs/migrating.md.

load helpers/bats
load helpers/debian
load helpers/fixture

# unpack SUITE PACKAGE: into a folder of that name in the working directory.
unpack() {
    local debs
    debs=$(debian_packages "$1" --reinstall "$2")
    dpkg-deb --extract "$debs/$2"_*.deb "$2"
}

# imports FILE: into a config that is valid once its placeholders are filled in. Sets REPORT.
imports() {
    rm -f holdfast.toml
    REPORT=$("$HOLDFAST" import "$1" 2>&1) || fail "$REPORT" || return
    run ! "$HOLDFAST" build --out dist
    contains "$output" placeholder
    [[ ! -e dist ]]
    awk '/^address = "change-me"/ { $0 = "address = \"203.0.113." NR "\"" } { gsub(/change-me/, "acme") } 1' \
        holdfast.toml >filled.toml
    "$HOLDFAST" validate --config filled.toml
}

build_imported() (
    mkdir "$1"
    cd "$1" || return
    "$HOLDFAST" import "$FIXTURES/cutover/etc/keepalived/keepalived.conf" \
        --name acme --maintainer 'Acme Ops <ops@example.org>' \
        --node n1=192.0.2.11 --node n2=192.0.2.12 --node n3=192.0.2.13
    "$HOLDFAST" build --out .
)

install_drained() {
    on "$1" systemctl mask --now keepalived
    on "$1" sh -ec 'mkdir -p /var/lib/holdfast; touch /var/lib/holdfast/drained'
    on "$1" apt-get -qqy install acme-overlay-vip acme-overlay-etcd
}

# Returns when it takes part in VRRP.
start_keepalived() {
    local since
    since=$(now)
    on "$1" systemctl unmask keepalived
    on "$1" systemctl enable --now keepalived
    eventually mentions 'Entering BACKUP' messages "$1" keepalived --since "$since"
}

@test "every sample of Debian's keepalived imports, or has no address, and none leaks its password" {
    cd "$BATS_TEST_TMPDIR"
    unpack trixie keepalived
    valid=0
    for sample in keepalived/usr/share/doc/keepalived/samples/keepalived.conf.* keepalived/etc/keepalived/*.sample; do
        if grep -q '^[[:space:]]*virtual_ipaddress' "$sample"; then
            imports "$sample"
            valid=$((valid + 1))
            while IFS=': ' read -r line _ password; do
                contains "$REPORT" "$sample:$line: not carried over: auth_pass"
                lacks "${REPORT//$sample/}$(<holdfast.toml)" "$password"
            done < <(grep -n '^[[:space:]]*auth_pass' "$sample")
        else
            run -1 "$HOLDFAST" import --stdout "$sample"
            contains "$output" 'not carried over' 'no virtual address'
        fi
    done
    ((valid >= 10))
}

@test "the samples of Debian's vip-manager packages import once they are filled in" {
    cd "$BATS_TEST_TMPDIR"
    unpack trixie vip-manager
    unpack trixie vip-manager2
    run -1 "$HOLDFAST" import vip-manager/etc/default/vip-manager
    sed 's/^#VIP_/VIP_/' vip-manager/etc/default/vip-manager >settings
    imports settings
    contains "$(<holdfast.toml)" 'etcd_key = "/service/batman/leader"' 'ca_file'

    for template in vip-manager{,2}/etc/patroni/vip.in; do
        sed 's|@VIP_IP@|192.0.2.60|; s|@VIP_MASK@|32|; s|@VIP_IFACE@|eth0|; s|@VIP_KEY@|/pg/leader|
            s|@VIP_HOST@|n1|; s|@VIP_TYPE@|etcd|; s|@VIP_ENDPOINT@|http://192.0.2.11:2379|' "$template" >settings
        imports settings
        lacks "$REPORT" 'not carried over:'
        contains "$(<holdfast.toml)" 'etcd_key = "/pg/leader"' 'http://192.0.2.11:2379'
    done
}

# Starts a site on which n1 is keepalived's master, and offers it the imported packages.
start_site() {
    local debs node
    disposable
    debs=$(cached imported build_imported)
    lab up trixie 3
    lab etcd 3
    put_everywhere services
    put_everywhere cutover
    lab each systemctl --quiet enable --now haproxy
    lab offer "$debs"/*.deb
    start_keepalived n1
    eventually carries n1 "${WEB[@]}"
    for node in n2 n3; do start_keepalived "$node"; done
    lab watch "${WEB[@]}"
}

is_left_to_keepalived() { status_holds n3 ".summary.text | contains(\"has put $WEB4 on $1\")"; }

@test "single holder: installed beside keepalived, holdfast leaves it the addresses until it has stopped" {
    start_site
    quietly lab each apt-get -qqy install acme-overlay-vip acme-overlay-etcd
    sleep 32 # a first claim's wait, and then the time for which a stranger delays it
    carries n1 "${WEB[@]}"
    is_left_to_keepalived n1

    # With two backups of one priority, keepalived itself makes both of them master for a moment.
    for node in n3 n1; do on "$node" systemctl mask --now keepalived; done
    eventually carries n2 "${WEB[@]}"
    eventually is_left_to_keepalived n2
    on n2 systemctl mask --now keepalived
    settle
    finish_watching
    single_holder
    web_carried_by n1 n2 "$(holder)"
}

@test "single holder: a cutover from keepalived, and a rollback" {
    start_site
    for node in n2 n3; do install_drained "$node"; done
    eventually status_holds n2 'any(.nodes[]; .name == "n2" and .present)'
    sleep 20 # the manual's step
    carries n1 "${WEB[@]}"
    on n1 systemctl mask --now keepalived
    carries '' "${WEB[@]}"
    on n2 holdfast undrain
    WAIT_LIMIT=10 eventually carries n2 "${WEB[@]}" # so not after a first claim's 17 s
    on n3 holdfast undrain
    on n1 apt-get -qqy install acme-overlay-vip acme-overlay-etcd
    settle

    for node in n1 n3; do on "$node" apt-get -qqy remove acme-overlay-vip; done
    on n2 holdfast drain --force
    carries '' "${WEB[@]}"
    start_keepalived n1
    eventually carries n1 "${WEB[@]}"
    on n2 apt-get -qqy remove acme-overlay-vip
    for node in n2 n3; do start_keepalived "$node"; done

    finish_watching
    single_holder
    web_carried_by n1 n2 n1
    echo "# longest gap: $(jq .longest_gap_ms <<<"$SEEN") ms" >&3
}
