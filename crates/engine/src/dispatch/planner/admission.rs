//! Admission checks that need no meters: slots, holds and tokens.

use std::sync::Arc;

use sluis_core::{
    contract::{Operation, Route, step::WorkKind},
    limits::{
        admission::RouteKey,
        endpoint_state::EndpointState,
        hold::{Hold, NewHold},
    },
    value::pool::Pool,
};

use super::slots::Slots;

/// Identifies the actions that share the same admission checks.
pub struct WorkKey {
    pub operation: Arc<Operation>,
    pub pool: Pool,
    pub kind: WorkKind,
}

impl WorkKey {
    pub fn as_route_key(&self) -> RouteKey<'_> {
        RouteKey { route: &self.operation, pool: self.pool, kind: self.kind }
    }
}

#[derive(Clone)]
pub struct Admission {
    pub slots: Slots,
    pub holds: Vec<Hold>,
    /// The holds that this round has triggered since it read `holds`.
    pub new_holds: Vec<NewHold>,
}

impl Admission {
    /// Returns `true` if `work` has a free slot in this process and a token, and no hold blocks it.
    /// `has_token` may start a renewal, so it is called last.
    pub fn is_admitted(&self, work: RouteKey, has_token: impl Fn(&Route) -> bool) -> bool {
        self.count_free_slots(work).min(self.get_hold_limit(work)) > 0 && has_token(work.route)
    }

    /// Returns the maximum number of requests for `work`, ignoring the meters.
    pub fn get_max_requests(&self, work @ WorkKey { operation, pool, .. }: &WorkKey) -> usize {
        let endpoint_limit =
            EndpointState::default().count_free_slots(&operation.endpoint, *pool) as usize;
        let free_count = endpoint_limit.saturating_sub(self.slots.count_used(*pool, operation));
        let work = work.as_route_key();
        free_count.min(self.count_free_slots(work)).min(self.get_hold_limit(work))
    }

    pub fn count_free_slots(&self, work: RouteKey) -> usize {
        self.slots.count_free(work.pool, work.route)
    }

    pub fn get_hold_limit(&self, work: RouteKey) -> usize {
        if self.new_holds.iter().any(|hold| hold.scope.covers(&work.route.name, work.pool))
            && work.kind == WorkKind::Write
        {
            return 0;
        }
        work.get_hold_limit(&self.holds)
    }
}
