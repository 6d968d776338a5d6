# Prints the record's line for a unit that the package has left down. It stops matching once
# someone starts, disables or masks the unit.
down_line() {
	echo "down-v1:$1:$(query InactiveExitTimestampMonotonic "$1"):$(systemctl is-enabled "$1" 2>/dev/null)"
}

# running_among NAME...: prints those that are running. A template never is.
running_among() {
	[ $# = 0 ] || systemctl list-units --plain --no-legend --state active,activating,reloading -- "$@" | cut -d ' ' -f 1
}
