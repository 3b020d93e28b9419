//! Tests a parser with seeded mutations of valid input. Only tests depend on this crate.

use std::{cell::Cell, fmt};

use proptest::{
    collection::vec,
    prelude::*,
    sample::{Index, select},
    test_runner::{Config, RngSeed, TestRunner},
};

const DEFAULT_ROUNDS: u32 = 10_000;
const TOKENS: &str = "{{ }} ( ) [ ] ' \" \\ | . , ; = - / * ~ < > 0 1e999 99999999999999999999 0.000001 é \u{feff} \u{2028} \0 \n \r \t null if else not";

/// The input of a parser. `Debug` prints it as an escaped string.
struct Input(Vec<u8>);

impl fmt::Debug for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "b\"{}\"", self.0.escape_ascii())
    }
}

/// Calls `parse`, which returns whether it accepted its input, on `FUZZ_ROUNDS / round_divisor`
/// mutations of `samples`.
///
/// # Panics
///
/// With the shrunk input if `parse` panics, or if it accepts every input or none.
pub fn fuzz_parser(round_divisor: u32, samples: &[&'static str], parse: impl Fn(&[u8]) -> bool) {
    let rounds = std::env::var("FUZZ_ROUNDS")
        .map_or(DEFAULT_ROUNDS, |rounds| rounds.parse().expect("FUZZ_ROUNDS is an integer"));
    let cases = rounds / round_divisor;
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let accepted_count = Cell::new(0);
    let result = TestRunner::new(config).run(&generate_input(samples), |input| {
        let is_accepted = parse(&input.0);
        accepted_count.update(|count| count + u32::from(is_accepted));
        Ok(())
    });
    result.unwrap_or_else(|error| panic!("{error}"));
    let accepted_count = accepted_count.get();
    assert!(
        (1..cases).contains(&accepted_count),
        "{accepted_count} of {cases} inputs were accepted"
    );
}

/// Generates one of `samples` with one to three ranges of up to three bytes replaced.
fn generate_input(samples: &[&'static str]) -> impl Strategy<Value = Input> + use<> {
    let sample = select(samples.to_vec());
    let token = select(Vec::from_iter(TOKENS.split(' ')));
    let replacement = prop_oneof![
        1 => Just(Vec::<u8>::new()),
        1 => any::<u8>().prop_map(|byte| vec![byte]),
        3 => token.clone().prop_map(|token| token.as_bytes().to_vec()),
        2 => (sample.clone(), any::<Index>()).prop_map(|(sample, start)| {
            sample.bytes().skip(start.index(sample.len())).take(12).collect::<Vec<_>>()
        }),
        1 => token.prop_map(|token| token.repeat(3000).into_bytes()),
    ];
    (sample, vec((any::<Index>(), 0..4_usize, replacement), 1..4)).prop_map(|(sample, edits)| {
        let mut input = sample.as_bytes().to_vec();
        for (start, length, replacement) in edits {
            let start = start.index(input.len() + 1);
            input.splice(start..input.len().min(start + length), replacement);
        }
        Input(input)
    })
}
