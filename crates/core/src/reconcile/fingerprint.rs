//! The fingerprint of a finding, under which its acceptance is stored.
//!
//! The hash input is a stored format: any change to it reopens every accepted difference.

use serde::Serialize;
use sha2::{Digest, Sha256};

use super::{Finding, MatchKind};

/// The fields are encoded in declaration order.
#[derive(Serialize)]
struct ComparisonInput<'a> {
    #[serde(rename = "agrees")]
    is_match: bool,
    field: &'a str,
    #[serde(rename = "ours")]
    expected: Option<&'a str>,
    #[serde(rename = "theirs")]
    actual: Option<&'a str>,
}

impl Finding {
    /// Hashes the name of the `reconciliation`, and the finding's key, match kind, target ids and
    /// values.
    pub fn compute_fingerprint(&self, reconciliation: &str) -> Vec<u8> {
        Sha256::digest(encode_hash_input(self, reconciliation)).to_vec()
    }
}

fn encode_hash_input(finding: &Finding, reconciliation: &str) -> String {
    let match_kind = match finding.match_kind {
        MatchKind::Equal => "equal",
        MatchKind::SourceOnly => "source_only",
        MatchKind::TargetOnly => "target_only",
        MatchKind::Different => "different",
        MatchKind::Duplicate => "duplicate",
    };
    let mut target_ids: Vec<_> = finding.target_ids.iter().collect();
    target_ids.sort();
    let comparisons: Vec<_> = (finding.values.iter())
        .map(|comparison| ComparisonInput {
            is_match: comparison.is_match,
            field: &comparison.field,
            expected: comparison.expected.as_deref(),
            actual: comparison.actual.as_deref(),
        })
        .collect();
    serde_json::to_string(&(reconciliation, &finding.key, match_kind, target_ids, comparisons))
        .expect("strings and booleans serialize to JSON")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        reconcile::{Cause, FindingStatus},
        value::comparison::Comparison,
    };

    fn create_finding(key: &str, match_kind: MatchKind, actual: [Option<&str>; 2]) -> Finding {
        let values = [("amount", "10.00"), ("currency", "EUR")].into_iter().zip(actual);
        let values = values.map(|((field, expected), actual)| Comparison {
            field: field.into(),
            expected: Some(expected.into()),
            actual: actual.map(String::from),
            is_match: actual == Some(expected),
        });
        Finding {
            key: key.into(),
            match_kind,
            cause: Cause::Unexplained,
            status: FindingStatus::Unresolved,
            note: String::new(),
            time: None,
            state: None,
            target_ids: vec![],
            values: values.collect(),
            acceptance: None,
            amounts: vec![],
        }
    }

    #[test]
    fn fingerprints_equal_those_of_released_version() {
        let actual = [Some("9.00"), Some("EUR")];
        let mut different =
            create_finding("order-difference-accepted", MatchKind::Different, actual);
        different.target_ids.push("496082000000000005".into());
        assert_eq!(
            hex::encode(different.compute_fingerprint("invoices")),
            "0cecc2e7d0b96bc00d0a5748a3a21f04c113efff130a5b3bf043e2e1d6769003"
        );
        let source_only = create_finding("order-unmapped", MatchKind::SourceOnly, [None; 2]);
        assert_eq!(
            hex::encode(source_only.compute_fingerprint("invoices")),
            "e2cf7467daa096d9b72d2abb03091486f278401da7399f0b00e0a50f54f3e2e6"
        );
    }

    #[test]
    fn hash_input_sorts_target_ids_and_escapes_strings() {
        let mut finding = create_finding("é\"\n", MatchKind::Duplicate, [None; 2]);
        finding.values.clear();
        finding.target_ids = vec!["9".into(), "10".into()];
        assert_eq!(
            encode_hash_input(&finding, "invoices"),
            r#"["invoices","é\"\n","duplicate",["10","9"],[]]"#
        );
    }
}
