//! The demo's scenario and its output.

use std::time::Duration;

use sluis_core::{
    action::state::Reason,
    http::class::ResponseClass,
    review::{ItemFilter, roles::Principal},
    value::{text::truncate_text, time::Timestamp},
};
use sluis_engine::{
    admin::Admin,
    sources,
    status::timeline::{TimelineEntry, TimelineEvent, build_timeline},
};
use sluis_sandbox::{Fault, FaultAction, Order, RequestKind};
use sluis_store::{Store, reconcile::runs::RunStatus};
use tokio::time::sleep;

use super::providers::MockProviders;
use crate::{
    commands::reconcile,
    daemon::Daemon,
    error::{CliError, CliResult},
    output,
};

const ORDER_NUMBERS: std::ops::RangeInclusive<u64> = 1001..=1040;
const THROTTLED_ORDER: u64 = 1012;
const SECOND_PURCHASE_ORDER: u64 = 1018;
pub const LOST_RESPONSE_ORDER: u64 = 1023;
const UNPAID_ORDER: u64 = 1034;

fn get_business_key(number: u64) -> String {
    Order::new(number).get_business_key()
}

pub async fn run_scenario(daemon: &Daemon, providers: &MockProviders) -> CliResult {
    let store = &daemon.ledger.store;
    let started_at = store.get_current_time().await?.truncate_to_second();
    inject_faults(providers);
    print_line!("A peak of 40 orders comes in by webhook, one of them twice.");
    let mut orders = deliver_orders(daemon, providers).await?;
    let is_in_review = async || {
        CliResult::Ok(
            !store
                .list_review_items(
                    &ItemFilter {
                        business_key: Some(get_business_key(UNPAID_ORDER)),
                        ..ItemFilter::default()
                    },
                    0,
                    1,
                )
                .await?
                .is_empty(),
        )
    };
    // Four actions for each paid order. The second purchase shares its contact with the first.
    while store.count_settled_actions().await?.verified < 39 * 4 - 1 || !is_in_review().await? {
        sleep(Duration::from_millis(200)).await;
    }

    print_timeline(store, THROTTLED_ORDER, "gets a 429 with Retry-After: 2, and then a 503")
        .await?;
    print_timeline(store, LOST_RESPONSE_ORDER, "is booked, but the response is lost").await?;
    let runs = store.list_reconciliation_runs(None, 50).await?;
    let batch_sizes: Vec<_> = runs
        .iter()
        .rev()
        .map(|run| run.released_ids.len())
        .filter(|count| *count > 0)
        .map(|count| count.to_string())
        .collect();
    print_line!(
        "\n── The invoices were released in batches of {}, each after a reconciliation. A reconciliation of all orders follows:\n",
        batch_sizes.join(", ")
    );
    reconcile_since(daemon, started_at).await?;

    verify_review_queue(store).await?;
    orders.retain(|order| order.number != UNPAID_ORDER);
    providers.verify_invoices(&orders)
}

fn inject_faults(providers: &MockProviders) {
    let on_invoice =
        |number: u64| Fault::on(RequestKind::Write).containing(&format!("webshop-{number}"));
    providers.books.inject_fault(on_invoice(THROTTLED_ORDER).status(429).header("retry-after", 2));
    providers.books.inject_fault(on_invoice(THROTTLED_ORDER).status(503));
    providers.books.inject_fault(on_invoice(LOST_RESPONSE_ORDER).then(FaultAction::Drop));
}

async fn deliver_orders(daemon: &Daemon, providers: &MockProviders) -> CliResult<Vec<Order>> {
    let store = &daemon.ledger.store;
    let active_config = daemon.runtime.get_active_config();
    let customer = |number| Some(if number == SECOND_PURCHASE_ORDER { number - 1 } else { number });
    let orders: Vec<_> = ORDER_NUMBERS
        .map(|number| Order { customer: customer(number), ..Order::new(number) })
        .collect();
    let source = active_config.config.get_mapped_source("shop:orders").map_err(CliError::usage)?;
    for order in orders.iter().chain(&orders[4..5]) {
        order.add_to_shop(&mut providers.shop.lock_state().objects);
        order.add_to_stripe(
            &mut providers.pay.lock_state().objects,
            if order.number == UNPAID_ORDER { 0 } else { order.get_total() },
        );
        sources::receive_webhook(
            store,
            &daemon.runtime,
            source,
            &Default::default(),
            order.build_webhook_body().as_bytes(),
        )
        .await?;
    }
    Ok(orders)
}

async fn verify_review_queue(store: &Store) -> CliResult {
    let items = store.list_review_items(&ItemFilter::default(), 0, 10).await?;
    let format_row = |item: &sluis_core::review::ReviewEntry| {
        [
            item.business_key.clone().unwrap_or_default(),
            item.cause.clone(),
            format!("for {}", item.owner),
        ]
    };
    output::print_section("── Left in the review queue\n", items.iter().map(format_row));
    let mut actual: Vec<_> = items.iter().map(format_row).collect();
    actual.sort();
    let expected = [
        (SECOND_PURCHASE_ORDER, "second_purchase", "for operations"),
        (UNPAID_ORDER, "payment_not_confirmed", "for finance"),
    ];
    if actual
        != expected
            .map(|(number, cause, owner)| [get_business_key(number), cause.into(), owner.into()])
    {
        return Err(CliError::failed("the review queue does not contain the expected items"));
    }
    Ok(())
}

/// Prints the main event of each timeline entry of the invoice of order `number`, from its first
/// write on.
async fn print_timeline(store: &Store, number: u64, fault_description: &str) -> CliResult {
    let mut rows = Vec::new();
    for action in store
        .list_ledger_rows_by_key(&get_business_key(number), Some("books:sales-invoice"))
        .await?
    {
        let history = store.get_action_history(action.id).await?;
        let is_write = |event: &TimelineEvent| matches!(event, TimelineEvent::Write { .. });
        let entries = build_timeline(&history)
            .into_iter()
            .skip_while(|entry| !entry.events.iter().any(is_write));
        for TimelineEntry { at, kind, events } in entries {
            let Some(event) = events.iter().find(|event| is_main_event(event)) else { continue };
            let delay = events.iter().find(|event| matches!(event, TimelineEvent::RetryDelay(_)));
            let suffix = delay.map(|delay| format!("; {delay}")).unwrap_or_default();
            rows.push([
                at.to_string(),
                kind.to_string(),
                truncate_text(&event.to_string(), 70) + &suffix,
            ]);
        }
    }
    output::print_section(
        &format!("── The invoice of order #{number} {fault_description}\n"),
        rows,
    );
    Ok(())
}

fn is_main_event(event: &TimelineEvent) -> bool {
    match event {
        TimelineEvent::Response(response) => response.class != ResponseClass::Success,
        TimelineEvent::Write { .. }
        | TimelineEvent::Note(_)
        | TimelineEvent::Reason(Reason::ReadBack | Reason::FoundByLookup) => true,
        _ => false,
    }
}

async fn reconcile_since(daemon: &Daemon, started_at: Timestamp) -> CliResult {
    let store = &daemon.ledger.store;
    let active_config = daemon.runtime.get_active_config();
    let principal = Principal::with_every_role("the demo");
    let admin = Admin { store, config: &active_config.config, principal: &principal };
    let id = admin
        .start_reconciliation("webshop", [None, Some(&started_at.to_rfc3339()), None], None)
        .await?;
    loop {
        match store.find_reconciliation_run(id).await?.filter(|run| run.state != RunStatus::Running)
        {
            Some(run) if run.state == RunStatus::Closes => {
                return reconcile::print_run(admin, &run).await;
            }
            Some(run) => {
                return reconcile::print_run(admin, &run).await.and(Err(CliError::failed(
                    "the reconciliation was expected to close, but did not",
                )));
            }
            None => sleep(Duration::from_millis(100)).await,
        }
    }
}
