# Prints a line that changes with the package's files, other than its documents and holdfast's own.
# shellcheck disable=SC2016 # dpkg-query expands these.
files_line() {
	package=$DPKG_MAINTSCRIPT_PACKAGE:$DPKG_MAINTSCRIPT_ARCH
	sum=$({
		dpkg-query --control-show "$package" md5sums || dpkg-query --show --showformat '${Version}\n' "$package"
		dpkg-query --show --showformat '${Conffiles}\n' "$package"
	} 2>/dev/null | grep -Ev 'usr/share/(doc|holdfast)/|(systemd/system/.*|apt.conf.d/05)holdfast' | sha256sum)
	echo "files-v1:${sum%% *}"
}

version_line() {
	# shellcheck disable=SC2016 # dpkg-query expands it.
	dpkg-query --show --showformat 'version-v1:${Version}\n' "$DPKG_MAINTSCRIPT_PACKAGE:$DPKG_MAINTSCRIPT_ARCH" 2>/dev/null
}

# Tests whether the release on the disk is the one that the units were last brought up to. The
# version that dpkg passes cannot tell, as a postinst may fail after it has restarted them.
is_recorded_release() {
	grep -qsxF "$(version_line)" "$record" && grep -qsxF "$(files_line)" "$record"
}
