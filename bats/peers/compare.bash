# shellcheck shell=bash
# These helpers take a site of sites/ through one story twice: under Debian's keepalived, and under
# the holdfast that `import` makes of the same files. n3 is only a member of etcd.

PAIR=(n1 n2)

# compare SITE STORY: STORY is a function, which may read PROGRAM.
compare() {
    SITE=$BATS_TEST_DIRNAME/sites/$1
    cd "$BATS_TEST_TMPDIR" || return
    "$HOLDFAST" import "$SITE"/n{1,2}.conf --name acme --maintainer 'Acme Ops <ops@example.org>' \
        --node n1=192.0.2.11 --node n2=192.0.2.12 --node n3=192.0.2.13 >imported 2>report
    quietly "$HOLDFAST" build --out .
    for PROGRAM in keepalived holdfast; do
        STEP=0
        lab up trixie 3
        prepare_nodes
        "$2"
        lab down
    done
}

prepare_nodes() {
    local node
    for node in "${PAIR[@]}"; do
        # shellcheck disable=SC2016 # the node's shell expands it
        put "$node" /usr/local/sbin/record 755 <<<$'#!/bin/sh\necho "$(id -un) $*" >>/run/calls'
        put "$node" /usr/local/sbin/healthy 755 <<<$'#!/bin/sh\ntest ! -e /run/sick'
        put "$node" /run/calls 666 </dev/null
        put "$node" /etc/keepalived/keepalived.conf <"$SITE/$node.conf"
    done
    if [[ $PROGRAM == holdfast ]]; then
        lab etcd 3
        lab offer ./*.deb
    fi
}

# start NODE
start() {
    if [[ $PROGRAM == keepalived ]]; then
        on "$1" systemctl start keepalived
    else
        quietly on "$1" apt-get -qqy install acme-overlay-vip
    fi
}

# stop NODE
stop() { on "$1" systemctl stop "${PROGRAM/holdfast/holdfast-vip}"; }

# calls NODE CALL...: waits until the node's scripts have been called just so since the last time.
calls() {
    eventually prints "$(printf '%s\n' "${@:2}")" on "$1" cat /run/calls
    on "$1" truncate --size 0 /run/calls
}

# kernel_of NODE: its addresses, routes and rules, without what says who added them.
kernel_of() {
    on "$1" ip -json address show scope global |
        jq -c '.[] | .ifname as $name | .addr_info[] | select(.local) | [$name, .local, .prefixlen, .label]' | sort
    on "$1" ip -4 -json route show table all |
        jq -c '.[] | select(.table != "local") | [.type, .dst, .gateway, .dev, .prefsrc, .metric, .table]' | sort
    on "$1" ip -json rule | jq -c '.[] | [.priority, .src, .srclen, .table]'
}

# same_kernels NODE...: remembers them under keepalived, and requires them under holdfast.
same_kernels() {
    local node
    STEP=$((STEP + 1))
    for node in "$@"; do
        if [[ $PROGRAM == keepalived ]]; then
            output_of kernel_of "$node" >"kernel-$STEP-$node"
        else
            eventually kernel_is "$node" "kernel-$STEP-$node"
        fi
    done
}

kernel_is() { diff "$2" <(kernel_of "$1"); }
