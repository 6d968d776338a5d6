#!/bin/sh
set -e

# The units of the version last configured. Absent before an install and after a removal.
record="${DPKG_ROOT:-}/var/lib/holdfast/{{ overlay.name() }}.units-v1"

systemd_runs() {
	[ -z "${DPKG_ROOT:-}" ] && [ -d /run/systemd/system ]
}
