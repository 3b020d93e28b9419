#!/bin/sh
# Removes one safeguard at a time from a copy of the source. The fault campaign must fail for each.
set -eu
copy=$PWD/target/mutants
rm -rf "$copy"
mkdir -p "$copy"
git ls-files | tar -cf - -T - | tar -xf - -C "$copy"
export CARGO_TARGET_DIR="$PWD/target"
cd "$copy"

test_mutant() {
    cp "$2" original
    sed -i "$3" "$2"
    if cmp -s "$2" original; then echo "$1: the sed pattern does not match" && exit 1; fi
    cargo test --quiet --locked --workspace --test end_to_end --no-run 2>/dev/null
    if RUST_BACKTRACE=0 cargo test --locked --workspace --test end_to_end short_campaign >log 2>&1; then
        echo "without $1: NOT CAUGHT" && exit 1
    fi
    echo "without $1: $(grep -m1 -o 'violates [a-z ]*' log || grep -A1 -m1 panicked log | tail -n 1 | cut -c1-100)"
    cp original "$2"
}

test_mutant "the write intent" crates/core/src/machine/recovery.rs '/self.mark_in_doubt_unless_existing(lease_end/d'
test_mutant "the fence" crates/store/src/queue/apply.sql 's/ and seq = c.fence_seq and leased_by is not distinct from c.worker//'
test_mutant "the key window" crates/core/src/machine/resend.rs 's/send_ends_at < first_intent_at + /true || &/'
