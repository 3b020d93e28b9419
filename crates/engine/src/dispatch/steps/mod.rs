//! The steps of a round, one in each module. `Worker::run_round` defines their order.

mod advance_holds;
mod apply_claims;
mod commit;
mod lock_candidates;
mod lock_meters;
mod plan_claims;
mod record_completions;
mod renew_leases;
mod resolve_dependencies;
mod scan_partitions;

pub use self::{
    advance_holds::{advance_holds, list_backlog},
    apply_claims::apply_claims,
    commit::{Committed, CommittedRequests, commit},
    lock_candidates::{ClaimFilter, lock_candidates},
    lock_meters::lock_meters,
    plan_claims::plan_claims,
    record_completions::{RecordedCompletions, record_completions},
    renew_leases::renew_leases,
    resolve_dependencies::resolve_dependencies,
    scan_partitions::scan_partitions,
};
