//! `sluis resolve` and `sluis retry`.

use clap::{Args, builder::NonEmptyStringValueParser};
use sluis_core::value::time::Timestamp;
use sluis_core::{
    action::state::State,
    review::{DecisionKind, DecisionRequest, ItemFilter, ItemId, ItemKind},
};
use sluis_engine::admin::review::BulkResult;

use super::{
    order_key::resolve_order_key,
    review::{ReviewFilter, print_comparison},
};
use crate::{
    arguments::{parse_name_value, parse_timestamp},
    error::{CliError, CliResult},
    output::{escape_control_characters, quote_shell_argument},
    session::CliSession,
};
use sluis_config::LoadedConfig;

#[derive(Args)]
pub struct RetryArgs {
    /// A business key or an idempotency key
    #[arg(required_unless_present = "failed")]
    pub key: Option<String>,
    /// Retry all failed actions
    #[arg(long, conflicts_with = "key")]
    pub failed: bool,
    /// Only actions of this operation
    #[arg(long)]
    pub operation: Option<String>,
    /// The reason, stored in the audit trail
    #[arg(long, default_value = "retried by command")]
    pub why: String,
}

#[derive(Args)]
pub struct ResolveArgs {
    /// A business key, an idempotency key, an order number, or an item such as action-12. Omit it to resolve all items with --cause
    #[arg(required_unless_present = "cause", conflicts_with_all = ["cause", "owner"])]
    pub key: Option<String>,
    #[command(flatten)]
    pub filter: ReviewFilter,
    #[command(flatten)]
    pub decision: DecisionFlags,
    /// For --correct: a field of the payload and its new value, such as /total=12.10
    #[arg(long, value_name = "POINTER=VALUE", value_parser = parse_name_value, requires = "correct")]
    pub set: Vec<(String, String)>,
    /// For --correct or --cancel: confirm that the provider's object, if any, has been credited or deleted
    #[arg(long, requires = "reversible")]
    pub reversed: bool,
    /// The item's stamp from `sluis review`; the decision is rejected if the item has changed since
    #[arg(long, conflicts_with = "cause")]
    pub stamp: Option<String>,
    /// What you checked, stored in the audit trail
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    pub why: String,
    /// Apply a correction or a bulk decision, instead of previewing it
    #[arg(long)]
    pub yes: bool,
    /// For a bulk decision: only the items that its preview at this time included
    #[arg(long, value_parser = parse_timestamp, requires = "cause", value_name = "TIME")]
    pub as_of: Option<Timestamp>,
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct DecisionFlags {
    /// Release the action for sending. Overrides its failing check, if it has one
    #[arg(long)]
    pub release: bool,
    /// The object exists at the provider with this id; sluis verifies that
    #[arg(long, value_name = "TARGET_ID", value_parser = NonEmptyStringValueParser::new())]
    pub exists: Option<String>,
    /// The object does not exist at the provider; run one more lookup, then resend the request
    #[arg(long)]
    pub absent: bool,
    /// Retry an action that is known to have had no effect, or map a record again
    #[arg(long)]
    pub retry: bool,
    /// Create the next revision, with the changes of --set or else the same payload
    #[arg(long, group = "reversible")]
    pub correct: bool,
    /// Close a conflict, notice, rejection or record, or accept a difference
    #[arg(long)]
    pub keep: bool,
    /// For an order: book its open entries, with the unpaid difference as an adjustment
    #[arg(long)]
    pub adjust: bool,
    /// The action was booked manually; never send it
    #[arg(long)]
    pub by_hand: bool,
    /// The action is incorrect; never send it
    #[arg(long)]
    pub reject: bool,
    /// The action is no longer needed
    #[arg(long, group = "reversible")]
    pub cancel: bool,
}

impl DecisionFlags {
    pub fn to_decision_kind(&self) -> DecisionKind {
        match self {
            Self { release: true, .. } => DecisionKind::Release,
            Self { exists: Some(_), .. } => DecisionKind::Exists,
            Self { absent: true, .. } => DecisionKind::Absent,
            Self { retry: true, .. } => DecisionKind::Retry,
            Self { correct: true, .. } => DecisionKind::Correct,
            Self { keep: true, .. } => DecisionKind::Keep,
            Self { adjust: true, .. } => DecisionKind::Adjust,
            Self { by_hand: true, .. } => DecisionKind::ByHand,
            Self { reject: true, .. } => DecisionKind::Reject,
            _ => DecisionKind::Cancel,
        }
    }
}

pub async fn run_retry(
    config: &LoadedConfig,
    RetryArgs { key, operation, why: reason, .. }: RetryArgs,
) -> CliResult {
    let session = CliSession::open(config).await?;
    let decision = DecisionRequest::new(DecisionKind::Retry, &reason);
    if let Some(key) = key {
        return decide_by_key(&session, &key, operation.as_deref(), &decision).await;
    }
    operation
        .as_deref()
        .map(|name| config.engine.get_operation(name))
        .transpose()
        .map_err(CliError::usage)?;
    let filter =
        ItemFilter { cause: Some(State::Failed.to_string()), operation, ..ItemFilter::default() };
    let result = session.as_admin().decide_in_bulk(&filter, &decision, true).await?;
    print_line!(
        "{} of {} failed action(s) are queued again.",
        result.count,
        result.count + result.skipped.values().sum::<u64>()
    );
    print_skipped(&result);
    Ok(())
}

pub async fn run_resolve(
    config: &LoadedConfig,
    ResolveArgs {
        key,
        filter: review_filter,
        decision: flags,
        set,
        reversed,
        stamp: etag,
        why: reason,
        yes,
        as_of,
    }: ResolveArgs,
) -> CliResult {
    let session = CliSession::open(config).await?;
    let kind = flags.to_decision_kind();
    let set = set.into_iter().map(|(pointer, value)| (pointer, value.into())).collect();
    let decision = DecisionRequest { kind, reason, etag, target_id: flags.exists, set, reversed };
    match key {
        Some(key) if kind == DecisionKind::Correct && !yes => {
            print_preview(
                &session,
                resolve_items(&session, &key, review_filter.operation.as_deref(), kind).await?[0],
                &decision,
            )
            .await
        }
        Some(key) => {
            decide_by_key(&session, &key, review_filter.operation.as_deref(), &decision).await
        }
        None => {
            decide_in_bulk(&session, &ItemFilter { as_of, ..review_filter.into() }, &decision, yes)
                .await
        }
    }
}

async fn decide_by_key(
    session: &CliSession<'_>,
    key: &str,
    operation: Option<&str>,
    decision: &DecisionRequest,
) -> CliResult {
    for id in resolve_items(session, key, operation, decision.kind).await? {
        let outcome = session
            .as_admin()
            .decide_item(id, decision)
            .await
            .map_err(|error| CliError::failed(format!("{key}: {error}")))?;
        print_line!("Recorded for {id}: {}.", escape_control_characters(&outcome));
    }
    Ok(())
}

async fn print_preview(
    session: &CliSession<'_>,
    id: ItemId,
    decision: &DecisionRequest,
) -> CliResult {
    let preview = session.as_admin().preview_correction(id, decision).await?;
    preview.request.lines().for_each(|line| print_line!("{}", escape_control_characters(line)));
    print_comparison(["now", "corrected"], &preview.changes);
    print_line!("\nNothing has changed. Add --yes to enter this correction.");
    if !decision.reversed {
        print_line!(
            "If the original may be booked, reverse it at the provider first, and add --reversed."
        );
    }
    Ok(())
}

async fn decide_in_bulk(
    session: &CliSession<'_>,
    filter: &ItemFilter,
    decision: &DecisionRequest,
    yes: bool,
) -> CliResult {
    let result = session.as_admin().decide_in_bulk(filter, decision, yes).await?;
    let amounts: String = result.amounts.iter().map(|money| format!(", {money}")).collect();
    print_line!(
        "{} {} item(s){}.",
        if yes { "Recorded for" } else { "This would decide" },
        result.count,
        escape_control_characters(&amounts)
    );
    print_skipped(&result);
    if !yes && result.count > 0 {
        print_line!(
            "Nothing has changed. For exactly these, add: --yes --as-of {}",
            result.as_of.to_rfc3339()
        );
    }
    if yes && result.count == 0 && !result.skipped.is_empty() {
        return Err(CliError::failed("nothing was decided"));
    }
    Ok(())
}

fn print_skipped(result: &BulkResult) {
    result.skipped.iter().for_each(|(reason, count)| {
        print_line!("{count} skipped: {}.", escape_control_characters(reason))
    });
}

/// Resolves `key` to the items that a decision of `kind` applies to. Returns exactly one item, except
/// that `--keep` returns all open items of the key if they have the same item kind.
async fn resolve_items(
    session: &CliSession<'_>,
    key: &str,
    operation: Option<&str>,
    kind: DecisionKind,
) -> CliResult<Vec<ItemId>> {
    let key = &*resolve_order_key(session.as_admin(), key).await?;
    let mut actions = session.as_admin().find_ledger_rows(key, operation).await?;
    let order = session.as_admin().get_order_by_key(key).await?;
    let business_key =
        actions.first().filter(|_| order.is_none()).map_or(key, |action| &action.business_key);
    let matches_all_operations = business_key == key && operation.is_none();
    let mut open_items = session.as_admin().list_review_items_by_key(business_key, 1000).await?;
    open_items.retain(|item| {
        item.action_id
            .map_or(matches_all_operations, |id| actions.iter().any(|action| action.id == id))
    });
    open_items.retain(|item| match (kind, item.id.kind) {
        (_, ItemKind::Sales) => false,
        (DecisionKind::Keep, ItemKind::Action) => item.state == Some(State::Rejected),
        (DecisionKind::Keep, _)
        | (_, ItemKind::Action)
        | (DecisionKind::Retry, ItemKind::Record)
        | (DecisionKind::Correct, ItemKind::Conflict) => true,
        _ => false,
    });
    if let Some(order) = order.filter(|_| matches_all_operations) {
        let applies = order.state.as_ref().is_some_and(|state| {
            state.list_ways().contains(&kind)
                && (kind != DecisionKind::Retry || state.problem.is_some())
        });
        if applies || open_items.is_empty() {
            return Ok(vec![ItemId { kind: ItemKind::Sales, number: order.id }]);
        }
        actions.retain(|action| open_items.iter().any(|item| item.action_id == Some(action.id)));
    }
    let have_same_kind = open_items.iter().all(|item| item.id.kind == open_items[0].id.kind);
    if open_items.len() == 1
        || (kind == DecisionKind::Keep && have_same_kind && !open_items.is_empty())
    {
        return Ok(open_items.iter().map(|item| item.id).collect());
    }
    if open_items.iter().any(|item| item.id.kind != ItemKind::Action) {
        let ids: Vec<_> =
            open_items.iter().map(|item| format!("{} ({})", item.id, item.cause)).collect();
        return Err(CliError::usage(format!(
            "this key has several items; name one of:\n  {}",
            ids.join("\n  ")
        )));
    }
    let all_revisions = actions.clone();
    actions.retain(|action| {
        !all_revisions
            .iter()
            .any(|other| other.operation == action.operation && other.revision > action.revision)
    });
    match actions.as_slice() {
        [] => Ok(vec![key.parse().map_err(|_| {
            CliError::failed(format!("no action has the key {}", quote_shell_argument(key)))
        })?]),
        [action] => Ok(vec![action.id.into()]),
        several => {
            let keys: Vec<_> = several
                .iter()
                .map(|action| quote_shell_argument(&action.idempotency_key))
                .collect();
            Err(CliError::usage(format!(
                "this key has several actions; name one of:\n  {}",
                keys.join("\n  ")
            )))
        }
    }
}
