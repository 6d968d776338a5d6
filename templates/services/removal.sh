# Each socket, timer and path comes before the services, so that it cannot start one again.
shipped="{% for managed in services if managed.is_shipped() %} {{ managed.unit }}{% endfor %}"

keep_record() {
	[ ! -e "$record" ] || cp "$record" "$removed"
}

# A removal stops only the units that go with the package.
stop_everything() {
	# shellcheck disable=SC2046 # Each word is a unit.
	retire $(dropped_units)
	keep_record
	# With nothing on record as running, an aborted removal starts the units again.
	rm -f "$record" "$record.new"
	systemd_runs || return 0
	for name in $shipped; do
		for unit in $(units_of "$name"); do
			deb-systemd-invoke stop "$unit" >/dev/null || true
		done
	done
}
