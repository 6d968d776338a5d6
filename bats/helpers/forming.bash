# shellcheck shell=bash
# Follows docs/forming-etcd.md in the current directory, with the lab in place of ssh.

PAGE=$CHECKOUT/docs/forming-etcd.md
TLS=/etc/holdfast/tls

holdfast() { "$HOLDFAST" "$@"; }

ssh() { on "${1#root@}" sh -c "cd /root && ${*:2}"; }

# scp -r PATH... root@NODE:
scp() {
    local target=${*: -1} path
    for path in "${@:2:$#-2}"; do
        tar -C "$(dirname "$path")" -c "$(basename "$path")" | ssh "${target%:}" tar -x
    done
}

# page_block LANGUAGE NUMBER
page_block() {
    awk -v fence="\`\`\`$1" -v wanted="$2" \
        '/^```$/ { inside = 0 } inside { print } $0 == fence { inside = ++seen == wanted }' "$PAGE" | grep .
}

# follow_page NUMBER: runs that block of commands. The limit only ends a hang.
follow_page() {
    local commands
    commands=$(page_block sh "$1")
    [[ -e holdfast.toml ]] || page_block toml 1 >holdfast.toml
    timeout 180 env HOLDFAST="$HOLDFAST" bash -ec "$(declare -f on holdfast ssh scp); $commands"
}

# form_cluster MACHINES: runs steps 2 to 4 of the page. Any n4 stays bare.
form_cluster() {
    bare_machines "${SUITE:-trixie}" "$1"
    follow_page 1
    follow_page 2
    (($1 < 4)) || make_larger_site # while the first claim takes its time
    follow_page 3
}

# Boots three machines that the page has formed, and copies the folder in which it was followed.
use_formed_cluster() {
    [[ ! -d $LAB ]] || return 0
    restore_cluster formed save_formed_cluster
    rm -rf holdfast.toml dist certs
    cp -a "$DISKS"/site/. .
    settle
}

save_formed_cluster() (
    rm -rf "$1.site"
    mkdir "$1.site"
    cd "$1.site" || return
    form_cluster 3 >/dev/null
    save_disks "$1"
    mv "$1.site" "$1/site"
)

# Builds the page's site at a higher version, with n4 as a fourth member.
make_larger_site() {
    [[ ! -d larger ]] || return 0
    page_block toml 1 | sed 's/^version = .*/version = "1.0.1"/' >larger.toml
    printf '[[node]]\nname = "n4"\naddress = "192.0.2.14"\n' >>larger.toml
    holdfast build --config larger.toml --out larger
}

make_site() { [[ -d dist ]] || follow_page 1; }

# bare_machines SUITE COUNT: they have no etcd-server, and their apt can get one.
bare_machines() {
    lab up "$1" "$2"
    lab each dpkg --purge etcd-server
    lab offer "$(newer_debian etcd-server)"
}

# Prints an etcd-server that is newer still than that one.
repacked_etcd() { repack "$(newer_debian etcd-server)" etcd-server.deb .1 && echo etcd-server.deb; }

deliver_certificates() {
    scp -r "certs/$1" "root@$1:"
    on "$1" sh "/root/$1/install"
}

etcdctl_on() {
    on "$1" etcdctl --endpoints https://127.0.0.1:2379 \
        --cacert $TLS/ca.crt --cert $TLS/client.crt --key $TLS/client.key "${@:2}"
}

# Has `members_etcdctl` reach a formed cluster.
use_tls_members() {
    # shellcheck disable=SC2034 # takeover.bash reads them
    MEMBERS_SCHEME=https MEMBERS_OPTIONS=(--cacert "$TLS/ca.crt" --cert "$TLS/client.crt" --key "$TLS/client.key")
}

DATA=/var/lib/holdfast-etcd

# wipe NODE: its member loses its data and dies, and systemd tries to start it again.
wipe() {
    on "$1" sh -ec "systemctl kill --signal STOP --kill-whom main etcd; rm -r $DATA/member; systemctl kill --signal KILL --kill-whom main etcd"
}

has_three_voters() { status_holds n1 '[.voters[] | select(.healthy).name] == ["n1", "n2", "n3"] and .spare_voters == 1'; }

# ask_n2 PORT [client|member]: asks for its version as n1, and prints the certificate that it shows.
ask_n2() {
    on client ip netns exec n1 python3 - "$@" <<'PYTHON'
import http.client, ssl, sys
tls = ssl.create_default_context(cafile="certs/ca.crt")
for name in sys.argv[2:]:
    tls.load_cert_chain(f"certs/n1/{name}.crt", f"certs/n1/{name}.key")
etcd = http.client.HTTPSConnection("192.0.2.12", int(sys.argv[1]), context=tls, timeout=10)
etcd.request("GET", "/version")
print(ssl.DER_cert_to_PEM_cert(etcd.sock.getpeercert(binary_form=True)))
assert etcd.getresponse().status == 200
PYTHON
}

# restart_together COMMAND...: runs it on every node, and requires one etcd restart at a time.
# The observer cannot follow an etcd under TLS, so the times come from each node's systemd.
restart_together() {
    local since node stopped spans=()
    make_etcd_start_slowly
    since=$(now)
    lab each "$@"
    for node in n1 n2 n3; do
        stopped=$(lab journal "$node" --unit etcd --since "$since" --output json |
            jq -ers '.[] | select(.MESSAGE | startswith("etcd may stop")).__MONOTONIC_TIMESTAMP')
        spans+=("[$stopped, $(property "$node" etcd ExecMainStartTimestampMonotonic)]")
    done
    holds "$(jq -s 'sort | flatten' <<<"${spans[*]}")" 'length == 6 and . == sort' || fail 'broken: quorum kept'
}
