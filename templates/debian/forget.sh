# Disables the units that are gone. One that another site's overlay now ships is left alone.
forget_missing_units() {
	for unit in {{ overlay.role.ever_enabled()|join(" ") }}; do
		if [ ! -e "${DPKG_ROOT:-}/usr/lib/systemd/system/$unit" ]; then
			deb-systemd-helper purge "$unit" >/dev/null || true
		fi
	done
}

# Stops a unit whose file is gone. Its stop commands went with the file, so no VIP moves.
retire() {
	deb-systemd-invoke stop "$1" >/dev/null 2>&1 || true
	deb-systemd-invoke reset-failed "$1" >/dev/null 2>&1 || true
}
