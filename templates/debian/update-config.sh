# The first line of a packaged config is the hash of the rest, so no other record is needed.
is_unedited() {
	[ ! -L "$config" ] || return 1
	[ -e "$config" ] || return 0
	[ "$(head -n 1 "$config")" = "# holdfast-config-v1 $(tail -n +2 "$config" | sha256sum | cut -d ' ' -f 1)" ]
}

copy_config() {
	mkdir -p "${1%/*}"
	install -m 644 "$packaged" "$1.dpkg-new"
	if [ -e "$config" ]; then
		chown --reference "$config" "$1.dpkg-new"
		chmod --reference "$config" "$1.dpkg-new"
	fi
	sync "$1.dpkg-new"
	mv -f "$1.dpkg-new" "$1"
}

update_config() {
	if is_unedited; then
		copy_config "$config"
		rm -f "$config.dpkg-dist"
	elif grep -qsxF "$(head -n 1 "$packaged")" "$config"; then
		# The edits were made to this very version.
		rm -f "$config.dpkg-dist"
	else
		copy_config "$config.dpkg-dist"
		notice="Keeping the edited $config. The package's differs; it is in $config.dpkg-dist."
		echo "holdfast: $notice" >&2
		if systemd_runs; then
			echo "$notice" | systemd-cat --identifier holdfast --priority warning || true
		fi
	fi
}
