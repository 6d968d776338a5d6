# See docs/testing.md. The lab needs root, and gets it through sudo; nothing else does.

TARGET := $(abspath $(or $(CARGO_TARGET_DIR),target))
HOLDFAST := $(TARGET)/release/holdfast
VENV := $(TARGET)/venv
# `make released` runs this code beside that of 0.1.0 and of 0.2.0.
RELEASED_0_1 := $(TARGET)/released-4977033/target/release/holdfast
RELEASED_0_2 := $(TARGET)/released-0f7443a/target/release/holdfast
TESTS ?= $(wildcard bats/*.bats)
# These need the processors to themselves: they load them, or must act within an address's last second.
HEAVY_TESTS := bats/restart.bats bats/large.bats bats/takeover.bats bats/takeover-corners.bats
# These take longest, so they start first and no lab is left to finish alone.
LONG_TESTS := $(foreach name,upgrade member-states rehearse runbook two-machines gateway debhelper sequences units wireguard secured-etcd reconfigure archive patroni forming,bats/$(name).bats)
# This many test files run side by side, each in a lab of its own.
LABS ?= 3

# sudo clears the environment, so the lab's settings go on its command line.
LAB_SETTINGS := $(foreach name,HOLDFAST LAB_CACHE REPEATS JOURNAL_LINES FAULTS SEED SPAN SUITE SUITES ACCEL ETCD_FROM UBUNTU_MIRROR,$(if $($(name)),$(name)='$($(name))'))
AS_ROOT := $(if $(filter 0,$(shell id -u)),,sudo) env $(LAB_SETTINGS)

# This finds every file that its first line shows to be shell, whatever it is called.
SHELL_FILES = $(shell find .ci bats debian lab overlay-* -type f -exec \
	awk 'FNR == 1 && /^.(!.*[\/ ](sh|bash|bats)( |$$)| shellcheck shell=)/ { print FILENAME } { nextfile }' {} +)

# This keeps the overflow checks, and most of the dependencies that `make unit` has built. The gate's
# histories spend their time in tokio.
OPTIMIZED_TEST := cargo test --locked --lib $(foreach crate,holdfast tokio,\
	$(foreach setting,opt-level=3 debug-assertions=false codegen-units=1 incremental=false,\
	--config profile.dev.package.$(crate).$(setting)))

.PHONY: demo test long bench soak sequences vm peers released installs simulate fuzz lint lint-source lint-rendered unit nodes release images setup
.NOTPARALLEL:

demo: release
	$(AS_ROOT) bats/demo

# The release build ends on one processor and the tests on nodes often wait, so the rest runs
# meanwhile, on whatever they leave idle.
test: setup $(VENV)/installed
	cargo fetch --locked
	chrt --idle 0 $(MAKE) lint-source unit >$(TARGET)/lint-unit.log 2>&1 & rest=$$!; \
	nice -n 19 $(MAKE) images & images=$$!; \
	$(MAKE) lint-rendered; status=$$?; \
	wait $$images && test $$status = 0 && $(MAKE) nodes || status=1; \
	wait $$rest || status=1; \
	cat $(TARGET)/lint-unit.log; \
	exit $$status

# These tests fetch and install a large part of a Debian release.
long: release
	$(AS_ROOT) bats --timing --print-output-on-failure --filter-tags long --jobs 2 --no-parallelize-within-files $(TESTS)

bench: release
	$(AS_ROOT) bats/bench/run $(PARTS)
	HOLDFAST=$(HOLDFAST) bats/bench/render

soak: release
	$(AS_ROOT) $(if $(filter-out file,$(origin LABS)),LABS=$(LABS)) bats/soak

# The seeds follow each other, and a failure prints its own.
sequences: SEED ?= $(shell date +%s)
sequences: release
	$(AS_ROOT) SEED=$(SEED) SEQUENCES=$(or $(SEQUENCES),40) STEPS=$(or $(STEPS),15) \
		bats --timing --show-output-of-passing-tests --filter seeded bats/sequences.bats

vm: release
	$(AS_ROOT) ONLY='$(ONLY)' bats/vm/run

peers: release
	bats/setup iputils-ping
	$(AS_ROOT) bats --timing --print-output-on-failure bats/peers

.PHONY: compare
compare: release
	$(AS_ROOT) LABS=$(LABS) LISTS='$(LISTS)' bats/compare/run

released: release $(RELEASED_0_1) $(RELEASED_0_2)
	$(AS_ROOT) RELEASED=$(RELEASED_0_2) bats --timing --print-output-on-failure bats/released/0.2
	$(AS_ROOT) RELEASED=$(RELEASED_0_1) bats --timing --print-output-on-failure bats/released

# Each of these compiles holdfast again, in a folder under target/.
installs: release
	bats/setup gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user
	bats --timing --print-output-on-failure bats/installs/compiled.bats
	$(AS_ROOT) bats --timing --print-output-on-failure bats/installs/packaged.bats $(if $(UBUNTU_MIRROR),bats/installs/ubuntu.bats)

$(TARGET)/released-%/target/release/holdfast: | setup
	mkdir -p $(TARGET)/released-$*
	git archive --output $(TARGET)/released-$*/source.tar $*
	cd $(TARGET)/released-$* && tar -xf source.tar && cargo build --locked --release --target-dir target

# Shows that the simulator can fail, and then runs a million histories with `takeover` and a million
# without.
simulate: setup
	tests/rules/remove.py
	HOLDFAST_SEEDS=0..800000 $(OPTIMIZED_TEST) simulated_promises
	HOLDFAST_SEEDS=0..150000 $(OPTIMIZED_TEST) simulated_outages
	HOLDFAST_SEEDS=0..50000 $(OPTIMIZED_TEST) simulated_takeovers
	HOLDFAST_SEEDS=0..500000 $(OPTIMIZED_TEST) simulated_faults
	HOLDFAST_SEEDS=0..400000 $(OPTIMIZED_TEST) simulated_upgrades
	HOLDFAST_SEEDS=0..100000 $(OPTIMIZED_TEST) simulated_restarts
	HOLDFAST_SEEDS=0..20000 $(OPTIMIZED_TEST) simulated_drains
	HOLDFAST_SEEDS=0..60000 $(OPTIMIZED_TEST) simulated_pairs
	HOLDFAST_SEEDS=0..10000 $(OPTIMIZED_TEST) simulated_force
	HOLDFAST_SEEDS=0..10000 $(OPTIMIZED_TEST) simulated_corners
	HOLDFAST_SEEDS=0..10000 $(OPTIMIZED_TEST) simulated_restores

fuzz: setup
	HOLDFAST_SEEDS=$(or $(HOLDFAST_SEEDS),0..10000) $(OPTIMIZED_TEST) ::fuzz:: -- --show-output

lint: lint-source lint-rendered

lint-source: setup $(VENV)/installed
	cargo fmt --check
	cargo clippy --locked --all-targets -- --deny warnings
	shellcheck --external-sources $(SHELL_FILES)
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy --strict --cache-dir $(TARGET)/mypy lab/observer bats/compare bats/helpers tests/rules
	$(VENV)/bin/mypy --strict --cache-dir $(TARGET)/mypy bats/peers
	tests/rules/remove.py --check

lint-rendered: release
	$(HOLDFAST) render --check

unit: setup
	cargo test --locked
	python3 -B -m unittest discover --start-directory lab/observer --top-level-directory lab

HEAVY = $(filter $(HEAVY_TESTS),$(TESTS))
LIGHT = $(filter $(TESTS),$(LONG_TESTS)) $(filter-out $(HEAVY_TESTS) $(LONG_TESTS),$(TESTS))
BATS = $(AS_ROOT) bats --timing --print-output-on-failure $(if $(ONLY),--filter '$(ONLY)',--filter-tags '!long')

nodes: release
	status=0; \
	$(if $(HEAVY),$(BATS) $(HEAVY) || status=1;) \
	$(if $(strip $(LIGHT)),$(BATS) $(if $(filter-out 1,$(LABS)),--jobs $(LABS) --no-parallelize-within-files) $(LIGHT) || status=1;) \
	exit $$status

release: setup
	cargo build --locked --release

images: setup
	for suite in trixie bookworm; do $(AS_ROOT) lab/lab image $$suite || exit; done

setup:
	@bats/setup

$(VENV)/installed: bats/requirements.txt | setup
	python3 -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --disable-pip-version-check --requirement $<
	touch $@
