//! Dependencies between actions: loading predecessors and waking their waiters.

use sluis_core::{machine::Predecessor, value::id::ActionId};

use crate::{Result, db::transaction::Transaction, to_raw_ids, unwrap_rows};

impl Transaction {
    /// Returns, for each of `ids`, the predecessors that it names in `after`. For a `sets_value`
    /// operation, that is the latest version.
    pub async fn load_predecessors(&mut self, ids: &[ActionId]) -> Result<Vec<Vec<Predecessor>>> {
        let query = sqlx::query_scalar!(
            r#"select to_json(array(
                select to_json(p) from sluis.actions a,
                    lateral jsonb_array_elements(a.after) named,
                    lateral (
                        select named ->> 'operation', named ->> 'into',
                            coalesce(named ->> 'business_key', a.business_key) collate "C"
                    ) k (operation, "into", business_key)
                    left join lateral (
                        select id from sluis.actions
                        where business_key = k.business_key
                            and operation_id = (select id from sluis.operations where name = k.operation)
                        order by ordinal desc, revision desc limit 1
                    ) other on true
                    left join lateral (
                        select state, target_id, reason from sluis.ledger where id = other.id offset 0
                    ) l on true,
                    lateral (
                    select k.*, other.id, l.state, l.target_id,
                        (l.state = 'cancelled' and l.reason = 'withdrawn') is true as withdrawn
                ) p
                where a.id = waiter
            )) as "json!: _"
            from unnest($1::bigint[]) waiter"#,
            &to_raw_ids(ids),
        );
        Ok(unwrap_rows(query.fetch_all(&mut self.0).await?))
    }

    /// Returns the open actions that are earlier versions of the value that action `id` sets.
    pub async fn list_earlier_versions(&mut self, id: ActionId) -> Result<Vec<ActionId>> {
        let ids: Vec<i64> = sqlx::query_scalar!(
            r#"select earlier.id as "id!" from sluis.actions this
            join sluis.actions earlier on earlier.business_key = this.business_key
                and earlier.operation_id = this.operation_id and earlier.ordinal < this.ordinal
            join sluis.queue q on q.action_id = earlier.id
            where this.id = $1"#,
            id.0,
        )
        .fetch_all(&mut self.0)
        .await?;
        Ok(ids.into_iter().map(ActionId).collect())
    }

    /// Registers each `(waiter, blocker)` of `waits`, so that the blocker's next change wakes the
    /// waiter. Wakes it immediately if the blocker is in `finished_ids`. This round must have
    /// locked all of these rows.
    pub async fn register_waiters(
        &mut self,
        waits: &[(ActionId, ActionId)],
        finished_ids: &[ActionId],
    ) -> Result<()> {
        if waits.is_empty() {
            return Ok(());
        }
        let (waiters, blockers): (Vec<_>, Vec<_>) =
            waits.iter().map(|(waiter, blocker)| (waiter.0, blocker.0)).unzip();
        // Two statements are needed, since one action can be both a waiter and a blocker.
        let query = sqlx::query!(
            "update sluis.queue set awaited = true where action_id = any($1)",
            &blockers,
        );
        query.execute(&mut self.0).await?;
        let query = sqlx::query!(
            "update sluis.queue set waits_for = ($2::bigint[])[array_position($1::bigint[], action_id)]
            where action_id = any($1)",
            waiters as _,
            &blockers,
        );
        query.execute(&mut self.0).await?;
        if finished_ids.is_empty() {
            Ok(())
        } else {
            self.wake_waiters(&to_raw_ids(finished_ids)).await
        }
    }

    /// Retries the wake-ups that were skipped because the waiter's row was locked.
    pub async fn retry_pending_wakeups(&mut self) -> Result<()> {
        let query = sqlx::query_scalar!(
            r#"delete from sluis.pending_wakeups
            where ctid = any(array(select ctid from sluis.pending_wakeups for update skip locked))
            returning blocker_id as "blocker_id!""#,
        );
        let blockers = query.fetch_all(&mut self.0).await?;
        self.wake_waiters(&blockers).await
    }

    pub(super) async fn wake_waiters(&mut self, blockers: &[i64]) -> Result<()> {
        sqlx::query!(
            "with woken as (
                update sluis.queue set wake_at = null, waits_for = null
                where action_id = any(array(
                    select action_id from sluis.queue where waits_for = any($1) for update skip locked
                ))
                returning action_id
            )
            insert into sluis.pending_wakeups
            select distinct waits_for from sluis.queue
            where waits_for = any($1) and action_id not in (table woken)",
            blockers,
        )
        .execute(&mut self.0)
        .await?;
        Ok(())
    }
}
