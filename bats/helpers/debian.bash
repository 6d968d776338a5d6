# shellcheck shell=bash
# These helpers fetch, once, the Debian packages that the lab's image lacks.

# debian_packages SUITE PACKAGE...
# Prints a directory with these packages, and whatever else a Debian 13 node needs to install them.
debian_packages() { downloaded trixie "$1" install --allow-downgrades "${@:2}"; }

# Prints a directory with all that takes a Debian 12 node to Debian 13.
next_release() { downloaded bookworm trixie full-upgrade; }

# downloaded NODES-SUITE SUITE APT-COMMAND...
downloaded() {
    local directory
    directory=$LAB_CACHE/debian/$(sha256sum <<<"$(lab image "$1")/root $*" | cut -c 1-12)
    make_once "$directory" download "$@"
    echo "$directory"
}

# download NODES-SUITE SUITE APT-COMMAND... DIRECTORY
download() { lab download "$1" "$2" "${*: -1}" "${@:3:$#-3}"; }
