# shellcheck shell=bash
# These helpers build the packages under test, once for a given program, lab and fixtures.

# Prints the directory for everything made from the program under test.
builds() {
    local key directory
    [[ -x $HOLDFAST ]] || fail "no program at $HOLDFAST: run cargo build --release" || return
    # Most tests come here, and reading the whole program would cost each of them a tenth of a second.
    key=$(cd "$CHECKOUT" && {
        stat --dereference --format '%n %s %y' "$HOLDFAST"
        find holdfast.toml lab bats/fixtures docs/forming-etcd.md bats/helpers/{packages,cluster,fixture,forming}.bash \
            -type f -print0 | sort -z | xargs -0 cat
    } | sha256sum)
    directory=$LAB_CACHE/builds/${key:0:12}
    if [[ ! -d $directory ]]; then
        mkdir -p "$directory"
        find "$LAB_CACHE/builds" -mindepth 1 -maxdepth 1 -printf '%T@ %p\n' | sort -rn |
            sed '1,4d; s/^[^ ]* //' | xargs -rd '\n' rm -rf --one-file-system
    fi
    echo "$directory"
}

config_of() {
    if [[ $1 == example ]]; then echo "$CHECKOUT/holdfast.toml"; else echo "$FIXTURES/$1.toml"; fi
}

# cached NAME COMMAND...
# Prints a directory that `COMMAND... DIRECTORY` has made, now or in an earlier run.
cached() {
    local directory
    directory=$(builds)/$1
    make_once "$directory" "${@:2}"
    echo "$directory"
}

# make_once DIRECTORY COMMAND...: of the labs that ask for it at one time, one runs the command.
make_once() (
    [[ ! -d $1 ]] || return 0
    mkdir -p "${1%/*}"
    exec {lock}>"$1.lock"
    flock "$lock"
    [[ ! -d $1 ]] || return 0
    rm -rf "$1.part"
    "${@:2}" "$1.part" >&2 {lock}>&-
    mv -T "$1.part" "$1"
)

# packages CONFIG: what `holdfast build` makes of "example" or a fixture.
packages() { cached "$1" build_packages "$1" ''; }

# newer_packages CONFIG: the overlays built at a higher version, and a newer runtime.
newer_packages() { cached "$1-newer" build_newer_packages "$1"; }

# build_packages CONFIG VERSION-SUFFIX DIRECTORY
build_packages() (
    mkdir "$3"
    cd "$3" || return
    sed -E "s/^(version *= *\"[^\"]*)/\1$2/" "$(config_of "$1")" >holdfast.toml
    "$HOLDFAST" build --out . >build.log 2>&1 || fail "holdfast build failed: $(<build.log)"
)

build_newer_packages() {
    local runtime
    build_packages "$1" .1 "$2"
    runtime=$(echo "$2"/holdfast_*.deb)
    # Bytes after the end of an executable change its checksum and nothing else.
    repack "$runtime" "$runtime" +lab1 sh -c 'echo newer >>usr/bin/holdfast'
}

# newer_debian PACKAGE: Debian's own package with a higher version, for the running lab's release.
newer_debian() { echo "$LAB/image/newer/$1.deb"; }

# install_everywhere DEB...
install_everywhere() {
    local deb names=()
    for deb in "$@"; do names+=("$(dpkg-deb --field "$deb" Package)"); done
    lab offer "$@"
    lab each apt-get -qqy install "${names[@]}"
}

# serve DIRECTORY PORT: the client serves it over HTTP until the lab goes down, and logs in $LAB/served.log.
serve() (
    # shellcheck source=lab/process.sh
    source "$CHECKOUT/lab/process.sh"
    spawn served "$LAB/served.log" lab on client python3 -m http.server --bind 192.0.2.100 --directory "$1" "$2"
)
