# Restarts etcd only the first time that it succeeds. It says what stands in its way, and the
# package is installed regardless: a half-configured one would block every later upgrade.
form_etcd() {
	systemd_runs || return 0
	policy=0
	if [ -x /usr/sbin/policy-rc.d ]; then
		/usr/sbin/policy-rc.d etcd restart || policy=$?
	fi
	if [ "$policy" = 101 ]; then
		echo "policy-rc.d forbids restarting etcd; if it is not formed yet, run: holdfast form" >&2
	else
		holdfast form --config /usr/share/holdfast/gate.toml || true
	fi
}
