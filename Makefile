# Each target does its own set-up. None starts or enables a service, or touches this machine's network.

CARGO ?= cargo
BIN := $(or $(CARGO_TARGET_DIR),target)/release
FABRIC_LAB_CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/fabricbgpd
export PATH := $(PATH):$(FABRIC_LAB_CACHE)/tshark/bin

.PHONY: build deb sonic demo peers test kernels matrix chaos bench bench-tenants images interop topologies lint

build:
	@scripts/setup demo
	$(CARGO) build --release --locked

deb: build
	@packaging/build-deb $(BIN) $(BIN)/../deb

# The switch's container has another C library than this machine, so the programs are static.
SONIC_TARGET ?= x86_64-unknown-linux-gnu
sonic:
	@scripts/setup demo
	RUSTFLAGS="-C target-feature=+crt-static -C strip=symbols" $(CARGO) build --release --locked \
		--target $(SONIC_TARGET) --bin fabricbgpd --bin fabricctl --bin fabric-sonic
	mkdir -p $(BIN)
	tar -czf $(BIN)/../fabricbgpd-sonic.tar.gz -C $(CURDIR)/packaging/sonic . \
		-C $(abspath $(BIN)/../$(SONIC_TARGET)/release) fabricbgpd fabricctl fabric-sonic

demo: build
	$(BIN)/fabric-gen lab demo examples/small.yaml

# FRR, BIRD, GoBGP and ExaBGP for the lab, unpacked into FABRIC_LAB_CACHE.
peers:
	@scripts/setup peers

# Most tests wait on daemons, so more of them than there are cores can run at once.
test:
	@scripts/setup test
	$(CARGO) build --release --locked --bins --examples --tests
	RUST_TEST_THREADS=$${RUST_TEST_THREADS:-4} $(CARGO) test --release --locked --no-fail-fast
ifneq ($(wildcard ../shared/captures),)
	$(CARGO) test --release --locked --lib --test fabric -- --ignored wire::tests::captures:: replay::
endif

# The tests that depend on the kernel, on Debian's kernels under QEMU. KERNEL_TESTS=short runs a few.
KERNELS ?= 5.10 6.1 6.12
KERNEL_TESTS ?= full
# It builds just what `test` does. Without the tests' dependencies, cargo would compile it all anew.
kernels:
	@scripts/setup test
	$(CARGO) build --release --locked --bins --examples --tests
	KERNELS="$(KERNELS)" $(CARGO) test --release --locked --test fabric \
		--config 'target."cfg(all())".runner = "$(CURDIR)/scripts/kernels"' -- $(KERNEL_TESTS)

# Every interop scenario against every peer, in network namespaces.
matrix: build peers
	$(CARGO) build --release --locked --example interop
	$(BIN)/examples/interop matrix

# CHAOS_FAULTS and CHAOS_SEED choose the length and the story.
chaos: build
	$(CARGO) test --release --locked --test fabric chaos -- --nocapture

images: build
	scripts/images

# The matrix in namespaces and in containers, and then the ready containerlab topologies.
interop: matrix images topologies
	$(BIN)/examples/interop matrix --containers
	$(BIN)/examples/interop topologies interop/containerlab/*.yaml

topologies: build
	for intent in interop/containerlab/*.yaml; do \
		rm -rf "$${intent%.yaml}" && $(BIN)/fabric-gen build "$$intent" --out "$${intent%.yaml}" || exit; \
	done

# ARGS=--quick takes a few minutes. ARGS=--help lists the rest.
bench: build peers
	$(CARGO) bench --locked --bench bench -- $(ARGS)

# The work that needs VRF devices, on Debian's kernel under QEMU.
bench-tenants: build peers
	GUEST_SECONDS=3600 $(CARGO) bench --locked --bench bench \
		--config 'target."cfg(all())".runner = ["$(CURDIR)/scripts/guest", "6.1"]' -- --only tenants,tenants-cut --peers frr10

lint:
	$(CARGO) fmt --all --check
	$(CARGO) clippy --locked --workspace --all-targets -- -D warnings
	git grep -lE '^#!/(usr/)?bin/(env )?(ba)?sh' -- ':!*.j2' ':!*.rs' ':!*.md' ':!config-templates' | xargs shellcheck
