# shellcheck shell=bash
# In the site of fixtures/secured.toml, n1 and n2 carry the VIPs, and n3, n4 and n5 run etcd.

MEMBERS=(n3 n4 n5)
CLIENT_FILES=/etc/etcd-client
PKI=$BATS_FILE_TMPDIR/pki
# shellcheck disable=SC2016 # nothing may expand it
PASSWORD='"s3cret"#$x'

start_secured_site() {
    local debs node
    debs=$(packages secured)
    make_certificates
    lab up "${SUITE:-trixie}" 5
    [[ -z ${ETCD_FROM:-} ]] || take_etcd_from "$ETCD_FROM"
    quietly install_everywhere "$debs"/holdfast_*.deb # brings the group that may read the secrets
    for node in $(lab nodes); do
        give "$node" ca.crt <"$PKI/ca.crt"
        give "$node" client.crt <"$PKI/old.crt"
        give "$node" client.key <"$PKI/old.key"
        give "$node" password <<<"$PASSWORD"
    done
    for node in "${MEMBERS[@]}"; do start_member "$node"; done
    eventually admin endpoint health --cluster
    enable_logins >/dev/null
    released_claims secured /sites/acme | quietly admin txn
    quietly admin put /service/pg/leader n2

    lab offer "$debs"/*.deb
    # shellcheck disable=SC2016 # the node's shell expands it
    quietly lab each sh -ec 'case $(hostname) in n[12]) role=vip ;; *) role=etcd ;; esac
        apt-get -qqy install "acme-overlay-$role"'
}

# take_etcd_from SUITE|PATH: only the program, so that the node's other packages stay as they are.
take_etcd_from() {
    local program=$1 debs node
    if [[ $1 != /* ]]; then
        debs=$(debian_packages "$1" etcd-server)
        dpkg-deb --extract "$debs"/etcd-server_*.deb "$BATS_FILE_TMPDIR/etcd"
        program=$BATS_FILE_TMPDIR/etcd/usr/bin/etcd
    fi
    for node in "${MEMBERS[@]}"; do put "$node" /usr/bin/etcd 755 <"$program"; done
    on n3 etcd --version | sed -n '1s/^/# /p' >&3
}

# give NODE NAME: standard input becomes one of holdfast's secrets.
give() {
    on "$1" sh -ec "mkdir -p $CLIENT_FILES; cd $CLIENT_FILES
        install -m 640 -g holdfast /dev/stdin .new; mv .new $2"
}

# The clients' certificates have no common name, which etcd would take in place of a login.
make_certificates() {
    mkdir -p "$PKI"
    certify ca /CN=ca
    certify old-ca /CN=old-ca
    certify server /O=etcd ca "subjectAltName=IP:192.0.2.13,IP:192.0.2.14,IP:192.0.2.15"
    certify root /CN=root ca
    certify old /O=holdfast old-ca
    certify new /O=holdfast ca
}

# certify NAME SUBJECT [ISSUER [EXTENSION]]
certify() {
    local options=()
    [[ -z ${3:-} ]] || options=(-CA "$PKI/$3.crt" -CAkey "$PKI/$3.key" -addext 'basicConstraints=CA:FALSE')
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 1 -subj "$2" \
        -keyout "$PKI/$1.key" -out "$PKI/$1.crt" "${options[@]}" ${4:+-addext "$4"} 2>/dev/null
}

start_member() {
    local host=192.0.2.1${1#n}
    tar -C "$PKI" -c . | on "$1" sh -ec 'mkdir /etc/pki-etcd; cd /etc/pki-etcd; tar -x
        cat ca.crt old-ca.crt >clients.crt; chown -R etcd .
        sed /^Alias/d /lib/systemd/system/etcd.service >/etc/systemd/system/etcd-secure.service'
    put "$1" /etc/default/etcd-secure <<SETTINGS
ETCD_INITIAL_CLUSTER=n3=http://192.0.2.13:12380,n4=http://192.0.2.14:12380,n5=http://192.0.2.15:12380
ETCD_INITIAL_ADVERTISE_PEER_URLS=http://$host:12380
ETCD_LISTEN_PEER_URLS=http://$host:12380
ETCD_ADVERTISE_CLIENT_URLS=https://$host:12379
ETCD_LISTEN_CLIENT_URLS=https://$host:12379
ETCD_CERT_FILE=/etc/pki-etcd/server.crt
ETCD_KEY_FILE=/etc/pki-etcd/server.key
ETCD_TRUSTED_CA_FILE=/etc/pki-etcd/clients.crt
ETCD_CLIENT_CERT_AUTH=true
SETTINGS
    on "$1" systemctl start --no-block etcd-secure
}

# admin ARGUMENT...: etcdctl as etcd's root.
admin() {
    on n3 env -C /etc/pki-etcd etcdctl --endpoints https://192.0.2.13:12379 \
        --cacert ca.crt --cert root.crt --key root.key "$@"
}

# The role is the one that docs/getting-started.md gives.
enable_logins() {
    admin user add root --no-password
    admin user grant-role root root
    admin role add holdfast
    admin role grant-permission holdfast --prefix readwrite /sites/acme/v1/
    admin role grant-permission holdfast read /service/pg/leader
    admin user add holdfast --new-user-password "$PASSWORD"
    admin user grant-role holdfast holdfast
    admin auth enable
}

# restart_members NODE...: one after another, through the gate.
restart_members() {
    local node pid
    for node in "$@"; do
        pid=$(main_pid "$node" etcd-secure)
        on "$node" systemctl restart etcd-secure
        has_restarted "$node" etcd-secure "$pid"
    done
}

# with_config NODE SED-SCRIPT ARGUMENT...: runs holdfast with an edited copy of the config.
with_config() {
    sed "$2" "$(config_of secured)" | put "$1" /run/edited.toml
    on "$1" holdfast --config /run/edited.toml "${@:3}"
}
