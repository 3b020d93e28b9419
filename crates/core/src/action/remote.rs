//! What is known about an action's object at the provider.

use crate::value::time::Timestamp;

/// Only a response, the loss of one, or a reviewer's explicit assertion changes this state.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum RemoteState {
    /// No write was sent, or each one certainly had no effect.
    #[default]
    Unsent,
    Unknown(UnknownOutcome),
    /// A reviewer gave this target id, and no read-back has confirmed it yet.
    Asserted {
        target_id: String,
        prior: PriorState,
    },
    /// The provider accepted the write or returned its object, so it is never sent again.
    Exists {
        target_id: Option<String>,
        /// Remains if a lookup found several objects, which does not show which one is the action's.
        unknown_outcome: Option<UnknownOutcome>,
    },
}

/// What was known before an assertion, and applies again if the read-back refutes it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PriorState {
    Unknown(UnknownOutcome),
    Exists(Option<UnknownOutcome>),
}

/// An attempt whose outcome is unknown.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct UnknownOutcome {
    /// The sequence number of the attempt's write intent, if only one attempt is in doubt.
    pub intent_seq: Option<i32>,
    /// The latest time at which the request could still have been running.
    pub ended_at: Timestamp,
    /// A lookup that started after the `settle` delay found no match.
    pub is_confirmed_absent: bool,
    /// A reviewer declared the object absent and authorized a resend.
    pub is_resend_authorized: bool,
}

impl RemoteState {
    /// Returns whether the provider is known to have an object for the action.
    pub fn is_existing(&self) -> bool {
        matches!(self, Self::Exists { .. } | Self::Asserted { prior: PriorState::Exists(_), .. })
    }

    pub fn is_asserted(&self) -> bool {
        matches!(self, Self::Asserted { .. })
    }

    pub fn is_in_doubt(&self) -> bool {
        self.get_unknown_outcome().is_some()
    }

    pub fn get_target_id(&self) -> Option<&str> {
        match self {
            Self::Unsent | Self::Unknown(_) => None,
            Self::Asserted { target_id, .. } => Some(target_id),
            Self::Exists { target_id, .. } => target_id.as_deref(),
        }
    }

    pub fn get_unknown_outcome(&self) -> Option<UnknownOutcome> {
        match *self {
            Self::Unsent => None,
            Self::Unknown(outcome) | Self::Asserted { prior: PriorState::Unknown(outcome), .. } => {
                Some(outcome)
            }
            Self::Exists { unknown_outcome, .. }
            | Self::Asserted { prior: PriorState::Exists(unknown_outcome), .. } => unknown_outcome,
        }
    }

    /// Records whether a current lookup shows that an attempt in doubt was not applied.
    pub(crate) fn set_confirmed_absent(&mut self, is_confirmed_absent: bool) {
        if let Self::Unknown(outcome) | Self::Asserted { prior: PriorState::Unknown(outcome), .. } =
            self
        {
            outcome.is_confirmed_absent = is_confirmed_absent;
        }
    }

    /// Discards an asserted target id.
    pub(crate) fn clear_assertion(&mut self) {
        if let Self::Asserted { prior, .. } = *self {
            *self = match prior {
                PriorState::Unknown(outcome) => Self::Unknown(outcome),
                PriorState::Exists(unknown_outcome) => {
                    Self::Exists { target_id: None, unknown_outcome }
                }
            };
        }
    }

    /// Records that a lookup found more than one object.
    pub(crate) fn record_duplicates(&mut self) {
        self.clear_assertion();
        if !self.is_existing() {
            *self = Self::Exists { target_id: None, unknown_outcome: self.get_unknown_outcome() };
        }
    }
}
