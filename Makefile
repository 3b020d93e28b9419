.PHONY: run test docs lint queries package bench peers chaos mutants outside localstripe postgres

OUTSIDE := target/outside
OUTSIDE_TESTS := OUTSIDE=$(abspath $(OUTSIDE)) cargo test --locked --workspace --test end_to_end -- --ignored --nocapture

## Runs the demo: the daemon, a temporary database and mock providers.
run: postgres
	cargo run --locked -- demo

## Runs every test. The tests start their own PostgreSQL.
test: postgres
	@deploy/install-tools.sh chromium-driver:/usr/bin/chromedriver pgbouncer:/usr/sbin/pgbouncer \
		openssl:/usr/bin/openssl postgresql-client:/usr/bin/pg_dump 'libfaketime:/usr/lib/*/faketime'
	cargo test --locked --workspace

## Regenerates docs/reference from `sluis --help` and config/reference.toml.
docs:
	UPDATE_DOCS=1 cargo test --locked --workspace --test end_to_end documentation::generated

## Checks the formatting, clippy, the shell scripts, the files in deploy, and that .sqlx is current.
lint: postgres
	@deploy/install-tools.sh shellcheck:/usr/bin/shellcheck prometheus:/usr/bin/promtool systemd:/usr/bin/systemd-analyze
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- --deny warnings
	shellcheck .ci/run deploy/*.sh tests/recovery/chaos/*.sh tests/recovery/upgrade/*.sh
	deploy/check.sh
	deploy/queries.sh --check

## Regenerates .sqlx, after a change to a SQL statement or to the schema.
queries: postgres
	deploy/queries.sh

## Builds a .deb package in target.
package:
	cargo build --locked --release --package sluis
	deploy/package.sh target/release/sluis target

## Benchmarks sluis against pg-boss (which needs Node.js 26) and graphile_worker. ONLY="drain intake" selects benchmarks.
bench: postgres peers
	cargo bench --locked --bench speed -- $(ONLY)

peers:
	mkdir -p target/peers
	cp -r tests/bench/peers/. target/peers
	cd target/peers/pg-boss && npm install --silent --ignore-scripts && npm run --silent check
	cd target/peers/graphile && cargo fmt --check && cargo build --release --target-dir ..

## Runs the long fault-injection test (SEED=7 sets its seed), a deeper state-space search, and more fuzzing.
chaos: postgres
	cargo test --locked --profile quick --workspace --test end_to_end full_campaign -- --ignored --nocapture
	SEARCH_MOVES=14 cargo test --locked --profile quick --workspace --test machine -- --nocapture
	FUZZ_ROUNDS=1000000 cargo test --locked --profile quick --workspace --lib --bins --test fuzz never_panic

## Verifies that fault injection fails without the write intent, the fence or the key window.
mutants: postgres
	tests/recovery/chaos/mutants.sh

## Tests the Stripe profile against two third-party mocks, and the HTTP API with schemathesis.
outside: postgres $(OUTSIDE)/schemathesis/installed $(OUTSIDE)/localstripe/installed $(OUTSIDE)/stateful-mock/installed
	$(OUTSIDE_TESTS) third_party::

## Tests the Stripe profile against localstripe only, which needs no Node.js.
localstripe: postgres $(OUTSIDE)/localstripe/installed
	$(OUTSIDE_TESTS) third_party::localstripe

$(OUTSIDE)/schemathesis/installed:
	python3 -m venv $(@D)
	$(@D)/bin/pip install --quiet 'schemathesis>=4,<5'
	touch $@

$(OUTSIDE)/stateful-mock/installed:
	mkdir -p $(@D)
	npm install --silent --ignore-scripts --prefix $(@D) stripe-stateful-mock@0.0.16
	touch $@

$(OUTSIDE)/localstripe/installed:
	python3 -m venv $(@D)
	$(@D)/bin/pip install --quiet localstripe==1.15.10
	touch $@

postgres:
	@deploy/install-postgres.sh
