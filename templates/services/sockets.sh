{% include "services/addresses.sh" %}

# Prints the service to which socket $1 passes its descriptors, unless each connection has its own.
service_of() {
	[ "$(query Accept "$1")" = yes ] || query Triggers "$1"
}

# When systemd loads a socket with other addresses, it closes the old ones and opens none.
has_new_addresses() {
	[ -e "$addresses/$1" ] && [ "$(cat "$addresses/$1")" != "$(query Listen "$1")" ]
}

# Opens socket $1 for service $2. systemd refuses that while the service runs, and a stop of the
# service would take its dependents down. PartOf= makes one transaction restart them all.
reopen() {
	drop_in=/run/systemd/system/$2.d/holdfast-reopen.conf
	mkdir -p "${drop_in%/*}"
	printf '%s\n' '[Unit]' "PartOf=$1" >"$drop_in"
	systemctl --system daemon-reload >/dev/null || true
	reset_start_limit "$1"
	reset_start_limit "$2"
	invoke reload-or-restart "$1"
	rm -f "$drop_in"
	rmdir "${drop_in%/*}" 2>/dev/null || true
	systemctl --system daemon-reload >/dev/null || true
	restarted="$restarted $2"
}

# A socket stays open, so that connections wait in its queue while its service restarts.
configure_socket() {
	service=$(service_of "$1")
	if is_running "$1"; then
		if has_new_addresses "$1"; then
			if [ -n "$service" ]; then reopen "$1" "$service"; else restart "$1"; fi
		fi
	elif { is_new "$1" && may_start "$1"; } || has_fallen "$1"; then
		reset_failures "$1"
		if [ -n "$service" ] && is_running "$service"; then reopen "$1" "$service"; else start "$1"; fi
		# A service that runs from now on is the new one.
		return 0
	fi
	if [ -n "$service" ] && ! has_word "$restarted" "$service"; then
		if [ "$is_triggered" = yes ] || ! has_table "$service"; then
			apply "$policy" "$service"
			if [ "$policy" = restart ]; then restarted="$restarted $service"; fi
		fi
	fi
}

# Tests whether unit $1, or the template of which it is an instance, has a table.
has_table() {
	has_word "$listed" "$1" || has_word "$listed" "${1%@*}@.${1##*.}"
}
