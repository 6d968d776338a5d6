#!/usr/bin/env bats
# The demo's upgrade on Ubuntu 24.04. `make installs UBUNTU_MIRROR=URL` runs this.

load ../helpers/bats
load ../helpers/debian
load ../helpers/fixture

export PING_EVERY=5

@test "hitless upgrade, quorum kept: apt full-upgrade on all Ubuntu 24.04 nodes at once" {
    dpkg-deb --extract "$(debian_packages trixie ubuntu-keyring)"/ubuntu-keyring_*.deb "$LAB_CACHE/ubuntu-keyring"
    keyring=$LAB_CACHE/ubuntu-keyring/usr/share/keyrings/ubuntu-archive-keyring.gpg
    LAB_MIRROR="deb [signed-by=$keyring] ${UBUNTU_MIRROR:?name a mirror of Ubuntu} noble main universe" lab image noble
    lab up noble 3
    mentions 'Ubuntu 24.04' on n1 cat /etc/os-release
    lab etcd 3
    released_claims example /holdfast | on n1 etcdctl txn >/dev/null
    quietly install_everywhere "$(packages example)"/*.deb
    settle
    make_etcd_start_slowly
    offer_everything_newer example
    eventually is_armed

    observe_full_upgrade

    hitless_upgrade
    single_holder
    quorum_kept
}
