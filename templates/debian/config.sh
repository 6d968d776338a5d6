# The config is no conffile: dpkg would stop to ask when the admin and the package both changed it.
packaged="${DPKG_ROOT:-}/usr/share/holdfast/holdfast.toml"
config="${DPKG_ROOT:-}/etc/holdfast/holdfast.toml"
