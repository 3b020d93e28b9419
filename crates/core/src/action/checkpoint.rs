//! The state of an open action, and the checkpoint that it persists between requests.

use std::{collections::BTreeMap, time::Duration};

use serde_json::{Map, Value};

use super::{
    remote::RemoteState,
    state::{Reason, State},
};
use crate::contract::step::{Step, WorkKind};
use crate::{contract::lookup::LookupCursor, value::time::Timestamp};

#[derive(Clone, Debug)]
pub struct ActionState {
    pub state: State,
    pub reason: Option<Reason>,
    /// The time at which the action entered `state`.
    pub state_entered_at: Timestamp,
    /// Incremented on every change. Together with the worker's id, it fences each update.
    pub seq: i32,
    pub attempt_count: u32,

    pub schedule: Schedule,
    /// The sequence number of the first write intent, whose history entry stores the request.
    pub first_intent_seq: Option<i32>,
    pub checkpoint: Checkpoint,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Schedule {
    Now,
    At(Timestamp),
    /// A worker holds the lease until this time.
    Leased(Timestamp),
    /// Not scheduled: only a decision or another action advances it.
    Never,
}

/// What an open action persists between requests. A reset replaces a whole member, and never
/// `remote`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Checkpoint {
    pub remote: RemoteState,
    pub phase: Phase,
    pub intent: WriteIntent,
    pub inputs: RenderInputs,
    pub preconditions: Preconditions,
    pub approval: Approval,
    pub retry: RetryState,
}

/// The next request that an action needs, with the state that exists only for that request.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Phase {
    Fetch,
    /// A check before the write.
    PreCheck,
    Probe,
    #[default]
    Write,
    /// The cursor is `None` until the first page is requested.
    Lookup(Option<LookupCursor>),
    ReadBack,
    /// A check after the object was found. Once all pass, the action is verified with this reason.
    PostCheck(Reason),
}

impl Phase {
    pub fn get_step(&self) -> Step {
        match self {
            Self::Fetch => Step::Fetch,
            Self::PreCheck | Self::PostCheck(_) => Step::Check,
            Self::Probe => Step::Probe,
            Self::Write => Step::Write,
            Self::Lookup(_) => Step::LookUp,
            Self::ReadBack => Step::ReadBack,
        }
    }

    /// Returns the same phase at its start, which for a lookup is the first page.
    pub fn to_start(&self) -> Self {
        match self {
            Self::Lookup(_) => Self::Lookup(None),
            phase => phase.clone(),
        }
    }
}

/// What the resend rules need to know about the recorded write intents.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct WriteIntent {
    /// The sequence number of the latest write intent, if it is not the first.
    pub latest_seq: Option<i32>,
    /// The time of the first write intent and the key's validity window, if that request had an
    /// idempotency key.
    pub key_window: Option<(Timestamp, Duration)>,
    /// The hash of the lookups as rendered for the request in the write intent.
    pub lookup_hash: Option<String>,
}

/// Everything besides the action itself that determines its write request.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RenderInputs {
    /// The results of the operation's reads. They are retained so that later lookups search for the
    /// same values.
    pub reads: Map<String, Value>,
    /// The target ids of the action's predecessors, by the payload field that receives each.
    pub predecessor_ids: BTreeMap<String, String>,
    /// The payload fields that a rule's `retry_without` has removed.
    pub omitted_fields: Vec<String>,
    /// The number of times that the write was rendered again from new data.
    pub rerender_count: u32,
    /// A batch that contained the action was rejected as a whole, so it is sent in a batch of one.
    pub is_unbatched: bool,
}

/// The results of the checks and of the lookup before a write. They outlive the phase that produced
/// them, until they expire.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Preconditions {
    /// The checks that have passed before the write or, in [`Phase::PostCheck`], after it.
    pub passed_checks: Vec<String>,
    pub checked_at: Option<Timestamp>,
    /// The last time at which the source was confirmed to have the action's version.
    pub source_checked_at: Option<Timestamp>,
    /// The source was read a second time for this write, because the first read was too old.
    pub is_source_reconfirmed: bool,
    /// The time at which the lookup before the first write found no match.
    pub lookup_at: Option<Timestamp>,
}

/// What reviewers and reconciliations have allowed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Approval {
    /// A reviewer or a reconciliation has released this payload for sending.
    pub is_released: bool,
    /// The time at which the action started to wait for a reconciliation.
    pub proposed_at: Option<Timestamp>,
    /// The checks that a reviewer has overridden.
    pub overridden_checks: Vec<String>,
    /// A reviewer has made a decision that lets the action continue.
    pub is_decided: bool,
}

/// The counters behind the backoff and the retry limits.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RetryState {
    /// The number of backoffs since the action last advanced, which is the backoff exponent.
    pub backoff_count: u32,
    /// Time spent on failed attempts and their backoff. Holds and budgets do not add to it.
    pub duration: Duration,
    /// The time since which reads for this action have been inconclusive.
    pub inconclusive_since: Option<Timestamp>,
    /// The number of leases that expired during a write. Those attempts do not count towards the
    /// attempt limit.
    pub expired_lease_count: u32,
    pub crash_counter: Option<CrashCounter>,
}

/// Counts worker crashes on an action, the last of them during `step`. It is cleared when a request
/// for that step is recorded.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CrashCounter {
    pub step: Step,
    pub expired_lease_count: u32,
}

impl ActionState {
    pub fn get_step(&self) -> Step {
        self.checkpoint.phase.get_step()
    }

    pub fn get_target_id(&self) -> Option<&str> {
        self.checkpoint.remote.get_target_id()
    }

    pub fn get_last_intent_seq(&self) -> Option<i32> {
        self.checkpoint.intent.latest_seq.or(self.first_intent_seq)
    }

    /// Returns whether the action has no further transitions, so that its queue row is deleted.
    pub fn is_closed(&self) -> bool {
        self.state.is_resolved()
            || matches!(
                self.reason,
                Some(Reason::Acknowledged | Reason::Declined | Reason::Corrected)
            )
    }

    /// Returns whether the object may exist at the provider. If so, the action must not enter a
    /// state that implies no effect.
    pub fn may_exist(&self) -> bool {
        self.checkpoint.remote != RemoteState::Unsent
    }

    /// Returns whether the action is in doubt only because of a restore: this ledger has no write
    /// intent for it, and a lookup or a reviewer found no object.
    pub fn is_absent_after_restore(&self) -> bool {
        self.first_intent_seq.is_none()
            && self.checkpoint.remote.get_unknown_outcome().is_some_and(|unknown_outcome| {
                unknown_outcome.is_confirmed_absent || unknown_outcome.is_resend_authorized
            })
    }

    /// Returns whether workers crashed at least twice on the next request, which must then run in
    /// isolation.
    pub fn needs_isolation(&self) -> bool {
        self.checkpoint.retry.crash_counter.is_some_and(|crashes| {
            crashes.expired_lease_count >= 2 && crashes.step == self.get_step()
        })
    }

    pub fn get_work_kind(&self) -> WorkKind {
        match (self.state, self.get_step()) {
            (State::Received, _) => WorkKind::Dependencies,
            _ if self.reason.is_some_and(Reason::is_blocked_by_dependency) => {
                WorkKind::Dependencies
            }
            (State::NeedsReview, Step::Write) => WorkKind::Write,
            (State::NeedsReview, _) => WorkKind::Recheck,
            (State::WriteUnconfirmed, _) => WorkKind::Verification,
            _ => WorkKind::Write,
        }
    }
}
