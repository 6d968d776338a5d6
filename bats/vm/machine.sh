# shellcheck shell=bash
# One VM: its wiring, its QEMU and the way in. Its files are in $LAB/vms/NODE.

# The last three only spare the emulator work.
KERNEL_OPTIONS=(console=ttyS0 quiet mitigations=off init_on_alloc=0 cryptomgr.notests)
# The cards filter no frames. A suspension resets their filters, and the guest's VLAN and bond would
# then stay deaf.
NIC=virtio-net-pci,ctrl_rx=off,ctrl_vlan=off,romfile=

is_vm() { [[ -n ${1:-} && -d $LAB/vms/$1 ]]; }

vms() {
    local home
    for home in "$LAB"/vms/n*; do echo "${home##*/}"; done
}

# Prints the id of a process that is in the client's namespaces.
client_pid() { head -n 1 "$LAB/cgroup/client/cgroup.procs"; }

# spawn_on_client CGROUP LOG COMMAND...
# The priority keeps a busy machine from stalling the guests. A kernel that schedules by session
# heeds only the priority of the command's new session.
spawn_on_client() {
    spawn "$1" "$2" nsenter --target "$(client_pid)" --net --mount nice -n -7 \
        sh -c '[ ! -e /proc/self/autogroup ] || echo -7 >/proc/self/autogroup; exec "$@"' sh "${@:3}"
}

lab_vms() {
    local guest image node nodes=()
    mkdir "$LAB/vms"
    start_switches
    mkfifo "$LAB/vms/addresses"
    spawn_on_client mirror "$LAB/log" "$HERE/lab" mirror
    for guest in "$@"; do
        image=$(guest_image "${guest#*=}")
        nodes+=("${guest%=*}")
        mkdir "$LAB/vms/${guest%=*}"
        ln -s "$image" "$LAB/vms/${guest%=*}/image"
    done
    for_all make_disk "${nodes[@]}"
    for node in "${nodes[@]}"; do start_vm "$node"; done
    for_all connect "${nodes[@]}"
}

# This machine's kernel may have no VLANs, so vde_switch tags and untags the client's frames.
start_switches() {
    lab on client ip -batch - <<'BATCH'
link add bonds up type bridge mcast_snooping 0
address add 203.0.113.100/24 dev bonds
address add 2001:db8:b::100/64 dev bonds nodad
tuntap add trunk mode tap
link set trunk up master lan
tuntap add vlan7 mode tap
link set vlan7 up
address add 198.51.100.100/24 dev vlan7
address add 2001:db8:7::100/64 dev vlan7 nodad
BATCH
    printf '%s\n' 'vlan/create 7' 'vlan/addport 7 1' 'port/setvlan 2 7' >"$LAB/vms/switch.rc"
    # The switch ends with its input.
    spawn_on_client wires "$LAB/log" sh -c 'sleep infinity | "$@"' sh vde_switch --tap trunk --tap vlan7 \
        --sock "$LAB/vms/switch" --rcfile "$LAB/vms/switch.rc"
}

# Copies each VM's addresses to an empty network namespace that bears its name, where the observer
# and `lab carriers` find them as they do any node's. All the VMs write to one pipe, which keeps
# their events in order.
lab_mirror() {
    local node verb address
    while read -r node verb address; do
        if [[ $address == *:* ]]; then
            ip -netns "$node" address "$verb" "$address/128" dev lo nodad
        else
            ip -netns "$node" address "$verb" "$address/32" dev lo
        fi
    done <>"$LAB/vms/addresses"
}

start_vm() {
    local node=$1 home=$LAB/vms/$1 root number nics=() bridges=(lan bonds bonds)
    root=$(qemu_root)
    mkfifo "$home"/qmp.{in,out}
    lab on client ip -batch - <<<"netns add $node"$'\n'"netns set $node ${node#n}"
    lab on client ip -netns "$node" link set lo up
    for number in "${!bridges[@]}"; do
        lab on client ip tuntap add "$node-eth$number" mode tap
        lab on client ip link set "$node-eth$number" up master "${bridges[number]}"
        nics+=(-netdev "tap,id=tap$number,ifname=$node-eth$number,script=no,downscript=no"
            -device "$NIC,id=eth$number,netdev=tap$number,mac=02:00:00:00:0$number:1${node#n}")
    done
    # Without ioeventfd, a guest's write to its port is in the pipe before the guest goes on.
    # shellcheck disable=SC2016 # the inner shell expands them
    spawn_on_client "$node" "$home/console" unshare --mount sh -ec '
        mount --bind "$1" "$0/mnt"
        mount --bind -o ro "$2" "$0/boot"
        mount --rbind /dev "$0/dev"
        mount -t proc proc "$0/proc"
        shift 2
        exec chroot "$0" env --ignore-environment "$@"
    ' "$root" "$LAB/vms" "$home/image" /usr/bin/qemu-system-x86_64 \
        -machine "accel=${ACCEL:-kvm:tcg}" -smp 1 -m 768 -nodefaults -display none -serial stdio \
        -kernel /boot/vmlinuz -initrd /boot/initrd -append "${KERNEL_OPTIONS[*]}" \
        -drive "file=/mnt/$node/disk,format=raw,if=virtio,cache=unsafe" -device virtio-rng-pci "${nics[@]}" \
        -chardev "pipe,id=qmp,path=/mnt/$node/qmp" -mon chardev=qmp,mode=control \
        -chardev file,id=addresses,path=/mnt/addresses,append=on \
        -device virtio-serial-pci,ioeventfd=off -device virtserialport,chardev=addresses
}

# Opens the one ssh connection that all commands share.
connect() {
    local home=$LAB/vms/$1 address=192.0.2.1${1#n}
    await 600 "$1 to boot" accepts_ssh "$1" "$address"
    spawn_on_client ssh "$home/console" ssh -F none -M -N -S "$home/ssh" -i "$home/key" \
        -o BatchMode=yes -o IdentityAgent=none -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null \
        "root@$address"
    await 120 "the connection to $1" test -S "$home/ssh"
    qmp "$1" qmp_capabilities
}

accepts_ssh() {
    if cgroup_is_empty "$LAB/cgroup/$1"; then die "the QEMU of $1 ended: $(<"$LAB/vms/$1/console")"; fi
    sleep 1
    lab on client timeout 2 bash -c ": </dev/tcp/$2/22" 2>/dev/null
}

# If the shared connection is gone, the ProxyCommand keeps ssh from trying this machine's own network.
vm_on() {
    local words=("${@:2}") quote="'\\''"
    words=("${words[@]//\'/"$quote"}")
    timeout --foreground 600 ssh -F none -T -S "$LAB/vms/$1/ssh" -o ProxyCommand=false "$1" \
        "exec env$(printf " '%s'" "${words[@]}")"
}

# qmp NODE COMMAND [ARGUMENTS]: prints the answer unless it is empty.
qmp() {
    local home=$LAB/vms/$1 line
    is_vm "$1" || die "$1 is no VM"
    jq -nc "{execute: \"$2\", arguments: {${3:-}}}" 1<>"$home/qmp.in"
    while read -r -t 60 line; do
        case $line in
        '{"return"'*) jq -c '.return | select(. != {})' <<<"$line" && return ;;
        '{"error"'*) die "$2 on $1: $line" ;;
        esac
    done <>"$home/qmp.out"
    die "the QEMU of $1 does not answer"
}
