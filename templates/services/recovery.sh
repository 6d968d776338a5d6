# Tests whether this package left unit $1 down, and nobody has dealt with it since.
was_left_down() {
	grep -qsF "down-v1:$1:" "$record" && grep -qxF "$(down_line "$1")" "$record" && ! is_running "$1"
}

# Tests whether unit $1 is down although nobody stopped it.
has_fallen() {
	if has_word "$steady" "$1"; then return 1; fi
	if was_left_down "$1"; then return 0; fi
	if [ "$on_install" = start ]; then
		has_failed "$1" || has_lapsed "$1" || return 1
	else
		# An install starts no such unit, and nothing runs a job out of its turn.
		if ! grep -qsxF "$name" "$record" || ! has_failed "$1" || is_job "$1"; then return 1; fi
	fi
	is_running "$1" || may_start "$1" 2>/dev/null
}

# A socket or path fails when its service reaches the start limit, and would do so again. A service
# that has a table is reset in its own turn, which needs to see that it failed.
reset_failures() {
	reset_start_limit "$1"
	for target in $(query Triggers "$1"); do
		has_word "$listed" "$target" || reset_start_limit "$target"
	done
}

revive() {
	reset_failures "$1"
	if is_running "$1"; then restart "$1"; else start "$1"; fi
}

# Tests whether a unit that was started a moment ago is down.
is_down() {
	case "$(query ActiveState "$1")" in
	failed) ;;
	inactive)
		if was_skipped "$1" || is_job "$1"; then return 1; fi
		# A socket's service may end when it is idle.
		has_word "$listed" "$1" || [ -z "$(query TriggeredBy "$1")" ]
		;;
	active) return 1 ;;
	*) has_failed "$1" ;;
	esac
}

# steady_among UNIT...: prints, on one line, those that are active and were never restarted by
# systemd. One question for all saves several for each.
steady_among() {
	[ $# = 0 ] || command systemctl show -p Id,ActiveState,NRestarts -- "$@" 2>/dev/null |
		awk -v RS= '/ActiveState=active/ && !/NRestarts=[1-9]/ { sub(/.*Id=/, ""); printf "%s ", $1 }'
}

# Notes which units should still be up when this script ends.
# shellcheck disable=SC2086 # Each word is a unit.
note_expected() {
	expected=$(running_among $managed)
	steady=$(steady_among $expected)
	grep -qs ^down-v1: "$record" || return 0
	for unit in $managed; do
		if was_left_down "$unit"; then expected="$expected $unit"; fi
	done
}

# Reports the units that do not stay up, and notes them for the record. systemd itself keeps no sign
# that a unit went down with another.
# shellcheck disable=SC2086 # Each word is a unit.
check_units() {
	[ -z "$touched" ] || let_settle
	steady=$(steady_among $expected $touched)
	for unit in $(printf '%s\n' $expected $touched | sort -u); do
		if has_word "$steady" "$unit"; then continue; fi
		is_down "$unit" || was_restarted "$unit" || continue
		report_down "$unit"
		notes="$notes $(down_line "$unit")"
	done
}
