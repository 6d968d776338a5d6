managed="{% for managed in services %} {{ managed.unit }}{% endfor %}"

# A removal keeps the record under this name, as the units stay enabled until a purge.
removed="${record%.units-v1}.removed-v1"

# Prints the name of the file that defines unit $1.
file_of() {
	case "$1" in
	*@*) echo "${1%@*}@.${1##*.}" ;;
	*) echo "$1" ;;
	esac
}

# has_file UNIT FOLDER...
has_file() {
	file=$(file_of "$1")
	shift
	for folder; do
		[ ! -e "${DPKG_ROOT:-}$folder/$file" ] || return 0
	done
	return 1
}

# is_marked MARK UNIT
is_marked() {
	grep -qsxF "$1-v1:$2" "$record" "$removed"
}

# Tests whether unit $1, which an earlier version looked after, has no place in this one. A unit
# that another package ships is not this one's to stop.
is_dropped() {
	if has_word "$managed" "$1"; then return 1; fi
	if has_file "$1" /lib/systemd/system /usr/lib/systemd/system; then
		# An instance was there because a table asked for it, or for its socket or service.
		if is_marked own "$1"; then
			if has_word "$managed" "$(file_of "$1")"; then return 1; fi
		else
			grep -qsxF "$1" "$known_instances" && ! is_marked idle "$1"
		fi
	elif has_file "$1" /etc/systemd/system /usr/local/lib/systemd/system /run/systemd/*; then
		# An edited copy or an init script can outlast the file of a unit that the package listed.
		grep -qsxF "$1" "$transit.former-v1" && grep -qsxF "$1" "$record"
	fi
}

# Each socket, timer and path comes before the services, so that it cannot start one again.
in_stopping_order() {
	sed 's/.*\.service$/2 &/; t; s/^/1 /' | LC_ALL=C sort -u | cut -c 3-
}

dropped_units() {
	for former in $(cat "$record" "$removed" "$transit.former-v1" 2>/dev/null | grep -v -- '-v[0-9]*:' | in_stopping_order); do
		if is_dropped "$former"; then echo "$former"; fi
	done
}

# Deletes the links that enable unit $1, or any instance of it, and the package's memory of it.
forget() {
	deb-systemd-helper purge "$1" >/dev/null || true
	case "$1" in
	*@.*) pattern="${1%@*}@*.${1##*.}" ;;
	*) pattern=$1 ;;
	esac
	find "${DPKG_ROOT:-}/etc/systemd/system" -mindepth 2 -maxdepth 2 -type l -name "$pattern" -delete 2>/dev/null || true
	for file in "$record" "$removed" "$known_instances"; do
		[ -e "$file" ] || continue
		while read -r line; do
			# shellcheck disable=SC2254 # It is a pattern.
			case "$line" in $pattern) ;; *) echo "$line" ;; esac
		done <"$file" >"$file.new"
		mv -f "$file.new" "$file"
	done
}

# retire NAME...: stops them all first, because deb-systemd-helper reloads systemd.
retire() {
	if systemd_runs; then
		for former; do
			for unit in $(units_of "$former"); do
				deb-systemd-invoke stop "$unit" >/dev/null 2>&1 || true
				reset_start_limit "$unit"
			done
		done
	fi
	for former; do forget "$former"; done
}
