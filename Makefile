# See docs/contributing/testing.md. The lab needs root, and gets it through sudo; nothing else does.

TARGET := $(abspath $(or $(CARGO_TARGET_DIR),target))
HOLDFAST := $(TARGET)/release/holdfast
VENV := $(TARGET)/venv
# `make released` runs this code beside that of 0.2.0.
RELEASED := $(TARGET)/released-0f7443a/target/release/holdfast
TESTS ?= $(wildcard bats/*.bats)
# These must act within a fraction of a second, so they run beside nothing but each other.
PUNCTUAL_TESTS := bats/restart.bats bats/takeover.bats bats/takeover-corners.bats
# This one loads the processors, and runs alone.
HEAVY_TESTS := bats/large.bats
# These take longest, so they start first and no lab is left to finish alone.
LONG_TESTS := $(foreach name,member-states sequences rehearse debhelper forming archive migrating incidents reconfigure wireguard secured-etcd gate-doubts units two-machines upgrade runbook forced inspect reboot gateway patroni,bats/$(name).bats)
# This many test files run side by side, each in a lab of its own. Four keep two processors busy.
LABS ?= 4

# sudo clears the environment, so the lab's settings go on its command line.
LAB_SETTINGS = $(foreach name,HOLDFAST LAB_CACHE REPEATS JOURNAL_LINES FAULTS SEED SPAN SUITE SUITES ACCEL ETCD_FROM UBUNTU_MIRROR,$(if $($(name)),$(name)='$($(name))'))
AS_ROOT = $(if $(filter 0,$(shell id -u)),,sudo) env $(LAB_SETTINGS)

# This finds every file that its first line shows to be shell, whatever it is called.
SHELL_FILES = $(shell find .ci bats debian lab overlay-* -type f -exec \
	awk 'FNR == 1 && /^.(!.*[\/ ](sh|bash|bats)( |$$)| shellcheck shell=)/ { print FILENAME } { nextfile }' {} +)

# This keeps the overflow checks, and most of the dependencies that `cargo test` has built. The gate's
# histories spend their time in tokio.
OPTIMIZED_TEST := cargo test --locked --lib $(foreach crate,holdfast tokio,\
	$(foreach setting,opt-level=3 debug-assertions=false codegen-units=1 incremental=false,\
	--config profile.dev.package.$(crate).$(setting)))

.PHONY: demo test long bench soak sequences vm peers released installs simulate fuzz lint lint-source lint-rendered unit nodes lab-build release images setup
.NOTPARALLEL:

# These run the build of the profile "lab". All that measures or ships runs the release.
nodes long sequences lint-rendered: HOLDFAST := $(TARGET)/lab/holdfast

demo: release
	$(AS_ROOT) bats/demo

# The first tests on nodes leave the processors mostly idle, so the rest runs meanwhile.
test: setup $(VENV)/installed
	nice -n 19 $(MAKE) images & images=$$!; \
	$(MAKE) lint-rendered; status=$$?; \
	chrt --idle 0 $(MAKE) lint-source unit >$(TARGET)/lint-unit.log 2>&1 & rest=$$!; \
	wait $$images && test $$status = 0 && $(MAKE) nodes || status=1; \
	wait $$rest || status=1; \
	cat $(TARGET)/lint-unit.log; \
	exit $$status

# These tests fetch and install a large part of a Debian release.
long: lab-build
	$(AS_ROOT) bats --timing --print-output-on-failure --filter-tags long --jobs 2 --no-parallelize-within-files $(TESTS)

bench: release
	$(AS_ROOT) bats/bench/run $(PARTS)
	HOLDFAST=$(HOLDFAST) bats/bench/render

soak: release
	$(AS_ROOT) $(if $(filter-out file,$(origin LABS)),LABS=$(LABS)) bats/soak

# The seeds follow each other, and a failure prints its own.
sequences: SEED ?= $(shell date +%s)
sequences: lab-build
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

released: release $(RELEASED)
	$(AS_ROOT) RELEASED=$(RELEASED) bats --timing --print-output-on-failure bats/released

# Each of these compiles holdfast again, in a folder under target/.
installs: release
	bats/setup gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user
	bats --timing --print-output-on-failure bats/installs/compiled.bats
	$(AS_ROOT) bats --timing --print-output-on-failure bats/installs/packaged.bats $(if $(UBUNTU_MIRROR),bats/installs/ubuntu.bats)

$(TARGET)/released-%/target/release/holdfast: | setup
	mkdir -p $(TARGET)/released-$*
	git archive --output $(TARGET)/released-$*/source.tar $*
	cd $(TARGET)/released-$* && tar -xf source.tar && cargo build --locked --release --target-dir target

# Shows that the simulator can fail, and then runs a million histories with the UDP port open and a
# million with it closed.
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
	cargo clippy --locked --profile lab --all-targets -- --deny warnings
	shellcheck --external-sources $(SHELL_FILES)
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy --strict --cache-dir $(TARGET)/mypy lab/observer bats/compare bats/helpers tests/rules
	$(VENV)/bin/mypy --strict --cache-dir $(TARGET)/mypy bats/peers
	tests/rules/remove.py --check

lint-rendered: lab-build
	$(HOLDFAST) render --check

# Optimizing the library's own tests would take longer than running them.
unit: setup
	cargo test --locked --profile lab --lib $(foreach setting,opt-level=0 debug-assertions=true,--config profile.lab.package.holdfast.$(setting))
	cargo test --locked --profile lab --bins --test '*'
	cargo test --locked --profile lab --doc
	python3 -B -m unittest discover --start-directory lab/observer --top-level-directory lab

LIGHT = $(filter $(TESTS),$(LONG_TESTS)) $(filter-out $(PUNCTUAL_TESTS) $(HEAVY_TESTS) $(LONG_TESTS),$(TESTS))
# $(call side_by_side,FILES)
side_by_side = $(if $(strip $1),$(AS_ROOT) bats --timing --print-output-on-failure \
	$(if $(ONLY),--filter '$(ONLY)',--filter-tags '!long') \
	$(if $(filter-out 1,$(LABS)),--jobs $(LABS) --no-parallelize-within-files) $1 || status=1;)

nodes: lab-build
	status=0; \
	$(call side_by_side,$(filter $(PUNCTUAL_TESTS),$(TESTS))) \
	$(call side_by_side,$(filter $(HEAVY_TESTS),$(TESTS))) \
	$(call side_by_side,$(LIGHT)) \
	exit $$status

# A test among the targets gives the dependencies the features that `make unit` needs of them.
lab-build: setup
	$(if $(filter command line,$(origin HOLDFAST)),,cargo build --locked --profile lab --bins --test layout)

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
