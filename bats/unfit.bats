#!/usr/bin/env bats
# A holder never lets go for a node that cannot carry.

load helpers/bats

PROXY=192.0.2.51
DB=2001:db8::52

setup() {
    use_cluster site
    eventually carries n4 "$DB"
    for node in n1 n2 n3; do eventually is_ready "$node" web; done
}

fill_run() { on "$1" sh -c 'mount -o remount,size=24M /run; cat /dev/zero >/run/filler 2>/dev/null; test -s /run/filler'; }

empty_run() { on "$1" sh -ec 'rm /run/filler; mount -o remount,size=1G /run'; }

# disable_ipv6 0|1 NODE...
disable_ipv6() {
    local node
    for node in "${@:2}"; do
        on "$node" sysctl -q "net.ipv6.conf.eth0.disable_ipv6=$1"
        (($1 == 1)) || on "$node" ip address replace "2001:db8::1${node#n}/64" dev eth0 nodad
    done
}

@test "failback waits for a preferred node whose /run is full" {
    on n4 holdfast drain
    fill_run n4
    epoch=$(vip_field n3 db epoch)
    watch_web "$DB"
    on n4 holdfast undrain
    await_renewals 15 # well past failback_after, as these count the events of db too
    finish_watching
    stayed_on n3 "$DB"
    prints "$epoch" vip_field n3 db epoch
    has_problem n4 state-not-saved /run/holdfast
    run -1 on n4 holdfast doctor
    contains "$output" state-not-saved
    eventually mentions state-not-saved messages n4 holdfast-vip --priority warning

    empty_run n4
    eventually carries n4 "$DB"
}

@test "promote and drain refuse a standby whose /run is full" {
    on "$THIRD" holdfast drain
    watch_web
    fill_run "$PEER"
    run -1 on "$HOLDER" holdfast drain
    contains "$output" web
    run -1 on "$HOLDER" holdfast promote web --to "$PEER"
    contains "$output" "$PEER" /run/holdfast
    status_holds "$HOLDER" '.drained | not'
    web_never_left
    empty_run "$PEER"
    on "$THIRD" holdfast undrain
}

@test "a holder whose /run is full hands over as usual, and keeps its other VIP" {
    place proxy "$HOLDER"
    daemon=$(main_pid "$HOLDER" holdfast-vip)
    watch_web "$PROXY"
    fill_run "$HOLDER"
    on "$HOLDER" rm /run/holdfast/state.json # or its room would do for the next one
    on "$HOLDER" sh -c 'cat /dev/zero >>/run/filler 2>/dev/null || true'
    on "$PEER" holdfast promote web
    await_renewals 3
    web_moved_to "$PEER"
    stayed_on "$HOLDER" "$PROXY"
    prints "$daemon" main_pid "$HOLDER" holdfast-vip

    empty_run "$HOLDER"
    eventually on "$HOLDER" grep "$PROXY" /run/holdfast/state.json
}

@test "of drains on every node at once, the last is refused" {
    for _ in 1 2 3; do
        declare -A jobs=()
        refused=()
        for node in n1 n2 n3; do
            in_background on "$node" holdfast drain
            jobs[$node]=$JOB
        done
        for node in n1 n2 n3; do wait "${jobs[$node]}" || refused+=("$node"); done
        equal "${#refused[@]}" 1
        eventually carries "${refused[0]}" "${WEB[@]}" "$PROXY"
        lab each holdfast undrain
        place proxy "$(peer_of "${refused[0]}")"
    done
}

@test "a move that the target's kernel refuses is reported as failed, and goes straight back" {
    place web n2
    # The daemon is shown another interface's settings, so it cannot foresee the refusal.
    daemon=$(main_pid n3 holdfast-vip)
    on n3 nsenter --target "$daemon" --mount mount --bind /proc/sys/net/ipv6/conf/{lo,eth0}
    disable_ipv6 1 n3
    watch_web
    run -1 on n3 holdfast promote web
    contains "$output" "cannot add $WEB6"
    eventually carries n2 "${WEB[@]}"
    run -1 on n3 holdfast promote web
    finish_watching
    single_holder
    carried_by "$WEB6" n2 n2

    disable_ipv6 0 n3
    on n3 systemctl restart holdfast-vip
}

@test "with IPv6 disabled a VIP goes where it is whole, and else keeps its IPv4 address" {
    disposable
    disable_ipv6 1 "$HOLDER" "$PEER"
    eventually carries "$THIRD" "${WEB[@]}"
    run -1 on "$THIRD" holdfast drain

    lab watch "$WEB4"
    disable_ipv6 1 "$THIRD"
    eventually has_problem "$PEER" address-missing "$WEB6"
    has_problem "$THIRD" address-missing 'IPv6 is disabled'
    eventually mentions "address-missing: web: $THIRD holds it without $WEB6" messages "$THIRD" holdfast-vip
    finish_watching
    stayed_on "$THIRD" "$WEB4"

    disable_ipv6 0 "$PEER"
    eventually carries "$PEER" "${WEB[@]}"
}

# The first move leaves the daemon waiting for its helper to remove the addresses, and it reports nothing
# until then. It sends a space every 0.2 s meanwhile, and a command takes 1 s without one for a frozen daemon.
@test "promote does not kill a daemon that waits for a slow helper" {
    arm
    daemon=$(main_pid "$HOLDER" holdfast-vip)
    watch_web
    # shellcheck disable=SC2016 # Perl expands it
    on "$HOLDER" nice -n -20 perl -MIO::Socket -MPOSIX -e '
        my ($helper, @promote) = @ARGV;
        kill STOP => $helper;
        END { kill CONT => $helper }
        system(@promote) == 0 or die "the first move failed";
        my $command = fork || exec @promote;
        my $daemon = IO::Socket::UNIX->new("/run/holdfast/control");
        print $daemon qq({"version":1,"request":"report"}\n);
        getc($daemon) eq " " or die "the daemon was not waiting" for 1 .. 6;
        waitpid($command, WNOHANG) == 0 or die "promote was not waiting";
        kill CONT => $helper;
        waitpid $command, 0;
        exit($? != 0)' "$(helper_pid "$HOLDER")" holdfast promote web --to "$HEIR"
    prints "$daemon" main_pid "$HOLDER" holdfast-vip
    eventually carries "$HEIR" "${WEB[@]}"
    web_moved_to "$HEIR"
}
