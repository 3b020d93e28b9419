//! The storage of `[sales]`.

pub mod orders;
pub mod rechecks;
pub mod review;
pub mod staging;
pub mod steps;
