reset_start_limit() {
	deb-systemd-invoke reset-failed "$1" >/dev/null 2>&1 || true
}
