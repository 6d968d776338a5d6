# shellcheck shell=bash
# What a VM boots from, and the QEMU that runs it. Both are the lab's images with more packages.

GUEST_PACKAGES=(kmod busybox-static openssh-server iputils-ping wireguard-tools)
# The guests have no udev, which is slow under emulation, so the initramfs loads their drivers.
BOOT_MODULES=(virtio_pci virtio_blk virtio_net virtio_console virtio_rng crc32c_generic ext4)
# No VM has such devices, and their drivers would double the size of its disk.
UNUSED_MODULES=(sound drivers/{gpu,media,infiniband,scsi,staging,usb,net/ethernet,net/wireless})

# Prints a root file system that has Debian 13's QEMU. Every machine thus runs the same version, and
# none has to install it: Debian 12's conflicts with the qemu-utils of its backports.
qemu_root() {
    local image debs directory
    image=$(lab image trixie)
    debs=$(debian_packages trixie qemu-system-x86)
    directory=$LAB_CACHE/vm/qemu-${debs##*/}
    make_once "$directory" unpack_over "$image/root" "$debs"/*.deb
    echo "$directory"
}

# unpack_over ROOT DEB... DIRECTORY
unpack_over() {
    local directory=${*: -1} deb
    cp -a "$1" "$directory"
    for deb in "${@:2:$#-2}"; do unpack "$deb" "$directory"; done
}

# unpack DEB ROOT [TAR-OPTION...]
unpack() { dpkg-deb --fsys-tarfile "$1" | tar -C "$2" -x --keep-directory-symlink "${@:3}"; }

# guest_image NODE SUITE
# Prints a directory with the node's vmlinuz, initrd and disk, and the ssh key that its root accepts.
guest_image() {
    local image key directory
    image=$(lab image "$2")
    key=$({ echo "$image" && find "$HERE"/{image.sh,initramfs-init,files} "$HERE/../lab/files" -type f -print0 |
        sort -z | xargs -0 cat; } | sha256sum)
    directory=$LAB_CACHE/vm/$1-$2-${key:0:12}
    [[ -d $directory ]] || rm -rf --one-file-system "$LAB_CACHE/vm/$1-$2"-*
    make_once "$directory" build_guest "$1" "$2" "$image"
    echo "$directory"
}

# build_guest NODE SUITE LAB-IMAGE DIRECTORY
build_guest() {
    local root=$4/root
    echo "lab: building the disk of $1, once"
    umask 022
    mkdir "$4"
    cp -a "$3/root" "$root"
    install_tools "$2" "$root"
    install_kernel "$2" "$root" "$4"
    configure_guest "$1" "$root" "$4/key"
    mke2fs -q -t ext4 -E lazy_itable_init=0 -d "$root" "$4/disk" 2G
    rm -rf --one-file-system "$root"
}

# in_root ROOT COMMAND...: the namespaces end any daemon that the command starts.
in_root() { unshare --net --pid --fork --mount-proc="$1/proc" chroot "$@"; }

install_tools() {
    local debs
    debs=$(downloaded "$1" "$1" install "${GUEST_PACKAGES[@]}")
    cp "$debs"/*.deb "$2/tmp"
    in_root "$2" sh -ec 'DEBIAN_FRONTEND=noninteractive dpkg --install /tmp/*.deb; rm /tmp/*.deb' >/dev/null
}

# install_kernel SUITE ROOT DIRECTORY
install_kernel() {
    local debs release module excluded=() initramfs=$2/tmp/initramfs
    debs=$(downloaded "$1" "$1" install linux-image-amd64)
    for module in "${UNUSED_MODULES[@]}"; do excluded+=("--exclude=kernel/$module"); done
    unpack "$debs"/linux-image-[0-9]*.deb "$2" "${excluded[@]}"
    release=$(basename "$2"/lib/modules/*)
    in_root "$2" depmod "$release"
    cp "$2/boot/vmlinuz-$release" "$3/vmlinuz"

    mkdir -p "$initramfs"/{dev,modules,root}
    cp "$2/bin/busybox" "$initramfs"
    install "$HERE/initramfs-init" "$initramfs/init"
    in_root "$2" modprobe --set-version "$release" --show-depends --all "${BOOT_MODULES[@]}" |
        awk '$1 == "insmod" && !seen[$2]++ { printf "%02d %s\n", ++count, $2 }' |
        while read -r order module; do
            xz --decompress --force --stdout "$2$module" >"$initramfs/modules/$order.ko"
        done
    in_root "$2" sh -ec 'cd /tmp/initramfs; find . | busybox cpio -o -H newc' >"$3/initrd"
    rm -r "$initramfs"
}

# configure_guest NODE ROOT KEY
configure_guest() {
    cp -r --no-preserve=mode "$HERE/../lab/files/." "$2"
    cp -r --no-preserve=ownership "$HERE/files/." "$2"
    echo "$1" >"$2/etc/hostname"
    printf '127.0.0.1 localhost %s\n::1 localhost\n' "$1" >"$2/etc/hosts"
    echo "HOST=1${1#n}" >"$2/etc/lab-network"
    ssh-keygen -q -t ed25519 -N '' -C lab -f "$3"
    install -D -m 600 "$3.pub" "$2/root/.ssh/authorized_keys"
    in_root "$2" usermod --password '*' --shell /bin/sh root
    in_root "$2" systemctl --quiet add-wants multi-user.target lab-{network,addresses}.service
    in_root "$2" systemctl --quiet mask ldconfig systemd-{journal-catalog-update,logind,sysusers}.service
}
