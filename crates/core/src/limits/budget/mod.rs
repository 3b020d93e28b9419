//! Tracks the usage of budgets.

mod actual_cost;
mod bucket;
mod meter;
#[cfg(test)]
mod tests;

pub use self::{
    bucket::Bucket,
    meter::{Availability, Meter, Period, PermitRequest, ReportedQuota},
};
