# shellcheck shell=bash
# Assertions that say what they found. None relies on errexit, which `run` and `eventually` suspend.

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
holds() { [[ $(jq "$2" <<<"$1") == true ]] || fail "expected $2 of: $(jq -c . <<<"$1")"; }

# prints EXPECTED COMMAND...
prints() { equal "$("${@:2}")" "$1"; }

# mentions PART COMMAND...
mentions() { contains "$("${@:2}" 2>&1)" "$1"; }

# Retries a command until it succeeds. The limit only ends a hang: it is no claim about speed.
eventually() {
    local deadline=$((SECONDS + ${PATIENCE:-45})) said
    until said=$("$@" 2>&1); do
        ((SECONDS < deadline)) || fail "never came true: $*"$'\n'"$said" || return
        sleep 0.1
    done
}
