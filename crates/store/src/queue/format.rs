//! The stored format of `queue.checkpoint`. Released rows and the SQL functions in
//! `migrations/definitions` use these keys, so they must not change. Default values are omitted.

use std::{borrow::Cow, collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use sluis_core::{
    action::{
        checkpoint::{
            Approval, Checkpoint, CrashCounter, Phase, Preconditions, RenderInputs, RetryState,
            WriteIntent,
        },
        remote::{PriorState, RemoteState, UnknownOutcome},
        state::Reason,
    },
    contract::{
        lookup::{LookupCursor, LookupHit, MatchResult},
        step::Step,
    },
    value::time::Timestamp,
};

use crate::to_json;

#[derive(Debug, thiserror::Error)]
pub enum CheckpointError {
    #[error("invalid checkpoint: {0}")]
    Json(#[from] serde_json::Error),
    #[error("invalid checkpoint: `hearsay` is true, but the column `target_id` is null")]
    MissingTargetId,
}

/// Returns the value of the column `checkpoint`. The target id has its own column.
pub fn encode_checkpoint(checkpoint: &Checkpoint) -> Option<String> {
    let stored = StoredCheckpoint::from(checkpoint);
    (!is_default(&stored)).then(|| to_json(&stored))
}

/// Decodes the columns `checkpoint` and `target_id`.
pub fn decode_checkpoint(
    json: Option<&str>,
    target_id: Option<String>,
) -> Result<Checkpoint, CheckpointError> {
    let stored = json.map(serde_json::from_str).transpose()?.unwrap_or_default();
    StoredCheckpoint { target_id, ..stored }.try_into()
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Borrows from the [`Checkpoint`] when encoding, which every transition does.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct StoredCheckpoint<'a> {
    /// The column `target_id`. Set only when decoding.
    #[serde(skip)]
    target_id: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    step: StoredStep,
    #[serde(rename = "waits", skip_serializing_if = "is_default")]
    backoff_count: u32,
    #[serde(rename = "age", skip_serializing_if = "is_default")]
    retry_duration: Duration,
    #[serde(rename = "later_mark", skip_serializing_if = "is_default")]
    latest_intent_seq: Option<i32>,
    #[serde(rename = "key", skip_serializing_if = "is_default")]
    key_window: Option<(Timestamp, Duration)>,
    #[serde(skip_serializing_if = "is_default")]
    lookup_hash: Option<Cow<'a, str>>,
    #[serde(rename = "doubt", skip_serializing_if = "is_default")]
    unknown_outcome: Option<StoredUnknownOutcome>,
    #[serde(skip_serializing_if = "is_default")]
    exists: bool,
    #[serde(rename = "fruitless_since", skip_serializing_if = "is_default")]
    inconclusive_since: Option<Timestamp>,
    #[serde(rename = "search", skip_serializing_if = "is_default")]
    lookup_cursor: Option<StoredLookupCursor<'a>>,
    #[serde(rename = "looked_at", skip_serializing_if = "is_default")]
    lookup_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    reads: Cow<'a, Map<String, Value>>,
    #[serde(rename = "checked", skip_serializing_if = "is_default")]
    passed_checks: Cow<'a, [String]>,
    #[serde(skip_serializing_if = "is_default")]
    checked_at: Option<Timestamp>,
    #[serde(rename = "waived", skip_serializing_if = "is_default")]
    overridden_checks: Cow<'a, [String]>,
    #[serde(rename = "released", skip_serializing_if = "is_default")]
    is_released: bool,
    #[serde(skip_serializing_if = "is_default")]
    proposed_at: Option<Timestamp>,
    #[serde(rename = "current_at", skip_serializing_if = "is_default")]
    source_checked_at: Option<Timestamp>,
    #[serde(rename = "reconfirmed", skip_serializing_if = "is_default")]
    is_source_reconfirmed: bool,
    #[serde(rename = "redone", skip_serializing_if = "is_default")]
    rerender_count: u32,
    #[serde(rename = "proof", skip_serializing_if = "is_default")]
    verification: Option<Reason>,
    #[serde(rename = "given", skip_serializing_if = "is_default")]
    predecessor_ids: Cow<'a, BTreeMap<String, String>>,
    #[serde(skip_serializing_if = "is_default")]
    omitted_fields: Cow<'a, [String]>,
    #[serde(rename = "unbatched", skip_serializing_if = "is_default")]
    is_unbatched: bool,
    #[serde(rename = "deaths", skip_serializing_if = "is_default")]
    expired_lease_count: u32,
    #[serde(rename = "suspicion", skip_serializing_if = "is_default")]
    crash_counter: Option<StoredCrashCounter>,
    #[serde(rename = "decided", skip_serializing_if = "is_default")]
    is_decided: bool,
    #[serde(rename = "hearsay", skip_serializing_if = "is_default")]
    is_asserted: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum StoredStep {
    #[default]
    Write,
    LookUp,
    ReadBack,
    Fetch,
    Probe,
    Check,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct StoredUnknownOutcome {
    #[serde(rename = "only_mark")]
    intent_seq: Option<i32>,
    #[serde(rename = "ended")]
    ended_at: Timestamp,
    #[serde(rename = "absent")]
    is_confirmed_absent: bool,
    #[serde(rename = "released")]
    is_resend_authorized: bool,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct StoredCrashCounter {
    step: StoredStep,
    #[serde(rename = "deaths")]
    expired_lease_count: u32,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct StoredLookupCursor<'a> {
    #[serde(rename = "began")]
    started_at: Timestamp,
    #[serde(rename = "lookup")]
    lookup_index: usize,
    #[serde(rename = "pages")]
    page_count: u32,
    #[serde(rename = "next")]
    next_page: Option<Cow<'a, str>>,
    #[serde(rename = "previous")]
    previous_page_hash: Option<Cow<'a, str>>,
    hits: Vec<StoredLookupHit<'a>>,
    #[serde(rename = "saw_lookalike")]
    has_inexact_match: bool,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct StoredLookupHit<'a> {
    target_id: Option<Cow<'a, str>>,
    #[serde(rename = "fit")]
    match_result: StoredMatchResult<'a>,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum StoredMatchResult<'a> {
    Matches,
    #[serde(rename = "nearly")]
    WithinTolerance(Cow<'a, str>),
    Pending,
    Differs(Cow<'a, str>),
}

impl<'a> From<&'a Checkpoint> for StoredCheckpoint<'a> {
    fn from(checkpoint: &'a Checkpoint) -> Self {
        let Checkpoint { remote, phase, intent, inputs, preconditions, approval, retry } =
            checkpoint;
        Self {
            target_id: None,
            step: phase.get_step().into(),
            lookup_cursor: match phase {
                Phase::Lookup(cursor) => cursor.as_ref().map(Into::into),
                _ => None,
            },
            verification: match phase {
                Phase::PostCheck(reason) => Some(*reason),
                _ => None,
            },
            unknown_outcome: remote.get_unknown_outcome().map(|outcome| StoredUnknownOutcome {
                intent_seq: outcome.intent_seq,
                ended_at: outcome.ended_at,
                is_confirmed_absent: outcome.is_confirmed_absent,
                is_resend_authorized: outcome.is_resend_authorized,
            }),
            exists: remote.is_existing(),
            is_asserted: remote.is_asserted(),
            latest_intent_seq: intent.latest_seq,
            key_window: intent.key_window,
            lookup_hash: intent.lookup_hash.as_deref().map(Cow::Borrowed),
            reads: Cow::Borrowed(&inputs.reads),
            predecessor_ids: Cow::Borrowed(&inputs.predecessor_ids),
            omitted_fields: Cow::Borrowed(&inputs.omitted_fields),
            rerender_count: inputs.rerender_count,
            is_unbatched: inputs.is_unbatched,
            passed_checks: Cow::Borrowed(&preconditions.passed_checks),
            checked_at: preconditions.checked_at,
            source_checked_at: preconditions.source_checked_at,
            is_source_reconfirmed: preconditions.is_source_reconfirmed,
            lookup_at: preconditions.lookup_at,
            is_released: approval.is_released,
            proposed_at: approval.proposed_at,
            overridden_checks: Cow::Borrowed(&approval.overridden_checks),
            is_decided: approval.is_decided,
            backoff_count: retry.backoff_count,
            retry_duration: retry.duration,
            inconclusive_since: retry.inconclusive_since,
            expired_lease_count: retry.expired_lease_count,
            crash_counter: retry.crash_counter.map(|counter| StoredCrashCounter {
                step: counter.step.into(),
                expired_lease_count: counter.expired_lease_count,
            }),
        }
    }
}

impl TryFrom<StoredCheckpoint<'_>> for Checkpoint {
    type Error = CheckpointError;

    fn try_from(stored: StoredCheckpoint) -> Result<Self, CheckpointError> {
        let unknown_outcome = stored.unknown_outcome.map(|outcome| UnknownOutcome {
            intent_seq: outcome.intent_seq,
            ended_at: outcome.ended_at,
            is_confirmed_absent: outcome.is_confirmed_absent,
            is_resend_authorized: outcome.is_resend_authorized,
        });
        let target_id = stored.target_id;
        let remote = match (stored.exists, unknown_outcome, stored.is_asserted) {
            // Earlier versions left `hearsay` set after a late response had ended the doubt.
            (false, None, _) => RemoteState::Unsent,
            (false, Some(outcome), false) => RemoteState::Unknown(outcome),
            (false, Some(outcome), true) => RemoteState::Asserted {
                target_id: target_id.ok_or(CheckpointError::MissingTargetId)?,
                prior: PriorState::Unknown(outcome),
            },
            (true, _, false) => RemoteState::Exists { target_id, unknown_outcome },
            (true, _, true) => RemoteState::Asserted {
                target_id: target_id.ok_or(CheckpointError::MissingTargetId)?,
                prior: PriorState::Exists(unknown_outcome),
            },
        };
        Ok(Self {
            remote,
            phase: match stored.step {
                StoredStep::Write => Phase::Write,
                StoredStep::LookUp => Phase::Lookup(stored.lookup_cursor.map(Into::into)),
                StoredStep::ReadBack => Phase::ReadBack,
                StoredStep::Fetch => Phase::Fetch,
                StoredStep::Probe => Phase::Probe,
                StoredStep::Check => stored.verification.map_or(Phase::PreCheck, Phase::PostCheck),
            },
            intent: WriteIntent {
                latest_seq: stored.latest_intent_seq,
                key_window: stored.key_window,
                lookup_hash: stored.lookup_hash.map(Cow::into_owned),
            },
            inputs: RenderInputs {
                reads: stored.reads.into_owned(),
                predecessor_ids: stored.predecessor_ids.into_owned(),
                omitted_fields: stored.omitted_fields.into_owned(),
                rerender_count: stored.rerender_count,
                is_unbatched: stored.is_unbatched,
            },
            preconditions: Preconditions {
                passed_checks: stored.passed_checks.into_owned(),
                checked_at: stored.checked_at,
                source_checked_at: stored.source_checked_at,
                is_source_reconfirmed: stored.is_source_reconfirmed,
                lookup_at: stored.lookup_at,
            },
            approval: Approval {
                is_released: stored.is_released,
                proposed_at: stored.proposed_at,
                overridden_checks: stored.overridden_checks.into_owned(),
                is_decided: stored.is_decided,
            },
            retry: RetryState {
                backoff_count: stored.backoff_count,
                duration: stored.retry_duration,
                inconclusive_since: stored.inconclusive_since,
                expired_lease_count: stored.expired_lease_count,
                crash_counter: stored.crash_counter.map(|counter| CrashCounter {
                    step: counter.step.into(),
                    expired_lease_count: counter.expired_lease_count,
                }),
            },
        })
    }
}

impl From<Step> for StoredStep {
    fn from(step: Step) -> Self {
        match step {
            Step::Write => Self::Write,
            Step::LookUp => Self::LookUp,
            Step::ReadBack => Self::ReadBack,
            Step::Fetch => Self::Fetch,
            Step::Probe => Self::Probe,
            Step::Check => Self::Check,
        }
    }
}

impl From<StoredStep> for Step {
    fn from(step: StoredStep) -> Self {
        match step {
            StoredStep::Write => Self::Write,
            StoredStep::LookUp => Self::LookUp,
            StoredStep::ReadBack => Self::ReadBack,
            StoredStep::Fetch => Self::Fetch,
            StoredStep::Probe => Self::Probe,
            StoredStep::Check => Self::Check,
        }
    }
}

impl<'a> From<&'a LookupCursor> for StoredLookupCursor<'a> {
    fn from(cursor: &'a LookupCursor) -> Self {
        let encode_hit = |hit: &'a LookupHit| StoredLookupHit {
            target_id: hit.target_id.as_deref().map(Cow::Borrowed),
            match_result: match &hit.match_result {
                MatchResult::Matches => StoredMatchResult::Matches,
                MatchResult::WithinTolerance(text) => {
                    StoredMatchResult::WithinTolerance(text.into())
                }
                MatchResult::Pending => StoredMatchResult::Pending,
                MatchResult::Differs(text) => StoredMatchResult::Differs(text.into()),
            },
        };
        Self {
            started_at: cursor.started_at,
            lookup_index: cursor.lookup_index,
            page_count: cursor.page_count,
            next_page: cursor.next_page.as_deref().map(Cow::Borrowed),
            previous_page_hash: cursor.previous_page_hash.as_deref().map(Cow::Borrowed),
            hits: cursor.hits.iter().map(encode_hit).collect(),
            has_inexact_match: cursor.has_inexact_match,
        }
    }
}

impl From<StoredLookupCursor<'_>> for LookupCursor {
    fn from(cursor: StoredLookupCursor) -> Self {
        let decode_hit = |hit: StoredLookupHit| LookupHit {
            target_id: hit.target_id.map(Cow::into_owned),
            match_result: match hit.match_result {
                StoredMatchResult::Matches => MatchResult::Matches,
                StoredMatchResult::WithinTolerance(text) => {
                    MatchResult::WithinTolerance(text.into())
                }
                StoredMatchResult::Pending => MatchResult::Pending,
                StoredMatchResult::Differs(text) => MatchResult::Differs(text.into()),
            },
        };
        Self {
            started_at: cursor.started_at,
            lookup_index: cursor.lookup_index,
            page_count: cursor.page_count,
            next_page: cursor.next_page.map(Cow::into_owned),
            previous_page_hash: cursor.previous_page_hash.map(Cow::into_owned),
            hits: cursor.hits.into_iter().map(decode_hit).collect(),
            has_inexact_match: cursor.has_inexact_match,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DOUBT: &str = r#""doubt":{"only_mark":1,"ended":"2024-01-09T13:05:06.535899Z","absent":true,"released":false}"#;

    /// Decodes `json`, and asserts that it encodes to the same bytes.
    fn decode_vector(json: &str, target_id: Option<&str>) -> Checkpoint {
        let checkpoint = decode_checkpoint(Some(json), target_id.map(String::from)).unwrap();
        assert_eq!(encode_checkpoint(&checkpoint).as_deref(), Some(json));
        assert_eq!(checkpoint.remote.get_target_id(), target_id);
        checkpoint
    }

    fn create_timestamp(micros: i64) -> Timestamp {
        Timestamp::from_micros(1_704_805_506_000_000 + micros)
    }

    #[test]
    fn every_key_decodes_to_its_field() {
        let json = concat!(
            r#"{"step":"check","waits":2,"age":{"secs":3,"nanos":4},"later_mark":5,"#,
            r#""key":["2024-01-09T13:05:06.000001Z",{"secs":60,"nanos":0}],"lookup_hash":"9827af2af627bb31","#,
            r#""exists":true,"fruitless_since":"2024-01-09T13:05:06.000002Z","#,
            r#""looked_at":"2024-01-09T13:05:06.000003Z","reads":{"contact":7},"checked":["paid"],"#,
            r#""checked_at":"2024-01-09T13:05:06.000004Z","waived":["stock"],"released":true,"#,
            r#""proposed_at":"2024-01-09T13:05:06.000005Z","current_at":"2024-01-09T13:05:06.000006Z","#,
            r#""reconfirmed":true,"redone":6,"proof":"read_back","given":{"invoice_id":"8"},"#,
            r#""omitted_fields":["email"],"unbatched":true,"deaths":9,"#,
            r#""suspicion":{"step":"probe","deaths":1},"decided":true}"#,
        );
        let expected = Checkpoint {
            remote: RemoteState::Exists { target_id: Some("10".into()), unknown_outcome: None },
            phase: Phase::PostCheck(Reason::ReadBack),
            intent: WriteIntent {
                latest_seq: Some(5),
                key_window: Some((create_timestamp(1), Duration::from_secs(60))),
                lookup_hash: Some("9827af2af627bb31".into()),
            },
            inputs: RenderInputs {
                reads: Map::from_iter([("contact".into(), 7.into())]),
                predecessor_ids: [("invoice_id".into(), "8".into())].into(),
                omitted_fields: vec!["email".into()],
                rerender_count: 6,
                is_unbatched: true,
            },
            preconditions: Preconditions {
                passed_checks: vec!["paid".into()],
                checked_at: Some(create_timestamp(4)),
                source_checked_at: Some(create_timestamp(6)),
                is_source_reconfirmed: true,
                lookup_at: Some(create_timestamp(3)),
            },
            approval: Approval {
                is_released: true,
                proposed_at: Some(create_timestamp(5)),
                overridden_checks: vec!["stock".into()],
                is_decided: true,
            },
            retry: RetryState {
                backoff_count: 2,
                duration: Duration::new(3, 4),
                inconclusive_since: Some(create_timestamp(2)),
                expired_lease_count: 9,
                crash_counter: Some(CrashCounter { step: Step::Probe, expired_lease_count: 1 }),
            },
        };
        assert_eq!(decode_vector(json, Some("10")), expected);
    }

    #[test]
    fn every_remote_state_matches_its_vector() {
        let outcome = UnknownOutcome {
            intent_seq: Some(1),
            ended_at: create_timestamp(535_899),
            is_confirmed_absent: true,
            is_resend_authorized: false,
        };
        let create_asserted = |prior| RemoteState::Asserted { target_id: "7".into(), prior };
        for (fields, expected) in [
            (DOUBT.into(), RemoteState::Unknown(outcome)),
            (
                format!(r#"{DOUBT},"exists":true"#),
                RemoteState::Exists { target_id: None, unknown_outcome: Some(outcome) },
            ),
            (format!(r#"{DOUBT},"hearsay":true"#), create_asserted(PriorState::Unknown(outcome))),
            (r#""exists":true,"hearsay":true"#.into(), create_asserted(PriorState::Exists(None))),
        ] {
            assert_eq!(
                decode_vector(&format!("{{{fields}}}"), expected.get_target_id()).remote,
                expected
            );
        }
    }

    #[test]
    fn every_phase_matches_its_vector() {
        for (step, expected) in [
            ("fetch", Phase::Fetch),
            ("check", Phase::PreCheck),
            ("probe", Phase::Probe),
            ("look_up", Phase::Lookup(None)),
            ("read_back", Phase::ReadBack),
        ] {
            assert_eq!(decode_vector(&format!(r#"{{"step":"{step}"}}"#), None).phase, expected);
        }
        let json = concat!(
            r#"{"step":"look_up","search":{"began":"2024-01-09T13:05:06.000001Z","lookup":1,"pages":2,"#,
            r#""next":"3","previous":"ab","hits":[{"target_id":"7","fit":"matches"},"#,
            r#"{"target_id":null,"fit":"pending"},{"target_id":"8","fit":{"nearly":"a"}},"#,
            r#"{"target_id":"9","fit":{"differs":"b"}}],"saw_lookalike":true}}"#,
        );
        let Phase::Lookup(Some(cursor)) = decode_vector(json, None).phase else {
            panic!("expected a lookup cursor");
        };
        assert_eq!((cursor.lookup_index, cursor.page_count), (1, 2));
        assert_eq!(cursor.next_page.as_deref(), Some("3"));
        assert_eq!(cursor.hits[3].match_result, MatchResult::Differs("b".into()));
    }

    #[test]
    fn default_checkpoint_is_null() {
        assert_eq!(encode_checkpoint(&Checkpoint::default()), None);
        assert_eq!(decode_checkpoint(None, None).unwrap(), Checkpoint::default());
    }

    #[test]
    fn doubt_that_sql_wrote_decodes() {
        let json = r#"{"doubt" : {"ended" : "2024-01-09T14:05:06+01:00", "absent" : false, "released" : false}}"#;
        let remote = decode_checkpoint(Some(json), None).unwrap().remote;
        assert_eq!(remote.get_unknown_outcome().unwrap().ended_at, create_timestamp(0));
    }

    #[test]
    fn unknown_key_and_assertion_without_target_id_are_errors() {
        for json in [
            r#"{"unknown_outcome":{}}"#.into(),
            format!("{{{}}}", DOUBT.replace("only_mark", "intent_seq")),
            r#"{"exists":true,"hearsay":true}"#.into(),
        ] {
            assert!(decode_checkpoint(Some(&json), None).is_err(), "{json} decoded");
        }
    }
}
