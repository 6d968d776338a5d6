#!/usr/bin/env bats
# Who can speak to a site: the port for datagrams, and the commands of docs/shutting-out.md.

load helpers/bats
load helpers/forming

export ASK_EVERY=10

setup() {
    cd "$BATS_FILE_TMPDIR" || return
    use_formed_cluster
    settle
}

listeners() { on "$1" ss --no-header --udp --listening --numeric "sport = $BEAT_PORT" | awk '{ print $4 }'; }

shutting_out() { PAGE=$CHECKOUT/docs/shutting-out.md follow_page "$1"; }

beats_key() { etcdctl_on n1 get --print-value-only /holdfast/v1/vip/secret/beats; }

# Reads etcd from the client, with the files that n3 had at first.
read_with_old_files() {
    on client curl --silent --show-error --fail --noproxy '*' --insecure \
        --cert "$PWD/taken/$2.crt" --key "$PWD/taken/$2.key" "https://$1/version"
}

@test "the port for datagrams is open on the node's own address, or behind a NAT on the one that faces its peers" {
    place web n1
    for node in n1 n2 n3; do prints "192.0.2.1${node#n}:$BEAT_PORT" listeners "$node"; done

    on n3 sysctl --quiet net.ipv4.ip_nonlocal_bind=1
    on n3 sed -i.kept 's/192.0.2.13/198.51.100.13/' /etc/holdfast/holdfast.toml
    on n3 systemctl restart holdfast-vip
    eventually prints "192.0.2.13:$BEAT_PORT" listeners n3
    on n3 ip address add 198.51.100.13/32 dev lo
    eventually prints "198.51.100.13:$BEAT_PORT" listeners n3
    eventually web_holds n1 '.outlasts_etcd | not'
    on n3 ip address del 198.51.100.13/32 dev lo
    on n3 systemctl restart holdfast-vip
    eventually is_armed
    on n3 mv /etc/holdfast/holdfast.toml{.kept,}
    on n3 systemctl restart holdfast-vip
}

@test "hitless upgrade: a new CA and a new key shut out the old ones" {
    cp -r certs/n3 taken
    read_with_old_files 192.0.2.11:2379 client
    read_with_old_files 192.0.2.11:2379 member
    eventually is_armed
    key=$(beats_key)
    watch_web

    shutting_out 1
    for node in 1 2 3; do
        for files in client member; do run ! read_with_old_files "192.0.2.1$node:2379" "$files"; done
    done
    run -1 on n3 sh -c 'cd /root; tar -x; sh taken/install' < <(tar -c taken)
    contains "$output" 'is another CA'

    eventually is_armed
    shutting_out 2
    differ "$key" "$(beats_key)"
    for node in n1 n2 n3; do
        eventually prints "$(beats_key | jq -c .key)" stored_key "$node"
    done
    await_renewals 14 # the old key's time is over
    eventually is_armed
    web_never_left
    no_ping_lost
}

stored_key() { on "$1" cat /run/holdfast/state.json | jq -c .identity.secret.key; }
