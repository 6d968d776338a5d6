# shellcheck shell=bash
# Builds base images. Each holds a Debian system in root/, and upgrades for some packages in newer/.

IMAGE_PACKAGES=(
    systemd systemd-sysv dbus iproute2 nftables procps
    etcd-server etcd-client keepalived haproxy needrestart
)
IMAGE_UPGRADES=(etcd-server haproxy libc6)
# These would act on the shared kernel, or at a time that no test chose.
IMAGE_MASKED=(
    systemd-{sysctl,binfmt,modules-load,pstore}.service getty.target
    {apt-daily,apt-daily-upgrade,dpkg-db-backup,fstrim}.timer
)

lab_image() {
    local suite=${1:?which suite?} key image
    key=$(sha256sum <<<"${IMAGE_PACKAGES[*]} / ${IMAGE_UPGRADES[*]}")
    image=$LAB_CACHE/images/$suite-${key:0:12}
    if [[ ! -d $image ]]; then
        echo "lab: building the $suite image, once" >&2
        mkdir -p "$LAB_CACHE/images"
        (flock 9 && build_image "$suite" "$image") 9>"$LAB_CACHE/images/lock" >&2
    fi
    echo "$image"
}

# Prints nothing when apt knows no Debian mirror, which leaves the choice to mmdebstrap.
machine_mirror() {
    # shellcheck disable=SC2016 # apt expands it
    apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sed -n 1p
}

build_image() {
    local suite=$1 image=$2 draft=$2.draft mirror package
    [[ ! -d $image ]] || return 0
    mirror=${LAB_MIRROR:-$(machine_mirror)}
    rm -rf --one-file-system "$draft"
    mkdir -p "$draft/newer"
    # Its own mount namespace keeps an interrupted build from leaving mounts behind.
    # mmdebstrap hands its next free descriptor to dash, which can name none above 9.
    without_descriptors unshare --mount mmdebstrap --quiet --mode=root --variant=apt \
        --include="${IMAGE_PACKAGES[*]}" --skip=essential/unlink --dpkgopt=force-unsafe-io \
        --customize-hook="chroot \"\$1\" systemctl --quiet disable etcd keepalived haproxy" \
        --customize-hook="chroot \"\$1\" systemctl --quiet mask ${IMAGE_MASKED[*]}" \
        --customize-hook="sync-out /var/cache/apt/archives $draft/newer" \
        "$suite" "$draft/root" ${mirror:+"$mirror"}
    mv "$draft/newer" "$draft/downloads"
    mkdir "$draft/newer"
    for package in "${IMAGE_UPGRADES[@]}"; do
        "$HERE/repack" "$draft/downloads/${package}_"*.deb "$draft/newer/$package.deb" +lab1
    done
    rm -r "$draft/downloads" "$draft"/root/etc/apt/sources.list
    : >"$draft/root/etc/machine-id"
    mv "$draft" "$image"
}
