//! `sluis explain`.

use clap::Args;
use sluis_core::{
    action::state::State,
    review::{ItemId, ItemKind},
    value::{id::ActionId, money::Money},
};
use sluis_sales::segment::Segment;
use sluis_server::wire;
use sluis_store::{
    sales::orders::OrderRow,
    sources::records::{RecordRow, RecordState},
};

use super::{
    history::print_history,
    order_key::resolve_order_key,
    review::{print_action_decision_options, print_decision_options},
};
use crate::{
    error::{CliError, CliResult},
    output::{self, escape_control_characters, quote_shell_argument},
    session::CliSession,
};
use sluis_config::LoadedConfig;

#[derive(Args)]
pub struct ActionSelector {
    /// A business key, an idempotency key or an order number
    pub key: String,
    /// Only the action of this operation
    #[arg(long)]
    pub operation: Option<String>,
}

pub async fn run(
    config: &LoadedConfig,
    ActionSelector { key, operation }: &ActionSelector,
    json: bool,
) -> CliResult {
    let session = CliSession::open(config).await?;
    let admin = session.as_admin();
    let key = &resolve_order_key(admin, key).await?;
    let order = admin.get_order_by_key(key).await?;
    let (records, mut histories) = (admin.list_records_by_key(key).await?, Vec::new());
    let mut rows = admin.find_ledger_rows(key, operation.as_deref()).await?;
    if let (true, Ok(ItemId { kind: ItemKind::Action, number })) = (rows.is_empty(), key.parse()) {
        rows.extend(admin.get_ledger_rows(&[ActionId(number)]).await?);
    }
    for row in rows {
        histories.push(admin.get_action_history(row.id).await?);
    }
    if records.is_empty() && histories.is_empty() {
        return Err(CliError::failed(format!(
            "no action has the key {}, and no order with that number has come in",
            quote_shell_argument(key)
        )));
    }
    if json {
        let explanation = wire::Explanation {
            order: order.map(Into::into),
            records: wire::convert_all(records),
            actions: wire::convert_all(histories),
        };
        return Ok(output::print_json(&explanation)?);
    }
    if let Some(order) = order.filter(|order| order.state.is_some()) {
        print_order(&session, &order).await?;
    }
    if !records.is_empty() {
        print_line!("{} came from its source", escape_control_characters(key));
        output::print_table(&records.iter().map(format_record_row).collect::<Vec<_>>());
        print_line!();
    }
    for history in &histories {
        print_history(history);
        print_action_decision_options(&session, &history.action).await?;
    }
    Ok(())
}

async fn print_order(session: &CliSession<'_>, order: &OrderRow) -> CliResult {
    let detail = session
        .as_admin()
        .get_review_detail(ItemId { kind: ItemKind::Sales, number: order.id })
        .await?;
    print_line!("{}", escape_control_characters(&detail.title));
    let is_unpaid = order.state.as_ref().is_some_and(|state| state.open_work.is_some());
    let note = detail
        .note
        .clone()
        .or(is_unpaid.then(|| "It has entries that wait for a payment or refund".into()));
    let items: Vec<_> = session
        .as_admin()
        .list_review_items_by_key(&order.business_key, 20)
        .await?
        .iter()
        .map(|item| format!("{} ({})", item.id, item.cause))
        .collect();
    let rows = session.as_admin().list_ledger_rows_by_key(&order.business_key, None).await?;
    let open_count = rows
        .iter()
        .filter(|row| !matches!(row.state, State::Verified | State::Cancelled | State::Rejected))
        .count();
    let verified_count = rows.iter().filter(|row| row.state == State::Verified).count();
    output::print_fields([
        ("steps", Some(format!("{verified_count} verified, {open_count} open"))),
        ("in review", Some(items.join(", ")).filter(|items| !items.is_empty())),
        ("reference", Some(order.reference.clone())),
        ("shop", detail.link.clone()),
        ("open", note),
    ]);
    let segments = order
        .state
        .iter()
        .flat_map(|state| state.segments.iter().map(|segment| (&state.currency, segment)));
    let format_segment = |(currency, segment): (&String, &Segment)| {
        let total = Money { amount: segment.get_total().to_decimal(), currency: currency.clone() };
        let payments = if segment.is_booked_by_hand {
            "booked by hand".into()
        } else {
            format!("{} payment(s)", segment.payments.len())
        };
        [segment.date.to_string(), segment.kind.to_string(), total.to_string(), payments]
    };
    output::print_section("Segments", segments.map(format_segment));
    print_line!();
    if detail.item.is_some() || is_unpaid {
        print_decision_options(&detail, &detail.id);
    }
    Ok(())
}

fn format_record_row(record: &RecordRow) -> [String; 4] {
    let owner = record
        .owner
        .as_ref()
        .filter(|_| record.state == RecordState::Stuck)
        .map(|owner| format!(", with {owner}"));
    let version = record.source_version.as_ref().map(|version| format!(", version {version}"));
    [
        record.received_at.to_string(),
        format!("{} of {}{}", record.via, record.source, version.unwrap_or_default()),
        format!("{}{}", record.state, owner.unwrap_or_default()),
        record.note.clone().unwrap_or_default(),
    ]
}
