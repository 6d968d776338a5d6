# shellcheck shell=bash
# These helpers build fixtures/kinds with the add-on, and tell what dpkg does to its units on n1.

# build_kinds VERSION [SHELL]: leaves the packages in the current directory, and installs nothing.
# The shell code changes a copy of the source first. ADD_ON names other Perl files than the checkout's.
build_kinds() { build_source kinds "$@"; }

# build_source FIXTURE ARGUMENT [SHELL]: the same for any fixture whose "prepare" takes that argument.
build_source() (
    local add_on=${ADD_ON:-$CHECKOUT/debian/dh} source=$PWD/source-$2
    rm -rf "$source"
    cp -r "$FIXTURES/$1" "$source"
    cd "$source" || return
    install -D "$add_on/holdfast.pm" tools/Debian/Debhelper/Sequence/holdfast.pm
    install "$add_on/dh_holdfast" tools/
    ln -s "$HOLDFAST" tools/holdfast
    ./prepare "$2" && sh -ec "${3:-:}" &&
        PATH=$source/tools:$PATH PERL5LIB=$source/tools DEB_RULES_REQUIRES_ROOT=no MAKEFLAGS='' debian/rules binary
)

# offer_kinds: copies the packages in the current directory to the node.
offer_kinds() { tar -c ./*.deb | on n1 tar -C /root -x --no-same-owner; }

# Prints "UNIT INVOCATION" for each of the fixture's running units, but not for single connections.
running() {
    on n1 systemctl show --property Id,ActiveState,InvocationID \
        {plain,served,held,timed,socket,both,timer,path,template,instance,pool}-{restart,reload,leave}'*' \
        'each-*.socket' {bound,idle,python,linked,late,dependent}'.*' |
        awk -v RS= '/ActiveState=(active|reloading)/ {
            for (i = 1; i <= NF; i++) { split($i, pair, "="); of[pair[1]] = pair[2] }
            print of["Id"], of["InvocationID"] }' | sort -u
}

# effects COMMAND...: runs the command on the node, and prints "UNIT EFFECT" for each unit that it touched.
effects() {
    local before
    before=$(running)
    on n1 "$@" >&2 || return
    {
        join -a1 -a2 -e off -o 0,1.2,2.2 <(echo "$before") <(running) | awk '
            NF == 3 && $2 != $3 { print $1, ($2 == "off" ? "started" : $3 == "off" ? "stopped" : "restarted") }'
        on n1 sh -c 'test ! -d /run/kinds || find /run/kinds -name "reloaded-*" -printf "%f reloaded\n" -delete' |
            sed s/^reloaded-//
    } | sort
}

# has_effects EXPECTED COMMAND...
has_effects() {
    local found
    found=$(effects "${@:2}") || fail "failed: ${*:2}" || return
    diff --unified <(grep . <<<"$1" | sort) <(grep . <<<"$found") || fail "other effects than expected: ${*:2}"
}

# each_is EFFECT UNIT...
each_is() { printf "%s $1\n" "${@:2}"; }

# Each row has a unit, in which % stands for the policy. The columns say whether an install starts it,
# and what an upgrade does to it under "restart", "reload" and "leave".
TABLE='
plain-%.service          yes  restarted  reloaded   -
served-%.service         yes  restarted  reloaded   -
served-%.socket          yes  -          -          -
held-%.service           yes  restarted  reloaded   -
held-%.socket            yes  -          -          -
timed-%.service          yes  restarted  reloaded   -
timed-%.timer            no   -          -          -
socket-%.socket          yes  -          -          -
socket-%.service         no   restarted  reloaded   -
both-%.socket            yes  -          -          -
both-%.service           yes  restarted  reloaded   -
each-%.socket            yes  -          -          -
timer-%.timer            yes  restarted  restarted  -
timer-%.service          no   -          -          -
path-%.path              yes  restarted  restarted  -
path-%.service           no   -          -          -
template-%@a.service     no   restarted  reloaded   -
template-%@b\x2dc.service no  restarted  reloaded   -
template-%@own.service   yes  -          -          -
instance-%@a.service     yes  restarted  reloaded   -
pool-%@a.socket          yes  -          -          -
pool-%@a.service         no   restarted  reloaded   -'
ALSO_STARTED=(bound.{socket,service} idle.socket python.service linked.socket late.service dependent.service)
# shellcheck disable=SC2034 # the tests read it
SOCKETS=({served,held,socket,both,each}-{restart,reload,leave} pool-{restart,reload,leave}@a)

# cells: prints "UNIT STARTED EFFECT" for each row and policy.
cells() {
    awk 'BEGIN { split("restart reload leave", policy) }
        NF { for (i = 1; i <= 3; i++) { unit = $1; sub(/%/, policy[i], unit); print unit, $2, $(i + 2) } }' <<<"$TABLE"
}

on_install() { cells | awk '$2 == "yes" { print $1, "started" }' && each_is started "${ALSO_STARTED[@]}"; }

on_upgrade() { cells | awk '$3 != "-" { print $1, $3 }' && each_is restarted bound.{socket,service}; }

# Installs version 1 from the current directory on a new node, and starts every unit of the table.
start_kinds() {
    local units
    lab up "${SUITE:-trixie}" 1
    offer_kinds
    has_effects "$(on_install)" dpkg --install /root/kinds{-lib,}_1_all.deb
    mapfile -t units < <(cells | cut -d' ' -f1)
    on n1 systemctl start "${units[@]}" linked.service
}
