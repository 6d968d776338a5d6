# Not a conffile: dpkg would stop to ask when both the admin and the package had changed it.
packaged="${DPKG_ROOT:-}/usr/share/holdfast/holdfast.toml"
config="${DPKG_ROOT:-}/etc/holdfast/holdfast.toml"
