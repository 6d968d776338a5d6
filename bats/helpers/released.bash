# shellcheck shell=bash
# These helpers run the site of fixtures/released.toml, as either version of holdfast builds it.

# as_released COMMAND...: runs a helper with the released program in place of the one under test.
as_released() { HOLDFAST=${RELEASED:?run make released} "$@"; }

# hooked NODE: the events for which its hooks have run, on one line.
hooked() { on "$1" sh -ec 'test ! -e /run/holdfast/hooked || cat /run/holdfast/hooked' | xargs; }

# Leaves "web" on n1, whose hook has run, and the other nodes ready for it.
start_released_site() {
    as_released use_fixture released
    on n3 holdfast undrain
    place web n1
    eventually is_ready n2 web
    eventually is_ready n3 web
    eventually mentions acquire hooked n1
}

# runs NODE DIRECTORY [UNIT]: the daemon is a process of the program in that directory's package.
runs() {
    local daemon
    daemon=$(main_pid "$1" "${3:-holdfast-vip}") &&
        dpkg-deb --fsys-tarfile "$2"/holdfast_*.deb | tar -xO ./usr/bin/holdfast | on "$1" cmp "/proc/$daemon/exe" -
}
