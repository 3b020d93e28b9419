//! The business effect of a write, and who must release it.

use crate::{named_enum, value::decimal::Decimal};

named_enum! {
    pub enum Effect { Money, Stock, Invoice, CustomerPromise }
}

named_enum! {
    #[derive(Default)]
    pub enum Releaser {
        /// No release is needed: the action is sent once its checks pass.
        #[default]
        Automatic,
        /// Released by a reconciliation that matches the action.
        Reconciled,
        Person,
    }
}

#[derive(Clone, Debug, Default)]
pub struct Release {
    pub by: Releaser,
    /// An amount whose absolute value exceeds this always needs a manual release.
    pub person_above: Option<Decimal>,
}
