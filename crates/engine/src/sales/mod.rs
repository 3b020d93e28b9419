//! Connects the pure planner of `sluis_sales` to the providers and the ledger.

mod providers;

mod delivery;
mod inspector;
mod reconciliation;
mod scheduler;

pub(crate) use self::{
    delivery::{OrderChange, OrderDelivery, PlanConflict},
    providers::{ShopOrder, check_reach, get_read_payload},
    reconciliation::SalesComparison,
};
pub use self::{
    inspector::{InspectedOrder, SalesInspector},
    providers::ShopOrderError,
    scheduler::OrderScheduler,
};
