# shellcheck shell=bash
# Debian's own packages that the lab's image lacks, fetched once from this machine's mirror.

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
    if [[ ! -d $directory ]]; then
        rm -rf "$directory.part"
        mkdir -p "$directory.part/partial"
        download "$root" "$directory.part" "${@:2}" >&2
        mv -T "$directory.part" "$directory"
    fi
    echo "$directory"
}

# download ROOT DIRECTORY SUITE APT-COMMAND...: leaves this machine's own apt state alone.
download() {
    local state=$LAB_CACHE/debian/$3 mirror apt
    # shellcheck disable=SC2016 # apt expands it
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sed -n 1p)
    [[ -n $mirror ]] || fail 'apt knows no Debian mirror: run apt-get update' || return
    mkdir -p "$state/lists/partial" "$state/none"
    echo "deb [signed-by=$1/usr/share/keyrings/debian-archive-keyring.gpg target=Packages] $mirror $3 main" \
        >"$state/sources.list"
    apt=(apt-get -qq -o APT::Sandbox::User=root -o "Dir::Etc::SourceList=$state/sources.list"
        -o "Dir::Etc::SourceParts=$state/none" -o "Dir::Etc::PreferencesParts=$state/none"
        -o "Dir::State=$state" -o "Dir::State::status=$1/var/lib/dpkg/status"
        -o "Dir::Cache=$state" -o "Dir::Cache::Archives=$2")
    "${apt[@]}" update
    "${apt[@]}" --yes --download-only --no-install-recommends "${@:4}"
}
