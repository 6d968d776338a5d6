# shellcheck shell=bash
# These assertions say what they found. None relies on errexit, which `run` and `eventually` suspend.

fail() {
    echo "$*" >&2
    return 1
}

# equal ACTUAL EXPECTED
equal() { [[ $1 == "$2" ]] || fail "expected '$2', found '$1'"; }

differ() { [[ -n $1 && -n $2 && $1 != "$2" ]] || fail "expected a change, found '$1' and '$2'"; }

# contains TEXT PART...
contains() {
    local part
    for part in "${@:2}"; do
        [[ $1 == *"$part"* ]] || fail "expected '$part' in: $1" || return
    done
}

lacks() { [[ $1 != *"$2"* ]] || fail "expected no '$2' in: $1"; }

# holds JSON CONDITION: the condition is a jq expression.
holds() { [[ $(jq "$2" <<<"$1") == true ]] || fail "expected $2 of: $(tr -s ' \n' ' ' <<<"$1")"; }

# output_of COMMAND...: fails, and says so, if any part of the command does.
output_of() (
    set -o pipefail
    "$@" || fail "exit status $?: $*"
)

# prints EXPECTED COMMAND...: the command must also succeed, since one that fails prints nothing too.
prints() {
    local said
    said=$(output_of "${@:2}") && equal "$said" "$1"
}

# omits PART COMMAND...: the command succeeds, and its output does not have the part.
omits() {
    local said
    said=$(output_of "${@:2}") && lacks "$said" "$1"
}

# mentions PART COMMAND...
mentions() { contains "$("${@:2}" 2>&1)" "$1"; }

# Retries a command until it succeeds. WAIT_LIMIT, in seconds, only ends a hang: it is no claim about
# speed. A long wait asks less often, which leaves the processors to the other labs.
eventually() {
    local deadline=$((SECONDS + ${WAIT_LIMIT:-45})) tries=0 said
    until said=$("$@" 2>&1); do
        ((SECONDS < deadline)) || fail "never came true: $*"$'\n'"$said" || return
        if ((++tries < 5)); then sleep 0.1; elif ((tries < 12)); then sleep 0.4; else sleep 1; fi
    done
}
