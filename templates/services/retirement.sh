# shellcheck disable=SC2086 # Each word is a unit.
note_running() {
	ran=
	if systemd_runs; then ran=$(running_among $managed); fi
}

note_stopped() {
	for unit in $ran; do
		[ ! -e "$record" ] || [ -n "$(running_among "$unit")" ] || down_line "$unit" >>"$record"
	done
}

# This comes before systemd is reloaded, while it still knows how the dropped units are to stop.
# Such a stop also reaches the units that required them, which are noted so as to be started again.
case "$1" in
configure | abort-upgrade | abort-deconfigure | abort-remove)
	dropped=$(dropped_units)
	if [ -n "$dropped" ]; then
		note_running
		# shellcheck disable=SC2086 # Each word is a unit.
		retire $dropped
		note_stopped
	fi
	rm -f "$removed"
{%- if services.is_empty() %}
	rm -f "$record"
	end_transit
{%- endif %}
	;;
esac
