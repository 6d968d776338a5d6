#!/bin/sh
set -e

# The units of the version last configured. Absent before an install and after a removal.
# Its time is when their trigger paths were last looked at.
record="${DPKG_ROOT:-}/var/lib/holdfast-services/{{ overlay.package.name }}.units-v1"

systemd_runs() {
	[ -z "${DPKG_ROOT:-}" ] && [ -d /run/systemd/system ]
}
