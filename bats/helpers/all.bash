# shellcheck shell=bash
# The tests, the demo and the benchmark all load this.
shopt -s inherit_errexit

CHECKOUT=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
FIXTURES=$CHECKOUT/bats/fixtures
export PATH=$CHECKOUT/lab:$PATH
export LAB_CACHE=${LAB_CACHE:-/var/cache/holdfast-lab}
HOLDFAST=${HOLDFAST:-$CHECKOUT/target/release/holdfast}

# The VIP "web" has these addresses in every config that the lab uses.
WEB4=192.0.2.50
WEB6=2001:db8::50
WEB=("$WEB4" "$WEB6")
# These nodes run both holdfast and etcd.
MEMBERS=(n1 n2 n3)
export WEB MEMBERS FIXTURES

# shellcheck source=bats/helpers/assert.bash
source "$CHECKOUT/bats/helpers/assert.bash"
# shellcheck source=bats/helpers/packages.bash
source "$CHECKOUT/bats/helpers/packages.bash"
# shellcheck source=bats/helpers/node.bash
source "$CHECKOUT/bats/helpers/node.bash"
# shellcheck source=bats/helpers/cluster.bash
source "$CHECKOUT/bats/helpers/cluster.bash"
# shellcheck source=bats/helpers/guarantees.bash
source "$CHECKOUT/bats/helpers/guarantees.bash"
# shellcheck source=bats/helpers/upgrade.bash
source "$CHECKOUT/bats/helpers/upgrade.bash"
# shellcheck source=bats/helpers/takeover.bash
source "$CHECKOUT/bats/helpers/takeover.bash"
