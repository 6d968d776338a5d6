# For most types of service, a start succeeds as soon as the process exists.
let_settle() {
	settling_since=$(date +%s%N)
	sleep 2
}
