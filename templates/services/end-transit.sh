end_transit() {
	if systemd_runs; then
		rm -rf "$transit.stale-v1" "$transit.former-v1" "$transit.incoming-v1" "$transit.addresses-v1"
	fi
}
