#!/usr/bin/env bats
# What an admin expects of any Debian package: edits kept, no questions, and a way back.

load helpers/bats
load helpers/debian

CONFIG=/etc/holdfast/holdfast.toml
PACKAGED=/usr/share/holdfast/holdfast.toml
PACKAGES=(holdfast acme-overlay-vip acme-overlay-etcd)

setup() {
    disposable
    use_cluster example
    FIRST=$(packages example)
    NEWER=$(newer_packages example)
}

# As a timer would run it: a question would find nobody to answer, and fail.
unattended() { on "$HOLDER" env -u DEBIAN_FRONTEND apt-get -qqy "$@" </dev/null; }

follows_the_package() {
    on "$HOLDER" cmp "$CONFIG" "$PACKAGED" && on "$HOLDER" grep -Fx "version = \"$1\"" "$CONFIG" &&
        prints holdfast.toml on "$HOLDER" ls /etc/holdfast
}

# build_variant SED-SCRIPT MORE-TOML [OPTION...]: builds a changed example into ./dist.
build_variant() {
    cd "$BATS_TEST_TMPDIR" || return
    { sed "$1" "$(config_of example)" && echo "$2"; } >holdfast.toml
    "$HOLDFAST" build "${@:3}"
}

@test "hitless upgrade: an unedited config follows the package up and down" {
    watch_web
    lab offer "$NEWER"/*.deb
    unattended full-upgrade
    follows_the_package 1.0.0.1
    daemon=$(main_pid "$HOLDER" holdfast-vip)
    runtime=$(version_of "$HOLDER" holdfast)

    lab offer "$FIRST"/*.deb
    on "$HOLDER" sh -c 'apt-get -qqy --allow-downgrades install /srv/packages/*.deb'

    follows_the_package 1.0.0
    differ "$runtime" "$(version_of "$HOLDER" holdfast)"
    has_restarted "$HOLDER" holdfast-vip "$daemon"
    web_never_left
}

@test "an edit survives an unattended upgrade that also changes the config, which says so" {
    write_setting "$HOLDER" announce_every 9
    edited=$(on "$HOLDER" cat "$CONFIG")
    lab offer "$FIRST"/*.deb
    run -0 unattended --reinstall install acme-overlay-vip
    lacks "$output" dpkg-dist
    watch_web

    lab offer "$NEWER"/*.deb
    run -0 unattended full-upgrade

    contains "$output" "$CONFIG.dpkg-dist"
    eventually mentions "$CONFIG.dpkg-dist" lab journal "$HOLDER" --identifier holdfast --priority warning
    prints "$edited" on "$HOLDER" cat "$CONFIG"
    on "$HOLDER" cmp "$CONFIG.dpkg-dist" "$PACKAGED"

    on "$HOLDER" cp "$PACKAGED" "$CONFIG"
    lab offer "$FIRST"/*.deb
    unattended --allow-downgrades install acme-overlay-vip=1.0.0
    follows_the_package 1.0.0
    web_never_left
}

@test "a config that was there first, or is a link, is kept by an install and by a removal" {
    lab offer "$FIRST"/*.deb
    on "$PEER" apt-get -qqy purge acme-overlay-vip
    on "$PEER" mkdir /etc/holdfast
    on "$PEER" tee "$CONFIG" <"$(config_of example)"

    on "$PEER" apt-get -qqy install acme-overlay-vip
    on "$PEER" cmp "$CONFIG" - <"$(config_of example)"

    on "$PEER" sh -ec "cp $PACKAGED /srv/site.toml; ln -sf /srv/site.toml $CONFIG"
    on "$PEER" apt-get -qqy remove acme-overlay-vip
    lab offer "$NEWER"/*.deb
    on "$PEER" apt-get -qqy install acme-overlay-vip
    prints /srv/site.toml on "$PEER" readlink "$CONFIG"
    on "$PEER" grep -Fx 'version = "1.0.0"' "$CONFIG"
}

@test "hitless upgrade: dpkg is killed while it unpacks, configures and runs triggers" {
    # Whatever calls this ends the whole run, once.
    printf '%s\n' '#!/bin/sh' 'rm /run/armed 2>/dev/null && kill -KILL 0' 'exit 0' |
        on "$HOLDER" install -m 755 /dev/stdin /usr/sbin/policy-rc.d
    cd "$BATS_TEST_TMPDIR"
    repack "$NEWER"/acme-overlay-vip_*.deb vip.deb .1 \
        sh -c 'printf "#!/bin/sh\nexec /usr/sbin/policy-rc.d\n" >DEBIAN/preinst; chmod 755 DEBIAN/preinst'
    lab offer vip.deb "$NEWER"/*.deb
    watch_web

    for case in 'holdfast_*:iF' 'acme-overlay-vip_*:iF' 'vip:iHR'; do
        daemon=$(main_pid "$HOLDER" holdfast-vip)
        on "$HOLDER" touch /run/armed
        run ! on "$HOLDER" setsid --fork --wait sh -c "dpkg --install /srv/packages/${case%:*}.deb"
        mentions "${case#*:} " on "$HOLDER" dpkg --list acme-overlay-vip
        await_renewals 1

        on "$HOLDER" dpkg --configure -a || true # a half-unpacked package must be unpacked again
        [[ $case != vip:* ]] || unattended full-upgrade

        prints '' on "$HOLDER" dpkg --audit "${PACKAGES[@]}"
        has_restarted "$HOLDER" holdfast-vip "$daemon"
    done
    follows_the_package 1.0.0.1
    web_never_left
}

# release VERSION [OPTION...]: builds and signs it into the folder that the client serves.
release() {
    build_variant "s/1.0.0/$1/" $'[[service]]\nunit = "haproxy.service"\nrestart_on = ["/usr/bin/holdfast"]' \
        --sign ops@example.org "${@:2}"
    gpgconf --kill gpg-agent
    omits W: on "$HOLDER" sh -c 'apt-get -q --error-on=any update 2>&1'
}

@test "hitless upgrade: unattended-upgrades installs three releases from a signed repository over HTTP" {
    lab offer "$(debian_packages trixie unattended-upgrades)"/*.deb
    unattended install unattended-upgrades
    on "$HOLDER" sh -ec 'rm /etc/apt/sources.list.d/lab.list; systemctl enable haproxy'
    sed -n "s/^ *echo '\(Unattended-Upgrade::.*\)' .*/\1/p" "$CHECKOUT/docs/releasing.md" |
        on "$HOLDER" tee /etc/apt/apt.conf.d/51acme
    cd "$BATS_TEST_TMPDIR"
    export GNUPGHOME=$PWD/keys
    mkdir -m 700 keys
    mkdir dist
    gpg --batch --passphrase '' --quick-generate-key ops@example.org ed25519 3>&-
    serve dist 8080
    release 1.1 --url http://192.0.2.100:8080
    eventually on client curl --silent --fail --noproxy '*' --output acme.sources http://192.0.2.100:8080/acme.sources
    on "$HOLDER" tee /etc/apt/sources.list.d/acme.sources <acme.sources
    on "$HOLDER" apt-get -q --error-on=any update
    unattended install acme-overlay-services
    PING_EVERY=5 watch_web

    on "$HOLDER" unattended-upgrade --verbose
    follows_the_package 1.1

    release 1.2
    on "$HOLDER" unattended-upgrade --verbose
    follows_the_package 1.2

    # The third release has only a newer runtime, so the overlays must build to the same bytes.
    daemon=$(main_pid "$HOLDER" holdfast-vip)
    haproxy=$(main_pid "$HOLDER" haproxy)
    cp "$NEWER"/holdfast_*.deb dist/newer.deb
    release 1.2
    on "$HOLDER" unattended-upgrade --verbose
    prints "$(dpkg-deb --field dist/newer.deb Version)" version_of "$HOLDER" holdfast
    has_restarted "$HOLDER" holdfast-vip "$daemon"
    has_restarted "$HOLDER" haproxy "$haproxy"

    web_never_left
    grep '/by-hash/SHA256/.* 200 ' "$LAB/served.log"
    unattended purge acme-overlay-services
    prints active property "$HOLDER" haproxy ActiveState
    prints enabled property "$HOLDER" haproxy UnitFileState
}

@test "ordinary programs run in the daemon's sandbox, which systemd still rates 2.5 or lower" {
    lab offer "$(debian_packages trixie curl python3-minimal postgresql-client)"/*.deb
    on "$PEER" apt-get -qqy install curl python3-minimal postgresql-client
    on "$PEER" tee -a "$CONFIG" <<'HOOK'
[[vip.hook]]
on = "acquire"
command = ["/bin/sh", "-ec", """
exec >/run/holdfast/said 2>&1
curl -sS http://127.0.0.1:2379/version
python3 -c 'import os, socket; print(socket.gethostname(), os.nice(1))'
psql --host /run/absent || true
systemctl show --property ActiveState etcd
ulimit -n 64 && mktemp && echo finished
"""]
HOOK
    on "$PEER" systemctl restart holdfast-vip

    place web "$PEER"

    eventually mentions finished on "$PEER" cat /run/holdfast/said
    contains "$(on "$PEER" cat /run/holdfast/said)" etcdserver "$PEER 1" 'connection to server on socket' ActiveState=active
    on "$PEER" systemd-analyze security --threshold 25 holdfast-vip.service
}
