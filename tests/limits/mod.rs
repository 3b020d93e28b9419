//! Budgets, holds and stop rules.

mod budgets;
mod contracts;
mod holds;
mod stop_rules;
