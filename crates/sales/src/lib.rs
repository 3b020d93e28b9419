//! Plans the accounting documents of a shop's orders. It does no I/O and names no provider.
//!
//! An [`order::Order`] has two logs, of sales and of transactions. [`plan::plan_order`] splits them
//! into segments at their balance points, compares those with the stored [`state::OrderState`], and
//! returns the actions to offer and the problem, if any, that needs review.

pub mod amount;
pub mod confirmation;
pub mod document;
mod hash;
pub mod mapping;
pub mod order;
pub mod plan;
pub mod reconcile;
pub mod segment;
mod segmentation;
pub mod setup;
pub mod state;

#[cfg(test)]
mod tests;
