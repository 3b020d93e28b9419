//! The sequence of steps in one round.

use std::time::Duration;

use sluis_core::{limits::slot_leases::WorkerId, value::id::ActionId};
use sluis_store::{Result, db::transaction::IdleConnection};
use tokio::time::Instant;

use super::{
    clock::Clock,
    context::Context,
    effects::RoundEffects,
    in_flight::InFlightSet,
    pair::DispatcherPair,
    planner::{ClaimPlan, Slots},
    ready_cache::ReadyCache,
    steps::{self, ClaimFilter, Committed, RecordedCompletions},
};
use crate::runtime::{active_config::ActiveConfig, handle::RuntimeHandle};

/// The result of a committed round.
pub struct RoundResult {
    pub has_changes: bool,
    /// The time until the next known work is due.
    pub next_round_delay: Option<Duration>,
}

/// The state that a dispatcher retains between rounds.
pub struct Worker {
    pub id: WorkerId,
    pub pair: DispatcherPair,
    pub requests: InFlightSet,
    ready_cache: ReadyCache,
    /// The id of the ledger that this worker started on.
    ledger_id: Option<i64>,
    /// An isolated action that is waiting until this process has no request in flight.
    pending_isolated: Option<ActionId>,
    /// When this worker last renewed its leases.
    leases_renewed_at: Instant,
    /// Rotates the order in which endpoints are served.
    round_count: usize,
}

impl Worker {
    pub fn new(pair: DispatcherPair) -> Self {
        Self {
            id: WorkerId(uuid::Uuid::new_v4()),
            pair,
            requests: InFlightSet::default(),
            ready_cache: ReadyCache::default(),
            ledger_id: None,
            pending_isolated: None,
            leases_renewed_at: Instant::now(),
            round_count: 0,
        }
    }

    /// Runs one transaction, then sends the requests that it claimed. Queue rows are locked without
    /// waiting. Locks on meters and holds can block, so every round locks the meters before the
    /// holds, which prevents a deadlock.
    pub async fn run_round(
        &mut self,
        connection: IdleConnection,
        active_config: &ActiveConfig,
        runtime: &RuntimeHandle,
    ) -> Result<(IdleConnection, RoundResult)> {
        self.round_count += 1;
        self.requests.collect_completions();
        let started_at = Instant::now();
        let (db, round_start) =
            connection.open_round(active_config.settings.get_stall_timeout()).await?;
        round_start.check_ledger(&mut self.ledger_id)?;
        let clock = Clock::new(started_at, round_start.now);
        // The cache is restored only if the round commits.
        let ready_cache = std::mem::take(&mut self.ready_cache);
        let mut cx = Context {
            db,
            active_config,
            worker: self.id,
            renewals: &runtime.token_renewals,
            clock,
            start: round_start,
            effects: RoundEffects { ready_cache, ..RoundEffects::default() },
        };
        let should_renew = self.leases_renewed_at.elapsed() >= active_config.settings.lease / 4;

        let recorded = steps::record_completions(&mut cx, &self.requests.completed).await?;
        if should_renew {
            steps::renew_leases(&mut cx, &self.requests).await?;
        }
        steps::scan_partitions(&mut cx, self.pair.get_notification_count()).await?;
        steps::resolve_dependencies(&mut cx).await?;
        let backlog = steps::list_backlog(&cx);
        let is_draining = runtime.is_draining();
        let filter = self.choose_claim_filter(&recorded, is_draining);
        let slots = self.build_slots(active_config);
        let selection = steps::lock_candidates(&mut cx, filter, slots, self.round_count).await?;
        let is_exclusive = selection.is_exclusive;
        let meters =
            steps::lock_meters(&mut cx, &selection, &self.requests, &recorded, should_renew);
        let mut plan = ClaimPlan::default();
        if let Some(mut meters) = meters.await? {
            plan = steps::plan_claims(&mut cx, selection, &mut meters, &recorded.locked_action_ids)
                .await?;
            steps::apply_claims(&mut cx, &mut plan, &meters).await?;
        }
        if let Some(backlog) = backlog {
            steps::advance_holds(&mut cx, &backlog).await?;
        }
        let unrecorded = recorded.locked_action_ids;
        let isolated = plan.isolated.filter(|_| self.pair.is_primary());
        self.pending_isolated = self.pending_isolated.filter(|_| !is_exclusive).or(isolated);
        let Committed { connection, requests, effects } =
            steps::commit(cx, plan.requests, &mut self.requests).await?;

        let RoundEffects { ready_cache, log, has_changes, next_round_at } = effects;
        log.emit();
        self.ready_cache = ready_cache;
        if should_renew {
            self.leases_renewed_at = started_at;
        }
        self.requests.retain_unrecorded(&unrecorded);
        self.requests.collect_completions();
        let is_stopped = !is_draining && runtime.is_draining();
        self.requests.send_requests(requests, active_config, clock, is_stopped);
        let next_round_delay = match self.requests.has_new_completions() {
            true => Some(Duration::ZERO),
            false => next_round_at.map(|timestamp| clock.get_duration_until(timestamp)),
        };
        Ok((connection, RoundResult { has_changes, next_round_delay }))
    }

    pub fn report_load(&self, active_config: &ActiveConfig) {
        let needs_exclusive = self.pending_isolated.is_some() || self.has_isolated_request();
        self.pair.report_load(&self.requests, active_config.settings.concurrency, needs_exclusive);
    }

    fn has_isolated_request(&self) -> bool {
        self.requests.iter_members().any(|member| member.progress.needs_isolation())
    }

    fn build_slots(&self, active_config: &ActiveConfig) -> Slots {
        let capacity = self.pair.split_slots(active_config.settings.concurrency);
        let mut slots = Slots::new(capacity, active_config.clients.len());
        for request in self.requests.iter_in_flight() {
            slots.acquire(request.pool, request.get_route(), 1);
        }
        slots
    }

    fn choose_claim_filter(
        &self,
        recorded: &RecordedCompletions,
        is_draining: bool,
    ) -> ClaimFilter {
        let is_busy = self.requests.iter_in_flight().next().is_some() || self.pair.is_other_busy();
        match self.pending_isolated {
            _ if is_draining => ClaimFilter::ReadBacks(recorded.list_read_backs()),
            _ if self.has_isolated_request() || !self.pair.may_claim() => ClaimFilter::Nothing,
            Some(_) if is_busy => ClaimFilter::Nothing,
            Some(isolated) => ClaimFilter::Exclusive(isolated),
            None => ClaimFilter::All,
        }
    }
}
