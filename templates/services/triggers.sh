# Prints the packages that have a file at or below path $1.
owners_of() {
	LC_ALL=C dpkg-query --search "$1" "$1/*" 2>/dev/null |
		sed -n '/^diversion by /d; /^local diversion /d; s|: /.*||p' | tr -s ', ' '\n' | LC_ALL=C sort -u
}

# Prints a line that changes whenever dpkg unpacks or removes an owner of path $1, or installs its
# conffiles. The time is left out for this package, whose reinstall must restart nothing.
fingerprint_of() {
	# shellcheck disable=SC2016 # dpkg-query expands these.
	sum=$(owners_of "$1" |
		xargs -r dpkg-query --show --showformat '${Package} ${Version} ${db-fsys:Last-Modified}\n${Conffiles}\n' |
		sed "s/^\($DPKG_MAINTSCRIPT_PACKAGE [^ ]*\) .*/\1/" | sha256sum)
	echo "path-v1:$1:${sum%% *}"
}

# Tests whether dpkg has changed path $1 since the record was written, and notes its fingerprint
# for the next record. A trigger alone proves nothing, and dpkg drops the triggers of a package that
# the same run upgrades.
has_changed() {
	fingerprint=$(fingerprint_of "$1")
	notes="$notes $fingerprint"
	[ -e "$record" ] || return 1
	if grep -qF "path-v1:$1:" "$record"; then
		if grep -qxF "$fingerprint" "$record"; then return 1; fi
	else
		# The version that wrote the record kept no fingerprint of this path.
		owners_of "$1" | xargs -r -n 1 dpkg-query --control-path |
			xargs -r -I FILE find FILE -cnewer "$record" | grep -q .
	fi
}
