# Prints the path of each unit file that dpkg has for this package. A link is only another name,
# and a move unit must not be stopped with its file, or it would move a VIP.
shipped_files() {
	dpkg-query --listfiles "$DPKG_MAINTSCRIPT_PACKAGE:$DPKG_MAINTSCRIPT_ARCH" 2>/dev/null |
		grep -E '^(/usr)?/lib/systemd/system/[^/]+\.(service|socket|timer|path)$' | grep -v /holdfast-move- |
		while read -r file; do [ -L "$file" ] || echo "$file"; done
}
