//! The `review_items` table: every review item that is not an action.

use chrono::DateTime;
use sluis_core::{
    action::offer::Notice,
    review::{ItemKind, ReviewItem},
    value::time::Window,
};
use sqlx::PgConnection;

use crate::{Result, collect_column, intake::Intake, sanitize_text, to_json};

/// The set of open items that a call of [`sync_review_items`] replaces.
pub(crate) struct ReviewScope<'a> {
    pub kind: ItemKind,
    /// Values of [`ReviewItem::scope`].
    pub names: &'a [String],
    /// Restricts the scope to items whose `event_at` is in this window.
    pub window: Option<Window>,
    /// Recorded on each item that is closed.
    pub close_reason: &'a str,
}

/// Opens `items`, and closes the other open items in `scope`, except for those that
/// [`open_review_items`] has reported in the same transaction.
pub(crate) async fn sync_review_items(
    connection: &mut PgConnection,
    scope: &ReviewScope<'_>,
    items: &[ReviewItem],
) -> Result<()> {
    open_review_items(connection, items).await?;
    if scope.names.is_empty() {
        return Ok(());
    }
    sqlx::query!(
        "update sluis.review_items set closed_at = clock_timestamp(), close_reason = $5
        where closed_at is null and kind = $1 and scope = any($2) and reported_at is distinct from now()
            and ($3::timestamptz is null or event_at <@ tstzrange($3, $4))",
        <&str>::from(scope.kind),
        scope.names,
        scope.window.map(|window| DateTime::from(window.from)),
        scope.window.map(|window| DateTime::from(window.to)),
        scope.close_reason,
    )
    .execute(connection)
    .await?;
    Ok(())
}

/// An item that is already open retains its `opened_at`, and a dismissed one stays closed.
pub(crate) async fn open_review_items(
    connection: &mut PgConnection,
    items: &[ReviewItem],
) -> Result<()> {
    if items.is_empty() {
        return Ok(());
    }
    sqlx::query!(
        "insert into sluis.review_items as i (
            kind, scope, dedup_key, subject_id, business_key, owner, cause, note, link, event_at, payload, reported_at
        )
        select distinct on (dedup_key)
            kind, scope, decode(dedup_key, 'hex'), subject_id, left(business_key, 400), owner, cause,
            left(note, 2000), left(link, 2000), event_at, payload, now()
        from jsonb_to_recordset($1::jsonb) item (
            kind text, scope text, dedup_key text, subject_id bigint, business_key text, owner text,
            cause text, note text, link text, event_at timestamptz, payload jsonb
        )
        order by dedup_key, subject_id desc
        on conflict (action_id, dedup_key) do update set
            scope = excluded.scope, subject_id = excluded.subject_id, owner = excluded.owner,
            cause = excluded.cause, note = excluded.note, link = excluded.link,
            event_at = excluded.event_at, payload = excluded.payload, reported_at = now(),
            opened_at = case when i.closed_at is null then i.opened_at else clock_timestamp() end,
            closed_at = null, close_reason = null
        where i.closed_by is null",
        to_json(&items).replace("\\u0000", "\\ufffd") as _,
    )
    .execute(connection)
    .await?;
    Ok(())
}

impl Intake {
    /// Inserts each notice once per cause and business key, and links it to the action that created
    /// its `target_id`, if any.
    pub async fn insert_notices(&mut self, notices: &[Notice]) -> Result<()> {
        if notices.is_empty() {
            return Ok(());
        }
        sqlx::query!(
            "insert into sluis.review_items (kind, action_id, business_key, cause, note, owner, link, dedup_key)
            select
                'notice',
                (select max(action_id) from sluis.transitions where target_id = n.target_id and state = 'verified'),
                key, cause, note, owner, link, sha256(convert_to(cause || ' ' || key, 'UTF8'))
            from unnest($1::text[], $2::text[], $3::text[], $4::text[], $5::text[], $6::text[])
                n (key, cause, note, owner, link, target_id)
            where not exists (select from sluis.review_items where business_key = n.key and cause = n.cause and kind <> 'sales')
            on conflict do nothing",
            collect_column(notices, |notice| sanitize_text(&notice.business_key, 400)) as _,
            collect_column(notices, |notice| &notice.cause) as _,
            collect_column(notices, |notice| sanitize_text(&notice.note, 2000)) as _,
            collect_column(notices, |notice| &notice.owner) as _,
            collect_column(notices, |notice| notice.link.as_ref().map(|link| sanitize_text(link, 2000))) as _,
            collect_column(notices, |notice| notice.target_id.as_ref().map(|id| sanitize_text(id, 2000))) as _,
        )
        .execute(&mut *self.transaction)
        .await?;
        Ok(())
    }
}
