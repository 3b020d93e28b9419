//! The review queue page and the search page.

use maud::{Html, html};
use sluis_core::{
    review::{DecisionKind, ItemFilter, ItemId, ItemKind, format_cause_title},
    value::{money::Money, text::capitalize},
};
use sluis_engine::admin::{
    review::{QueueItem, ReviewQueue},
    types::{ReviewGroup, UnmappedGroup},
};

use super::{
    layout::{
        PageResult, Tab, render_deadline, render_hidden_input, render_state_badge, render_table,
    },
    session::{FormFields, SessionUser},
};

const PAGE_SIZE: u32 = 50;

pub fn parse_filter(fields: &FormFields) -> ItemFilter {
    ItemFilter {
        owner: fields.get_owned("owner"),
        cause: fields.get_owned("cause"),
        operation: fields.get_owned("operation"),
        business_key: None,
        as_of: fields.get("as_of").and_then(|value| value.parse().ok()),
    }
}

pub fn render_filter_fields(filter: &ItemFilter) -> Html {
    html! {
        (render_hidden_input("owner", filter.owner.as_deref()))
        (render_hidden_input("cause", filter.cause.as_deref()))
        (render_hidden_input("operation", filter.operation.as_deref()))
    }
}

fn build_queue_path(filter: &ItemFilter, offset: u32) -> String {
    let offset = (offset > 0).then(|| offset.to_string());
    let fields = [
        ("owner", &filter.owner),
        ("cause", &filter.cause),
        ("operation", &filter.operation),
        ("skip", &offset),
    ];
    let mut query = form_urlencoded::Serializer::new(String::new());
    format!(
        "/console/review?{}",
        query
            .extend_pairs(fields.iter().filter_map(|(name, value)| Some((name, value.as_ref()?))))
            .finish()
    )
}

pub fn build_group_path(ReviewGroup { owner, cause, operation, .. }: &ReviewGroup) -> String {
    build_queue_path(
        &ItemFilter {
            owner: Some(owner.clone()),
            cause: Some(cause.clone()),
            operation: operation.clone(),
            ..ItemFilter::default()
        },
        0,
    )
}

pub async fn show_queue(user: SessionUser, fields: FormFields) -> PageResult {
    let filter = parse_filter(&fields);
    let offset = fields.get("skip").and_then(|value| value.parse().ok()).unwrap_or(0u32);
    let ReviewQueue { groups, unmapped, items } =
        user.as_admin().list_review_queue(&filter, offset, PAGE_SIZE).await?;
    let now = user.as_admin().get_current_time().await?;
    let count = groups.iter().map(|group| group.count).sum::<u64>();
    let mut owners: Vec<_> = ["finance", "operations"]
        .into_iter()
        .chain(groups.iter().map(|group| &*group.owner))
        .collect();
    owners.sort();
    owners.dedup();

    let rows = html! {
        @for QueueItem { id, item, money, order_number } in &items {
            tr {
                td { a href={ "/console/items/" (id) } { (order_number.as_ref().or(item.business_key.as_ref()).unwrap_or(id)) } }
                td { (format_cause_title(&item.cause)) " " span.quiet { (item.operation.as_deref().unwrap_or_default()) } }
                td { (capitalize(&item.owner)) }
                td { (render_deadline(item.deadline, now)) }
                td.number { @if let Some(money) = money { (money) } }
            }
        }
    };
    let content = html! {
        h1 { (filter.cause.as_deref().map_or("Review".into(), format_cause_title)) }
        p.lead { (count) " waiting for a decision, the nearest deadline first." }
        nav.chips aria-label="Owners" {
            a href="/console/review" aria-current=[filter.owner.is_none().then_some("true")] { "Everyone" }
            @for owner in owners.into_iter().take(20) {
                a href=(build_queue_path(&ItemFilter { owner: Some(owner.into()), ..ItemFilter::default() }, 0))
                    aria-current=[(filter.owner.as_deref() == Some(owner)).then_some("true")] { (capitalize(owner)) }
            }
        }
        @if groups.len() > 1 || filter.cause.is_none() {
            nav.chips aria-label="Causes" { @for group in groups.iter().take(30) { a href=(build_group_path(group)) { (format_cause_title(&group.cause)) b { (group.count) } } } }
        }
        @if !unmapped.is_empty() { (render_unmapped_groups(&unmapped)) }
        section.card.queue {
            @if items.is_empty() { p.quiet { "Nothing to review." } } @else { (render_table(&["Order", "What", "For", "Due", "#Amount"], rows)) }
            @if count > u64::from(offset) + u64::from(PAGE_SIZE) { a.button href=(build_queue_path(&filter, offset.saturating_add(PAGE_SIZE))) { "Next page" } }
        }
        @if filter.cause.is_some() && count > 1 { (render_bulk_form(&user, &filter, count)) }
    };
    user.render_page(Tab::Review, "Review", content)
}

fn render_unmapped_groups(groups: &[UnmappedGroup]) -> Html {
    let rows = html! {
        @for group in groups {
            tr {
                td { code { (group.line) } }
                td.number { (group.order_count) }
                td.number { (Money { amount: group.amount.clone(), currency: group.currency.clone() }) }
            }
        }
    };
    html! { section.card { h2 { "Missing in the configuration" } (render_table(&["Line to add", "#Orders", "#Amount"], rows)) } }
}

fn render_bulk_form(user: &SessionUser, filter: &ItemFilter, count: u64) -> Html {
    let form_content = html! {
        (render_filter_fields(filter))
        label { "Decision" select name="way" {
            @for kind in [DecisionKind::Release, DecisionKind::Retry, DecisionKind::Correct, DecisionKind::Keep, DecisionKind::Adjust, DecisionKind::ByHand, DecisionKind::Reject, DecisionKind::Cancel, DecisionKind::Absent] {
                option value=(kind) { (kind.get_label()) }
            }
        } }
        label { "Why" input name="why" required maxlength="500"; }
        button { "Preview" }
    };
    html! { section.card #bulk { h2 { "Decide on all " (count) } (user.render_form("/console/bulk", form_content)) } }
}

pub async fn show_search_results(user: SessionUser, fields: FormFields) -> PageResult {
    let admin = user.as_admin();
    let text = fields.get("q").unwrap_or_default().trim().trim_start_matches('#');
    let mut results = Vec::new();
    for key in
        if text.is_empty() { Vec::new() } else { admin.search_business_keys(text, 12).await? }
    {
        let order = admin.get_order_by_key(&key).await?.filter(|order| order.state.is_some());
        results.push((
            admin.list_ledger_rows_by_key(&key, None).await?,
            admin.list_records_by_key(&key).await?.pop(),
            key,
            order,
        ));
    }
    let content = html! {
        h1 { "Search" }
        p.lead { @if results.is_empty() { "Nothing has the order number, key or id " } @else { "Found for " } "“" (text) "”." }
        @for (actions, record, key, order) in &results {
            section.card {
                h2 { (key) }
                @if let Some(order) = order {
                    p {
                        a href={ "/console/items/" (ItemId { kind: ItemKind::Sales, number: order.id }) } { "Order " (order.number) }
                        @if let Some(problem) = order.state.as_ref().and_then(|state| state.problem.as_ref()) { ": " (problem.note) }
                    }
                }
                @if let Some(record) = record {
                    p.quiet { "Last came in " (user.render_time(record.received_at)) ", by " (record.via) ". " (capitalize(record.note.as_deref().unwrap_or_default())) }
                }
                @if !actions.is_empty() {
                    (render_table(&["Step", "State", "At the provider", "Changed"], html! { @for action in actions { tr {
                        td { a href={ "/console/items/" (ItemId::from(action.id)) } { (action.operation) } @if action.revision > 1 { " revision " (action.revision) } }
                        td { (render_state_badge(action.state)) }
                        td { (action.target_id.as_deref().unwrap_or_default()) }
                        td { (user.render_time(action.updated_at)) }
                    } } }))
                }
            }
        }
    };
    user.render_page(Tab::Review, "Search", content)
}
