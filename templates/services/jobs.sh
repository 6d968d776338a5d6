is_running() {
	has_word "active activating reloading refreshing" "$(query ActiveState "$1")"
}

note_touched() {
	touched="$touched $1"
}

invoke() {
	note_touched "$2"
	deb-systemd-invoke "$1" "$2" >/dev/null || echo "$1 failed for $2; see 'systemctl status $2'" >&2
}

restart() {
	is_running "$1" || return 0
	# Restarts count toward the start limit, and one too many would leave the unit stopped.
	reset_start_limit "$1"
	# A unit that keeps crashing may be down by now, and try-restart would leave it so.
	case "$(systemctl is-enabled "$1" 2>/dev/null)" in
	enabled*) invoke restart "$1" ;;
	*) invoke try-restart "$1" ;;
	esac
}

reload() {
	if [ "$(query CanReload "$1")" = no ] || [ "$(query ActiveState "$1")" = activating ]; then
		restart "$1"
	elif is_running "$1"; then
		invoke reload "$1"
	fi
}

# apply POLICY UNIT
apply() {
	case "$1" in
	restart) restart "$2" ;;
	reload) reload "$2" ;;
	esac
}

# Succeeds unless the unit is missing, or the operator has masked or disabled it.
may_start() {
	case "$(systemctl is-enabled "$1" 2>/dev/null)" in
	masked*) return 1 ;;
	not-found | "")
		echo "$1 was not started: there is no such unit; check its name in holdfast.toml" >&2
		return 1
		;;
	disabled) has_word "$never_enabled" "$1" ;;
	esac
}

# deb-systemd-invoke refuses to "start" a unit that is not enabled. On an inactive one,
# reload-or-restart means the same.
start() {
	case "$(systemctl is-enabled "$1" 2>/dev/null)" in
	enabled*) invoke start "$1" ;;
	*) invoke reload-or-restart "$1" ;;
	esac
}
