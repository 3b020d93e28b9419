//! `sluis review`.

use clap::Args;
use sluis_core::{
    review::{DecisionKind, ItemFilter, ItemId},
    value::{comparison::Comparison, money::Money, time::format_duration},
};
use sluis_engine::admin::review::{QueueItem, ReviewDetail, ReviewQueue};
use sluis_server::wire;
use sluis_store::sales::review::UnmappedGroup;

use super::{history::print_history, order_key::resolve_order_key};
use crate::{
    error::{CliError, CliResult},
    output::{self, escape_control_characters, quote_shell_argument},
    session::CliSession,
};
use sluis_config::LoadedConfig;

#[derive(Args)]
pub struct ReviewArgs {
    /// Show one item, such as action-12, with its evidence and available decisions
    pub item: Option<String>,
    #[command(flatten)]
    pub filter: ReviewFilter,
    /// Only items with this business key or order number
    #[arg(long)]
    pub key: Option<String>,
    /// The maximum number of items to list
    #[arg(long, default_value = "50")]
    pub limit: u32,
    #[arg(long)]
    pub json: bool,
}

#[derive(Args, Default)]
pub struct ReviewFilter {
    /// Only items with this cause, such as release_required, or in the state failed or rejected
    #[arg(long)]
    pub cause: Option<String>,
    /// Only items of this operation
    #[arg(long)]
    pub operation: Option<String>,
    /// Only items of this owner
    #[arg(long)]
    pub owner: Option<String>,
}

impl From<ReviewFilter> for ItemFilter {
    fn from(ReviewFilter { cause, operation, owner }: ReviewFilter) -> Self {
        Self { cause, operation, owner, ..Self::default() }
    }
}

pub async fn run(
    config: &LoadedConfig,
    ReviewArgs { item, filter: review_filter, key, limit, json }: ReviewArgs,
) -> CliResult {
    let session = CliSession::open(config).await?;
    if let Some(item) = item {
        let id: ItemId = item
            .parse()
            .map_err(|error| CliError::usage(format!("{error}; for an order, use --key")))?;
        let detail = session.as_admin().get_review_detail(id).await?;
        return if json {
            Ok(output::print_json(&wire::ReviewDetail::from(detail))?)
        } else {
            print_detail(&detail)
        };
    }
    let key = match key {
        Some(text) => Some(resolve_order_key(session.as_admin(), &text).await?),
        None => None,
    };
    let queue = session
        .as_admin()
        .list_review_queue(&ItemFilter { business_key: key, ..review_filter.into() }, 0, limit)
        .await?;
    if json {
        return Ok(output::print_json(&wire::ReviewQueue::from(queue))?);
    }

    let ReviewQueue { groups, unmapped, items } = queue;
    let now = session.as_admin().get_current_time().await?;
    let Some(first) = items.first() else {
        print_line!("Nothing waits for review.");
        return Ok(());
    };
    let groups = groups.into_iter().map(|group| {
        let overdue = if group.overdue_count > 0 {
            format!("{} OVERDUE", group.overdue_count)
        } else {
            String::new()
        };
        [
            group.owner,
            format!("{} {}", group.count, group.cause),
            group.operation.unwrap_or_default(),
            overdue,
        ]
    });
    output::print_table(&groups.collect::<Vec<_>>());
    let format_group = |group: UnmappedGroup| {
        let amount = Money { amount: group.amount, currency: group.currency };
        [format!("{} order(s)", group.order_count), amount.to_string(), group.line]
    };
    output::print_section(
        "Add these lines to the configuration, and reload",
        unmapped.into_iter().map(format_group),
    );
    print_line!("\nThe first {}, by deadline", items.len());
    let format_row = |QueueItem { id, item, money, order_number }: &QueueItem| {
        let due = if item.deadline < now {
            "OVERDUE".into()
        } else {
            format!("due in {}", format_duration(item.deadline.duration_since(now)))
        };
        let money = money.as_ref().map(ToString::to_string).unwrap_or_default();
        [
            id.clone(),
            [&item.business_key, order_number]
                .into_iter()
                .flatten()
                .cloned()
                .collect::<Vec<_>>()
                .join(" "),
            item.cause.clone(),
            money,
            item.owner.clone(),
            due,
        ]
    };
    output::print_table(&items.iter().map(format_row).collect::<Vec<_>>());
    print_line!("\nNext: sluis review {}", first.id);
    Ok(())
}

fn print_detail(detail: &ReviewDetail) -> CliResult {
    print_line!("{}: {}", detail.id, escape_control_characters(&detail.title));
    let item = detail.item.as_ref();
    let fields = [
        ("key", item.and_then(|item| item.business_key.clone())),
        ("why", detail.note.clone()),
        ("amount", detail.money.as_ref().map(ToString::to_string)),
        ("owner", item.map(|item| format!("{}, before {}", item.owner, item.deadline))),
        ("evidence", detail.link.clone()),
        (
            "payload hash",
            detail.history.as_ref().map(|history| history.action.payload_hash.clone()),
        ),
    ];
    output::print_fields(fields);
    print_comparison(detail.side_labels, &detail.comparisons);
    print_line!();
    detail.history.iter().for_each(print_history);
    print_decision_options(detail, &detail.id);
    Ok(())
}

pub fn print_comparison([expected_label, actual_label]: [&str; 2], rows: &[Comparison]) {
    let format_row = |row: &Comparison| {
        let [expected, actual] =
            [&row.expected, &row.actual].map(|value| value.clone().unwrap_or("(nothing)".into()));
        [row.field.clone(), expected, actual, if row.is_match { "" } else { "DIFFERS" }.into()]
    };
    if !rows.is_empty() {
        print_line!();
        output::print_table(
            &[["", expected_label, actual_label, ""].map(String::from)]
                .into_iter()
                .chain(rows.iter().map(format_row))
                .collect::<Vec<_>>(),
        );
    }
}

/// Prints the `sluis resolve` command for each decision option, with `name` as its item argument.
pub fn print_decision_options(detail: &ReviewDetail, name: &str) {
    let rows = detail.options.iter().map(|option| {
        let flags = match option.kind {
            DecisionKind::Release => {
                format!("--release --stamp {}", detail.etag.as_deref().unwrap_or_default())
            }
            DecisionKind::Exists => "--exists TARGET_ID".into(),
            DecisionKind::Correct if detail.needs_reversal => {
                "--correct --reversed --set /FIELD=VALUE".into()
            }
            DecisionKind::Cancel if detail.needs_reversal => "--cancel --reversed".into(),
            DecisionKind::Correct => "--correct --set /FIELD=VALUE".into(),
            kind => format!("--{}", kind.to_string().replace('_', "-")),
        };
        [
            option.kind.get_label().to_lowercase(),
            option
                .denied_reason
                .clone()
                .unwrap_or(format!("sluis resolve {name} {flags} --why '…'")),
        ]
    });
    if !detail.options.is_empty() {
        print_line!("  What you can do");
        output::print_table(&rows.collect::<Vec<_>>());
        print_line!();
    }
}

/// Prints the decision options of each open review item of `action`.
pub async fn print_action_decision_options(
    session: &CliSession<'_>,
    action: &sluis_store::reports::history::LedgerRow,
) -> CliResult {
    for item in session
        .as_admin()
        .list_review_items_by_key(&action.business_key, 20)
        .await?
        .iter()
        .filter(|item| item.action_id == Some(action.id))
    {
        let name = if item.id == action.id.into() {
            quote_shell_argument(&action.idempotency_key).into()
        } else {
            item.id.to_string()
        };
        print_decision_options(&session.as_admin().get_review_detail(item.id).await?, &name);
    }
    Ok(())
}
