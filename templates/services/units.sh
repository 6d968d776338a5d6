# Prints the instances that systemd has loaded of template $1.
instances_of() {
	query Id "${1%@*}@*.${1##*.}"
}

# Prints the units that a table's name stands for.
units_of() {
	case "$1" in
	*@.service | *@.socket | *@.timer | *@.path) instances_of "$1" ;;
	*) echo "$1" ;;
	esac
}
