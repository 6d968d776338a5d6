# moment EVENT UNIT: prints when that last happened in this boot, or 0.
moment() {
	query "$1TimestampMonotonic" "$2" | grep . || echo 0
}

# Tests whether the unit got as far as running when it was last started.
came_up() {
	[ "$(moment ActiveEnter "$1")" -ge "$(moment InactiveExit "$1")" ]
}

# Tests whether a service's process ended while systemd still took it to be running. In a stop,
# the unit leaves that state first.
ended_by_itself() {
	[ "$(query ExecMainCode "$1")" != 0 ] && [ "$(moment ExecMainExit "$1")" -le "$(moment ActiveExit "$1")" ] &&
		[ "$(query RemainAfterExit "$1")/$(query ExecMainStatus "$1")" != yes/0 ]
}

# Tests whether a service is "failed" only because it ended a stop late, or with a bad status.
failed_in_a_stop() {
	case "$(query Type "$1")/$(query Result "$1")/$(query ExecMainStatus "$1")" in
	?*/exit-code/143 | ?*/timeout/*) ;;
	# Such a service may announce a stop of its own.
	notify*) return 1 ;;
	?*/exit-code/* | ?*/signal/* | ?*/core-dump/*) ;;
	*) return 1 ;;
	esac
	came_up "$1" && ! ended_by_itself "$1"
}

has_failed() {
	case "$(query SubState "$1")" in
	failed) ! failed_in_a_stop "$1" ;;
	auto-restart*) ;;
	*) return 1 ;;
	esac
}

# Tests whether a condition kept the unit from starting.
was_skipped() {
	[ "$(query ConditionResult "$1")" = no ] && [ "$(moment Condition "$1")" != 0 ]
}

# Tests whether a unit is a service that is meant to end, such as a backup.
is_job() {
	[ "$(query Type "$1")/$(query RemainAfterExit "$1")" = oneshot/no ] ||
		query TriggeredBy "$1" | grep -qE '\.(timer|path)( |$)'
}

# Tests whether a unit that should be running is inactive for another reason than a stop.
has_lapsed() {
	[ "$(query ActiveState "$1")" = inactive ] || return 1
	if was_skipped "$1"; then return 0; fi
	if [ "$(moment InactiveExit "$1")" = 0 ]; then
		# Nobody has stopped it, if the boot should have started it and did not.
		for target in $(query WantedBy "$1") $(query RequiredBy "$1"); do
			case "$target" in *.target) [ "$(query ActiveState "$target")" != active ] || return 0 ;; esac
		done
	elif came_up "$1" && [ "$(query ExecMainCode "$1")" = 1 ] && ended_by_itself "$1"; then
		if is_job "$1"; then return 1; else return 0; fi
	fi
	# Only the journal shows that a start was given up because a required unit failed.
	journalctl --quiet --boot --lines 1 --output cat --output-fields JOB_RESULT "UNIT=$1" 2>/dev/null |
		grep -qx dependency
}

# Tests whether systemd keeps starting the unit again. A restart alone is no sign of that, as it may
# follow a crash of the release that has just been replaced.
was_restarted() {
	[ -n "${settling_since:-}" ] && query NRestarts "$1" | grep -q '^[1-9]' || return 1
	case "$(query ActiveState "$1")" in *activating) return 0 ;; esac
	fell_at=$(command systemctl show --value --timestamp us+utc -p ActiveExitTimestamp "$1")
	[ "$(date -d "${fell_at:-@0}" +%s%N)" -ge "$settling_since" ]
}

# The install goes on, since a half-configured package would block the upgrade that mends it.
report_down() {
	notice="$1 is not running after $DPKG_MAINTSCRIPT_PACKAGE was set up; see 'systemctl status $1'"
	echo "holdfast: $notice" >&2
	echo "$notice" | systemd-cat --identifier holdfast --priority err || true
}
