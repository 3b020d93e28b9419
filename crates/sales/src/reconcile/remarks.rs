//! The amounts that a reconciliation lists beside its differences.

use sluis_core::reconcile::{Cause, Finding, FindingAmount, FindingStatus, MatchKind};

use super::{OrderSides, create_finding, sides::DocumentSides};
use crate::{
    amount::Amount, document::Document, order::Order, plan::problems::find_imbalance,
    segment::LineOrigin, segmentation::Segmentation,
};

pub(super) fn list_remarks(
    sides: OrderSides,
    order: &Order,
    segmentation: &Segmentation,
    documents: &[DocumentSides],
) -> Vec<Finding> {
    let is_in_period = |time| sides.period.contains(&sides.mapping.time_zone.get_date(time));
    let create_remark = |cause: Cause, currency: &str, amount: Amount, note: &str| Finding {
        note: format!("{}: {note}", order.number),
        amounts: vec![FindingAmount {
            measure: cause.to_string(),
            currency: currency.into(),
            amount: amount.to_decimal(),
        }],
        ..create_finding(
            format!("{}:{cause}", sides.business_key),
            MatchKind::Equal,
            cause,
            FindingStatus::Explained,
        )
    };
    let is_placed = sides.mapping.time_zone.get_date(order.placed_at) <= *sides.period.end();
    let imbalance = find_imbalance(order, sides.mapping, segmentation).filter(|_| is_placed);
    let imbalance = imbalance.map(|(problem, _)| {
        create_remark(Cause::Unbalanced, &order.currency, problem.amount, &problem.note)
    });

    let segments =
        segmentation.segments.iter().filter(|segment| sides.period.contains(&segment.date));
    let kept_amount = (segments.flat_map(|segment| &segment.lines))
        .filter(|line| line.origin == LineOrigin::PositiveAdjustment)
        .map(|line| line.gross);
    let cash_rounding = (order.transactions.iter())
        .filter(|transaction| transaction.moves_money() && is_in_period(transaction.time))
        .map(|transaction| transaction.cash_rounding);
    let foreign_documents = (documents.iter().filter_map(|document| document.target))
        .filter(|target| target.currency != order.shop_currency && sides.is_in_period(target));
    let amounts: [(_, _, Amount, _); 3] = [
        (
            Cause::ReversedWithoutMoney,
            &order.currency,
            kept_amount.sum(),
            "goods were reversed without a refund, or refunded later if negative",
        ),
        (
            Cause::CashRounding,
            &order.currency,
            cash_rounding.sum(),
            "cash was rounded at the counter, which is not booked",
        ),
        (
            Cause::ExchangeDifference,
            &order.shop_currency,
            foreign_documents.filter_map(compute_exchange_difference).sum(),
            "the payments are worth this much more than the documents, in the shop's currency",
        ),
    ];
    let remarks = (amounts.into_iter().filter(|(_, _, amount, _)| !amount.is_zero()))
        .map(|(cause, currency, amount, note)| create_remark(cause, currency, amount, note));
    imbalance.into_iter().chain(remarks).collect()
}

/// Returns `None` unless `document` is fully paid.
fn compute_exchange_difference(document: &Document) -> Option<Amount> {
    let paid_amount: Amount = document.payments.iter().map(|payment| payment.amount).sum();
    let base_amount: Amount =
        document.payments.iter().map(|payment| payment.base_amount).sum::<Option<_>>()?;
    (paid_amount == document.total).then_some(base_amount - document.base_total?)
}
