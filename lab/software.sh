# shellcheck shell=bash
# Sets up the nodes' etcd cluster, and the packages that their apt can see or needs.

lab_etcd() {
    local count=${1:-3} members=() peers='' number
    for ((number = 1; number <= count; number++)); do
        members+=("n$number")
        peers+=,n$number=http://192.0.2.1$number:2380
    done
    for_all join_etcd "${members[@]}"
}

# Returns when the member has joined a quorum, which is when etcd tells systemd that it is ready.
join_etcd() {
    local url=http://192.0.2.1${1#n}
    lab_on "$1" sh -ec 'cat >/etc/default/etcd; systemctl --quiet enable --now etcd' <<SETTINGS
ETCD_NAME=$1
ETCD_INITIAL_CLUSTER=${peers#,}
ETCD_INITIAL_ADVERTISE_PEER_URLS=$url:2380
ETCD_LISTEN_PEER_URLS=$url:2380
ETCD_ADVERTISE_CLIENT_URLS=$url:2379
ETCD_LISTEN_CLIENT_URLS=$url:2379,http://127.0.0.1:2379
SETTINGS
}

lab_offer() {
    local deb
    rm -f "$LAB"/packages/*
    : >"$LAB/packages/Packages"
    for deb in "$@"; do
        install -m 644 "$deb" "$LAB/packages"
        dpkg-deb --field "$deb"
        printf 'Filename: ./%s\nSize: %s\n' "${deb##*/}" "$(stat -Lc %s "$deb")"
        printf 'SHA256: %s\n\n' "$(sha256sum <"$deb" | cut -d' ' -f1)"
    done >"$LAB/packages/Packages"
    # apt would keep an index that changed within the second.
    lab_each sh -ec 'rm -f /var/lib/apt/lists/*Packages*; apt-get -qq update'
}

# This leaves the machine's own apt state alone, and asks the mirror only if the image lacks something.
lab_download() {
    local root state=$LAB_CACHE/debian/$2 directory=$3 mirror apt turn
    root=$(lab_image "$1")/root
    mkdir -p "$state/lists/partial" "$state/none" "$directory/partial"
    exec {turn}>"$state/turn"
    flock "$turn" # apt gives up at once if another uses its lists
    apt=(apt-get -qq --yes --no-install-recommends -o APT::Sandbox::User=root
        -o "Dir::Etc::SourceParts=$state/none" -o "Dir::Etc::PreferencesParts=$state/none"
        -o "Dir::State=$state" -o "Dir::State::status=$root/var/lib/dpkg/status"
        -o "Dir::Cache=$state" -o "Dir::Cache::Archives=$directory")
    # With no source, apt passes over a reinstall and reports success.
    if [[ $1 == "$2" && " $* " != *' --reinstall '* ]] && "${apt[@]}" -o Dir::Etc::SourceList=/dev/null -o Dir::Cache::pkgcache= \
        -o Dir::Cache::srcpkgcache= --simulate --no-remove "${@:4}" &>/dev/null; then
        return
    fi
    mirror=${LAB_MIRROR:-$(machine_mirror)}
    [[ -n $mirror ]] || die "apt knows no Debian mirror: run apt-get update, or name one"
    echo "deb [signed-by=$root/usr/share/keyrings/debian-archive-keyring.gpg target=Packages] $mirror $2 main" \
        >"$state/sources.list"
    apt+=(-o "Dir::Etc::SourceList=$state/sources.list")
    "${apt[@]}" update
    "${apt[@]}" --download-only "${@:4}"
}
