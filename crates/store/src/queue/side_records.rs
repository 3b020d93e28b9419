//! Records that do not change an action's state: batches, late responses and conflicts.

use sluis_core::{action::history::HistoryDetail, http::request::Request, value::id::ActionId};

use crate::{
    Result,
    db::{stored, transaction::Transaction},
    to_raw_ids,
};

impl Transaction {
    /// Stores a batch request. `intent_seq` identifies the write intent of the first member.
    pub async fn insert_batch(
        &mut self,
        members: &[ActionId],
        intent_seq: i32,
        request: &Request,
    ) -> Result<()> {
        sqlx::query!(
            "insert into sluis.batches (leader, intent_seq, members, request, body)
            values (($1::bigint[])[1], $2, $1, $3::json, $4)",
            &to_raw_ids(members),
            intent_seq,
            stored::encode(request) as _,
            &request.body[..],
        )
        .execute(&mut self.0)
        .await?;
        Ok(())
    }

    /// Returns those `target_ids` that belong to another action of the same operation, or to an
    /// earlier revision of action `id`.
    pub async fn filter_assigned_target_ids(
        &mut self,
        id: ActionId,
        target_ids: &[String],
    ) -> Result<Vec<String>> {
        let query = sqlx::query_scalar!(
            r#"select candidate_id as "candidate_id!" from sluis.actions this, unnest($2::text[]) candidate_id
            where this.id = $1 and exists (
                select from (
                    select action_id from sluis.transitions where target_id = candidate_id and state = 'verified'
                    union all
                    select action_id from sluis.queue where target_id = candidate_id and not in_doubt
                ) t, lateral (select * from sluis.actions where id = t.action_id offset 0) other
                where other.operation_id = this.operation_id and other.id <> this.id
                union all
                select from sluis.actions earlier join sluis.transitions t on t.action_id = earlier.id
                where earlier.business_key = this.business_key and earlier.operation_id = this.operation_id
                    and earlier.revision < this.revision and t.target_id = candidate_id
            )"#,
            id.0,
            target_ids,
        );
        Ok(query.fetch_all(&mut self.0).await?)
    }

    pub async fn insert_late_response(
        &mut self,
        id: ActionId,
        intent_seq: i32,
        detail: &HistoryDetail,
    ) -> Result<()> {
        sqlx::query!(
            "insert into sluis.late_responses (action_id, intent_seq, detail) values ($1, $2, $3::json)
            on conflict do nothing",
            id.0,
            intent_seq,
            stored::encode(detail) as _,
        )
        .execute(&mut self.0)
        .await?;
        Ok(())
    }

    /// Handles a late response which shows that the write with `intent_seq` succeeded. Opens a
    /// conflict if the action has since been resent or withdrawn, unless both attempts produced the
    /// same object.
    pub async fn flag_late_success(
        &mut self,
        id: ActionId,
        intent_seq: i32,
        target_id: Option<&str>,
    ) -> Result<()> {
        sqlx::query!(
            "insert into sluis.review_items (action_id, note, dedup_key)
            select id, format(
                'a late response shows that an earlier attempt succeeded (id %s); '
                'the provider may hold it twice', coalesce($3, 'unknown')), int4send($2)
            from sluis.ledger
            where id = $1 and (target_id = $3) is not true and exists (
                select from sluis.transitions
                where action_id = $1 and seq > $2
                    and (state = 'cancelled' or (state = 'write_unconfirmed' and intermediate_state is not null
                        and reason in ('proven_absent', 'decided')))
            )
            on conflict do nothing",
            id.0,
            intent_seq,
            target_id,
        )
        .execute(&mut self.0)
        .await?;
        Ok(())
    }
}
