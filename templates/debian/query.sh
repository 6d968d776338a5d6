# query PROPERTY UNIT
query() {
	command systemctl show --value -p "$1" "$2"
}
