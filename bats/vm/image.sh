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

# guest_image SUITE: prints a directory with a VM's vmlinuz, initrd and root file system.
guest_image() {
    local image key directory
    image=$(lab image "$1")
    key=$(cat - "$HERE"/{image.sh,initramfs-init} <<<"$image" | sha256sum)
    directory=$LAB_CACHE/vm/$1-${key:0:12}
    make_once "$directory" build_guest "$1" "$image"
    echo "$directory"
}

# build_guest SUITE LAB-IMAGE DIRECTORY
build_guest() {
    local debs
    echo "lab: building the $1 image for VMs, once"
    debs=$(downloaded "$1" "$1" install "${GUEST_PACKAGES[@]}")
    mkdir "$3"
    cp -a "$2/root" "$3/root"
    install_into "$3/root" "$debs"/*.deb
    install_kernel "$1" "$3/root" "$3"
}

# in_root ROOT COMMAND...: the namespaces end any daemon that the command starts.
in_root() { unshare --net --pid --fork --mount-proc="$1/proc" chroot "$@"; }

# install_into ROOT DEB...
install_into() {
    local said
    cp "${@:2}" "$1/tmp"
    said=$(in_root "$1" sh -ec 'DEBIAN_FRONTEND=noninteractive dpkg --install /tmp/*.deb; rm /tmp/*.deb' 2>&1) ||
        die "$said"
}

# install_kernel SUITE ROOT DIRECTORY
install_kernel() {
    local debs release order module excluded=() initramfs=$2/tmp/initramfs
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
