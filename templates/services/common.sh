#!/bin/sh
set -e

# This file lists the units last configured. It is absent before an install and after a removal.
record="${DPKG_ROOT:-}/var/lib/holdfast-services/{{ overlay.package.name }}.units-v1"

systemd_runs() {
	[ -z "${DPKG_ROOT:-}" ] && [ -d /run/systemd/system ]
}
