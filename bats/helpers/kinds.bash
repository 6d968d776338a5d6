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
