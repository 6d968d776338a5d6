#!/usr/bin/env bats
# holdfast installed from its own package, on a node that has no checkout. `make installs` runs this.

load ../helpers/bats
load ../helpers/debian

@test "installed from its own .deb, holdfast builds a site's packages, which apt installs" {
    lab up trixie 1
    lab offer "$(debian_packages trixie debhelper)"/*.deb "$(packages example)"/holdfast_*.deb
    on n1 apt-get -qqy --no-install-recommends install debhelper holdfast
    on n1 tee /srv/holdfast.toml <"$(config_of example)"

    on n1 sh -ec 'cd /srv; holdfast build; apt-get -qqy install ./dist/acme-overlay-vip_*.deb'

    prints 1.0.0 version_of n1 acme-overlay-vip
    prints "$(version_of n1 holdfast)" on n1 sh -c 'dpkg-deb --field /srv/dist/holdfast_*.deb Version'
}
