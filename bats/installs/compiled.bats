#!/usr/bin/env bats
# holdfast compiled in each documented way from the last commit. `make installs` runs this.
# CARGO_PROFILE=dev makes it quicker.

bats_require_minimum_version 1.5.0
load ../helpers/assert

setup() {
    CHECKOUT=$(realpath "$BATS_TEST_DIRNAME/../..")
    export CARGO_PROFILE=${CARGO_PROFILE:-release}
    export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$CHECKOUT/target}/installs
    cd "$BATS_TEST_TMPDIR" || return
    git clone --quiet "$CHECKOUT" clone
    cp clone/holdfast.toml .
    VERSION=$(clone/debian/version | cut -d ' ' -f 1)
}

install_from_git() {
    cargo install --quiet --locked --profile "$CARGO_PROFILE" --root "$PWD/root" --git "file://$PWD/clone"
}

@test "installed from a git URL, holdfast has its commit's version and builds a site with no checkout" {
    install_from_git
    rm -rf clone

    prints "holdfast $VERSION" root/bin/holdfast --version
    root/bin/holdfast build

    prints "$VERSION" dpkg-deb --field dist/holdfast_*.deb Version
    prints 1.0.0 dpkg-deb --field dist/acme-overlay-vip_*.deb Version
}

@test "dpkg-buildpackage in a checkout gives the packages the executable's version" {
    (cd clone && dpkg-buildpackage --build=binary --no-sign)

    dpkg-deb --extract "holdfast_${VERSION}_"*.deb tree
    prints "holdfast $VERSION" tree/usr/bin/holdfast --version
    lintian --fail-on error,warning --dont-check-part binaries/spelling {dh-,}"holdfast_${VERSION}_"*.deb
}

@test "a cross build joins the same repository, and the program in its package runs under QEMU" {
    local target=aarch64-unknown-linux-gnu
    install_from_git
    (cd clone && CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc \
        cargo build --quiet --locked --profile "$CARGO_PROFILE" --target $target)
    aarch64-linux-gnu-strip -o holdfast.arm64 "$CARGO_TARGET_DIR/$target/${CARGO_PROFILE/dev/debug}/holdfast"

    root/bin/holdfast build --repository
    run -0 root/bin/holdfast build --strict --runtime holdfast.arm64

    lacks "$output" 'does not state a version'
    contains "$(<dist/Packages)" "holdfast_${VERSION}_"{amd64,arm64}.deb
    lintian --fail-on error,warning --dont-check-part binaries/spelling dist/holdfast_*_arm64.deb
    dpkg-deb --extract dist/holdfast_*_arm64.deb tree
    export QEMU_LD_PREFIX=/usr/aarch64-linux-gnu
    prints "holdfast $VERSION" qemu-aarch64 tree/usr/bin/holdfast --version
    cd clone
    qemu-aarch64 ../tree/usr/bin/holdfast render --check
}
