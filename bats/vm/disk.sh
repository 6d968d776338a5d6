# shellcheck shell=bash
# One VM's disk. The set-up happens here, outside the VM, because emulation is slow.

# A VM needs none of these, and each would cost it a second or more of every boot.
GUEST_MASKED=(
    {ldconfig,kmod-static-nodes,modprobe@}.service
    systemd-{journal-catalog-update,logind,machine-id-commit,random-seed,sysusers,update-done,update-utmp}.service
    {dev-hugepages,sys-fs-fuse-connections,sys-kernel-{config,debug,tracing}}.mount
    systemd-tmpfiles-clean.timer
)

# make_disk NODE: from its image, with the packages that are on offer installed.
make_disk() {
    local home=$LAB/vms/$1 root=$LAB/vms/$1/root generator
    umask 022
    cp -a "$home/image/root" "$root"
    cp -r --no-preserve=mode "$HERE/../../lab/files/." "$root"
    cp -r "$HERE/files/." "$root"
    echo "$1" >"$root/etc/hostname"
    printf '127.0.0.1 localhost %s\n::1 localhost\n' "$1" >"$root/etc/hosts"
    echo "HOST=1${1#n}" >"$root/etc/lab-network"

    ssh-keygen -q -t ed25519 -N '' -C lab -f "$home/key"
    install -D -m 600 "$home/key.pub" "$root/root/.ssh/authorized_keys"
    in_root "$root" usermod --password '*' --shell /bin/sh root

    in_root "$root" systemctl --quiet add-wants multi-user.target lab-{network,addresses}.service
    in_root "$root" systemctl --quiet mask "${GUEST_MASKED[@]}"
    mkdir -p "$root/etc/systemd/system-generators"
    for generator in "$root"/lib/systemd/system-generators/*; do
        ln -s /dev/null "$root/etc/systemd/system-generators/${generator##*/}"
    done

    install_into "$root" "$LAB"/packages/*.deb
    mke2fs -q -t ext4 -d "$root" "$home/disk" 2G >/dev/null
    rm -rf --one-file-system "$root"
}
