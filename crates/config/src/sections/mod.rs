//! One reader for each table of the configuration.

pub mod auth;
pub mod budget;
pub mod check;
pub mod endpoint;
pub mod flow;
pub mod lookup;
pub mod names;
pub mod operation;
pub mod reconciliation;
pub mod release;
pub mod request;
pub mod root;
pub mod rules;
pub mod sales;
pub mod sales_mapping;
pub mod sales_profile;
pub mod source;
pub mod template;
