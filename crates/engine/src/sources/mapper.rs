//! The two kinds of mapper, which turn a record into actions and review items.

use sluis_core::{
    action::offer::{Notice, Offer},
    contract::flow::Flow,
    sources::Record,
};
use sluis_store::{Result, intake::Intake, sources::records::StoredRecord};

use crate::sales::{OrderChange, OrderDelivery, PlanConflict};

/// A mapper, with the form of the record that it takes.
pub(super) enum Mapper<'a> {
    /// A stateless mapping.
    Flow(&'a Flow, &'a Record),
    /// Compares the order with what is booked, under the order's lock.
    Sales(&'a OrderDelivery<'a>),
}

/// The output of the mappers for one record. It is stored in the record's transaction.
#[derive(Default)]
pub(super) struct MappingPlan {
    pub offers: Vec<Offer>,
    pub notices: Vec<Notice>,
    /// The order's segments and its review item.
    pub order_change: Option<OrderChange>,
    /// If this is not empty, the record's state becomes `stuck`.
    pub errors: Vec<String>,
    /// The owner of the record's review item. It overrides the source's owner.
    pub owner: Option<String>,
    /// The reason why a mapper skipped the record.
    pub skip_reason: Option<String>,
}

impl Mapper<'_> {
    pub async fn plan_offers(
        &self,
        intake: &mut Intake,
        stored: &StoredRecord,
    ) -> Result<Result<MappingPlan, PlanConflict>> {
        let mut plan = match self {
            Self::Flow(flow, record) => {
                let plan = flow.plan_record(record);
                MappingPlan {
                    offers: plan.offers,
                    notices: plan.notices,
                    order_change: None,
                    errors: plan.errors,
                    owner: flow.owner.clone(),
                    skip_reason: plan.skip_reason,
                }
            }
            Self::Sales(delivery) => match delivery.plan_delivery(intake).await? {
                Ok((offers, change)) => MappingPlan {
                    offers,
                    order_change: Some(change),
                    owner: Some(delivery.sales.owner.clone()),
                    ..MappingPlan::default()
                },
                Err(conflict) => return Ok(Err(conflict)),
            },
        };
        for offer in &mut plan.offers {
            offer.pool = Some(stored.pool);
            offer.event_id = stored.event_id.clone();
        }
        Ok(Ok(plan))
    }
}

impl MappingPlan {
    /// The owner is that of the first plan with an error, else that of the last plan.
    pub fn merge(&mut self, other: Self) {
        if self.errors.is_empty() {
            self.owner = other.owner;
        }
        self.offers.extend(other.offers);
        self.notices.extend(other.notices);
        self.order_change = self.order_change.take().or(other.order_change);
        self.errors.extend(other.errors);
        self.skip_reason = self.skip_reason.take().or(other.skip_reason);
    }
}
