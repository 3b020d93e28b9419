//! Compares a shop's payments with what their payment provider shows.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use sluis_core::value::time::Timestamp;

use crate::{
    amount::Amount,
    mapping::SalesMapping,
    order::Order,
    state::{OrderState, StepActions},
};

/// A payment that `endpoint` must show. A profile's templates see it as `payment`.
#[derive(Clone, Debug, Serialize)]
pub struct PaymentQuery {
    #[serde(skip)]
    pub endpoint: String,
    #[serde(skip)]
    pub entry_id: String,
    pub reference: String,
    /// The time of its first transaction, such as its authorization.
    pub started_at: Timestamp,
    /// The sum of the order's payments with this reference, which partial captures share.
    pub amount: Amount,
    pub currency: String,
}

/// A payment with the gateway reference, as its provider shows it.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ProviderPayment {
    pub id: String,
    /// What the provider has received.
    pub amount: Amount,
    pub currency: String,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum UnconfirmedPayment {
    #[error("{endpoint} shows no payment with the reference {reference}")]
    NotFound { endpoint: String, reference: String },
    #[error("{endpoint} has received {actual} for {reference} ({id}), expected {expected}")]
    OtherAmount {
        endpoint: String,
        reference: String,
        id: String,
        actual: String,
        expected: String,
    },
}

impl PaymentQuery {
    /// Succeeds if one of `matches` has received exactly the expected amount.
    pub fn verify(&self, matches: &[ProviderPayment]) -> Result<(), UnconfirmedPayment> {
        let (endpoint, reference) = (self.endpoint.clone(), self.reference.clone());
        let is_equal = |payment: &ProviderPayment| {
            payment.amount == self.amount && payment.currency == self.currency
        };
        match matches.first() {
            _ if matches.iter().any(is_equal) => Ok(()),
            None => Err(UnconfirmedPayment::NotFound { endpoint, reference }),
            Some(payment) => Err(UnconfirmedPayment::OtherAmount {
                endpoint,
                reference,
                id: payment.id.clone(),
                actual: format!("{} {}", payment.currency, payment.amount),
                expected: format!("{} {}", self.currency, self.amount),
            }),
        }
    }
}

/// Returns the payments of `order` that need a confirmation, and are neither confirmed nor booked.
pub fn list_payment_queries(
    order: &Order,
    mapping: &SalesMapping,
    state: &OrderState,
    actions: &StepActions,
) -> Vec<PaymentQuery> {
    if order.is_test || (order.placed_at < mapping.start && state.segments.is_empty()) {
        return Vec::new();
    }
    let booked_segments = &state.segments[..state.count_booked_segments(actions)];
    let booked_ids =
        booked_segments.iter().flat_map(|segment| &segment.entries).map(|entry| &entry.id);
    let settled_ids: HashSet<_> = booked_ids.chain(&state.confirmed_entry_ids).collect();
    let payments: Vec<_> = order
        .transactions
        .iter()
        .filter(|transaction| transaction.get_signed_amount().is_positive())
        .collect();
    (payments.iter().filter(|payment| !settled_ids.contains(&payment.get_entry_id())))
        .filter_map(|payment| {
            let captures = payments.iter().filter(|other| other.reference == payment.reference);
            Some(PaymentQuery {
                endpoint: mapping.gateways.find(&payment.gateway)?.confirm.clone()?,
                entry_id: payment.get_entry_id(),
                reference: payment.reference.clone(),
                started_at: order.get_start_time(payment),
                amount: captures.map(|capture| capture.amount).sum(),
                currency: order.currency.clone(),
            })
        })
        .collect()
}
