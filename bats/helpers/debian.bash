# shellcheck shell=bash
# These helpers fetch, once, the Debian packages that the lab's image lacks.

# debian_packages SUITE PACKAGE...
# Prints a directory with these packages, and whatever else a Debian 13 node needs to install them.
debian_packages() { downloaded trixie "$1" install --allow-downgrades "${@:2}"; }

# Prints a directory with all that takes a Debian 12 node to Debian 13.
next_release() { downloaded bookworm trixie full-upgrade; }

# downloaded NODES-SUITE SUITE APT-COMMAND...
downloaded() {
    local root directory
    root=$(lab image "$1")/root
    directory=$LAB_CACHE/debian/$(sha256sum <<<"$root $*" | cut -c 1-12)
    make_once "$directory" download "$root" "${@:2}"
    echo "$directory"
}

# download ROOT SUITE APT-COMMAND... DIRECTORY: leaves this machine's own apt state alone.
download() {
    local state=$LAB_CACHE/debian/$2 directory=${*: -1} mirror apt apt_lock
    # shellcheck disable=SC2016 # apt expands it
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sed -n 1p)
    [[ -n $mirror ]] || fail 'apt knows no Debian mirror: run apt-get update' || return
    mkdir -p "$state/lists/partial" "$state/none" "$directory/partial"
    exec {apt_lock}>"$state/turn"
    flock "$apt_lock" # apt gives up at once if another uses its lists
    echo "deb [signed-by=$1/usr/share/keyrings/debian-archive-keyring.gpg target=Packages] $mirror $2 main" \
        >"$state/sources.list"
    apt=(apt-get -qq -o APT::Sandbox::User=root -o "Dir::Etc::SourceList=$state/sources.list"
        -o "Dir::Etc::SourceParts=$state/none" -o "Dir::Etc::PreferencesParts=$state/none"
        -o "Dir::State=$state" -o "Dir::State::status=$1/var/lib/dpkg/status"
        -o "Dir::Cache=$state" -o "Dir::Cache::Archives=$directory")
    "${apt[@]}" update
    "${apt[@]}" --yes --download-only --no-install-recommends "${@:3:$#-3}"
}
