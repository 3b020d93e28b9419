//! Batches: several actions sent in one write. Each action has its own key and state.

use std::time::Duration;

use serde::Serialize;

use crate::{
    http::class::ResponseRule,
    template::{Template, condition::Conditions},
    value::{id::ActionId, pointer::Pointer},
};

#[derive(Debug)]
pub struct Batch {
    /// Renders one action's item. The write's templates receive the list of items as `items`.
    pub item: Template,
    pub max_size: usize,
    /// The maximum time that an action waits for the batch to fill.
    pub max_wait: Duration,
    /// The cost of each item in points, added to the cost of the write.
    pub item_cost: u64,
    /// Points to the list of per-item results in the response.
    pub results: Option<Pointer>,
    /// Selects an action's result. If empty, results are matched to items by position.
    pub matches: Conditions,
    /// Classification rules for the per-item results.
    pub rules: Vec<ResponseRule>,
    /// Whether a rejected batch has no effect at all.
    pub all_or_nothing: bool,
}

/// An action's position in a batch. The batch is identified by its first member and the sequence
/// number of that member's write intent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct BatchMembership {
    pub leader: ActionId,
    #[serde(rename = "mark")]
    pub intent_seq: i32,
    pub position: usize,
    pub size: usize,
}
