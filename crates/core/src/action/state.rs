//! The states of an action, the legal transitions, and the reasons for a transition.

use crate::named_enum;

named_enum! {
    pub enum State {
        Received, Queued, Processing, WriteUnconfirmed, RetryWait,
        Verified, NeedsReview, Failed, Rejected, Cancelled,
    }
}

impl State {
    pub fn can_transition_to(self, next: Self) -> bool {
        use State::*;
        let successors: &[Self] = match self {
            Received => &[Queued, NeedsReview, Cancelled],
            Queued => &[Processing, Failed, Cancelled],
            Processing => &[
                WriteUnconfirmed,
                Queued,
                RetryWait,
                Verified,
                NeedsReview,
                Rejected,
                Failed,
                Cancelled,
            ],
            WriteUnconfirmed => &[Verified, RetryWait, NeedsReview, Rejected, Failed],
            RetryWait => &[Processing, NeedsReview, Failed, Cancelled],
            NeedsReview => &[Queued, WriteUnconfirmed, Verified, Rejected, Cancelled],
            Failed => &[Queued, Cancelled],
            Verified | Rejected | Cancelled => &[],
        };
        successors.contains(&next)
    }

    /// Returns whether one commit can lead to `next`: directly, or through `processing`.
    pub fn can_reach(self, next: Self) -> bool {
        self == next
            || self.can_transition_to(next)
            || (self.can_transition_to(Self::Processing)
                && Self::Processing.can_transition_to(next))
    }

    /// Returns whether the state needs no further work. A rejected action still needs its owner's
    /// attention.
    pub fn is_resolved(self) -> bool {
        matches!(self, Self::Verified | Self::Cancelled)
    }

    pub fn needs_attention(self) -> bool {
        matches!(self, Self::NeedsReview | Self::Failed | Self::Rejected)
    }

    /// Returns whether the state asserts that the write was not applied at the provider.
    pub fn implies_no_effect(self) -> bool {
        matches!(self, Self::Failed | Self::Rejected | Self::Cancelled)
    }
}

named_enum! {
    pub enum Reason {
        // Reasons for `verified`.
        ReadBack, TrustedResponse, FoundByLookup, AlreadyThere, Imported,
        // Reasons for waiting.
        AwaitingCheck, AwaitsReconciliation, AwaitsPredecessor, EarlierVersionOpen, Throttled,
        Unreachable, Unauthorized, QuotaExhausted, Withheld, LeaseLost, NotThereYet, AwaitingProof,
        Pending, KeyStillValid, ProvenAbsent, BatchRefused,
        // Reasons for review.
        CheckFailed, ReleaseRequired, PredecessorFailed, OutcomeUnknown, LookupFailed, Unconfirmed,
        TargetMismatch, DuplicateTarget, StaleWrite, TemplateError, ReadFailed, TooCostly,
        CrashesWorker, InternalError, Invalid, AttemptsExhausted, TooOld,
        // Results of a decision or of a newer version.
        Decided, Released, Declined, BookedByHand, Corrected, Restored, Acknowledged, Superseded,
        Replaced, Withdrawn,
    }
}

impl Reason {
    /// Returns whether the action is blocked by another action, and continues automatically when
    /// that one does.
    pub fn is_blocked_by_dependency(self) -> bool {
        matches!(self, Self::AwaitsPredecessor | Self::PredecessorFailed | Self::EarlierVersionOpen)
    }

    /// Returns the description and name of a built-in reason, or `name` unchanged for a custom
    /// reason.
    pub fn describe_name(name: &str) -> String {
        name.parse::<Self>()
            .map_or(name.into(), |reason| format!("{} [{name}]", reason.get_description()))
    }

    /// Returns a description of the reason for end users.
    pub fn get_description(self) -> &'static str {
        match self {
            Self::ReadBack => "it was read back from the provider and matches",
            Self::TrustedResponse => "the provider accepted it, and its response is trusted",
            Self::FoundByLookup => "a lookup found it at the provider and it matches",
            Self::AlreadyThere => "it already existed at the provider, so nothing was sent",
            Self::Imported => "it was booked before sluis took over",
            Self::Withdrawn => "it was withdrawn before it was sent",
            Self::AwaitingCheck => "one of its checks has not passed yet",
            Self::CheckFailed => "one of its checks fails",
            Self::AwaitsPredecessor => "a predecessor action is not verified yet",
            Self::PredecessorFailed => "a predecessor action did not produce the required result",
            Self::EarlierVersionOpen => "an earlier version of the same value is still open",
            Self::Throttled => "the provider throttled the request",
            Self::Unreachable => "the provider was unreachable or did not apply it",
            Self::Unauthorized => "the provider rejected the credentials",
            Self::QuotaExhausted => "the quota at the provider is exhausted",
            Self::Withheld => "the prepared request was not sent",
            Self::LeaseLost => "its lease expired before the write was sent",
            Self::NotThereYet => "it does not exist at the provider yet, so it can be written",
            Self::AwaitingProof => {
                "it appears to exist at the provider; verification is in progress"
            }
            Self::Pending => "the provider is still processing it",
            Self::KeyStillValid => "its idempotency key is still valid, so a resend is safe",
            Self::ProvenAbsent => "the lookup shows that it never arrived, so a resend is safe",
            Self::OutcomeUnknown => "it may or may not have been applied",
            Self::LookupFailed => "the lookup at the provider failed",
            Self::Unconfirmed => "the provider accepted it, but it could not be read back",
            Self::TargetMismatch => "it exists at the provider with different values",
            Self::DuplicateTarget => "more than one matching object exists at the provider",
            Self::StaleWrite => "the object at the provider was modified concurrently",
            Self::TemplateError => "the operation's templates cannot be rendered with its payload",
            Self::ReadFailed => "a read that its write depends on failed",
            Self::TooCostly => "its cost exceeds the maximum that a budget allows",
            Self::BatchRefused => {
                "its batch was rejected as a whole, so it is retried individually"
            }
            Self::CrashesWorker => "workers crashed repeatedly while processing it",
            Self::InternalError => "an internal error occurred while processing it",
            Self::Invalid => "the provider rejected its content",
            Self::AttemptsExhausted => "it reached the maximum number of attempts",
            Self::TooOld => "its retries exceeded `max_age`",
            Self::AwaitsReconciliation => "it waits for a reconciliation to release it",
            Self::ReleaseRequired => "it is ready, and requires a manual release",
            Self::Released => "it was released",
            Self::Declined => "a reviewer rejected it",
            Self::BookedByHand => "a reviewer booked it manually",
            Self::Corrected => "a correction superseded it",
            Self::Restored => {
                "the ledger was restored, and may have lost the record that it was sent"
            }
            Self::Decided => "a reviewer decided it",
            Self::Acknowledged => {
                "the provider rejected it, and its owner acknowledged the rejection"
            }
            Self::Superseded => "a newer version superseded it",
            Self::Replaced => "a newer source version replaced its payload",
        }
    }
}
