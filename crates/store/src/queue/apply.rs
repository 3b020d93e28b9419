//! Writes the queue rows and the history of many actions in one statement.

use std::collections::HashSet;

use chrono::{DateTime, Utc};
use sluis_core::{
    action::{
        checkpoint::Schedule,
        history::{HistoryDetail, HistoryEntry},
    },
    limits::slot_leases::WorkerId,
    machine::Change,
    value::{id::ActionId, time::Timestamp},
};

use super::format::encode_checkpoint;
use crate::{
    Result, collect_column,
    db::{stored, transaction::Transaction},
    to_raw_ids,
};

/// The values that the queue row must still have for an update to apply.
#[derive(Clone, Copy, Debug)]
pub struct Fence {
    pub seq: i32,
    pub leased_by: Option<WorkerId>,
}

#[derive(Debug)]
pub struct ActionUpdate {
    pub id: ActionId,
    pub fence: Fence,
    pub change: Change,
}

#[derive(Default)]
pub struct ApplyResult {
    pub ids: HashSet<ActionId>,
    /// Whether waiters of the updated actions may have become ready.
    pub has_woken_waiters: bool,
}

impl Transaction {
    /// Applies the updates whose fence matches. New leases are assigned to `worker`.
    pub async fn apply_updates(
        &mut self,
        worker: WorkerId,
        updates: &[ActionUpdate],
    ) -> Result<ApplyResult> {
        if updates.is_empty() {
            return Ok(ApplyResult::default());
        }
        let (closed, updated): (Vec<_>, Vec<_>) =
            updates.iter().partition(|update| update.change.action_state.is_closed());
        let states = collect_column(&updated, |update| &update.change.action_state);
        let entries: Vec<(&ActionUpdate, &HistoryEntry)> = updates
            .iter()
            .flat_map(|update| update.change.entries.iter().map(move |entry| (update, entry)))
            .collect();
        let applied = sqlx::query_file!(
            "src/queue/apply.sql",
            &collect_column(&closed, |update| update.id.0),
            &collect_column(&closed, |update| update.fence.seq),
            collect_column(&closed, |update| update.fence.leased_by.map(|worker| worker.0)) as _,
            &collect_column(&closed, |update| update.change.action_state.seq),
            &collect_column(&updated, |update| update.id.0),
            &collect_column(&updated, |update| update.fence.seq),
            collect_column(&updated, |update| update.fence.leased_by.map(|worker| worker.0)) as _,
            &collect_column(&updated, |update| update.change.action_state.seq),
            worker.0,
            collect_column(&states, |state| to_name(state.state)) as _,
            collect_column(&states, |state| to_name(state.get_work_kind())) as _,
            collect_column(&states, |state| state.reason.map(to_name)) as _,
            &collect_column(&states, |state| DateTime::from(state.state_entered_at)),
            &collect_column(&states, |state| state.attempt_count.cast_signed()),
            collect_column(&states, |state| state.get_target_id()) as _,
            collect_column(&states, |state| get_wake_time(state.schedule)) as _,
            &collect_column(&states, |state| state.schedule == Schedule::Never),
            &collect_column(&states, |state| matches!(state.schedule, Schedule::Leased(_))),
            collect_column(&states, |state| state.first_intent_seq) as _,
            &collect_column(&states, |state| state.checkpoint.remote.is_in_doubt()),
            collect_column(&states, |state| encode_checkpoint(&state.checkpoint)) as _,
            &collect_column(&states, |state| state.may_exist()),
            &collect_column(&entries, |(update, _)| update.id.0),
            &collect_column(&entries, |(_, entry)| DateTime::from(entry.timestamp)),
            &collect_column(&entries, |(_, entry)| entry.seq),
            &collect_column(&entries, |(update, _)| {
                update.change.action_state.attempt_count.cast_signed()
            }),
            collect_column(&entries, |(_, entry)| to_name(entry.state)) as _,
            collect_column(&entries, |(_, entry)| entry.intermediate_state.map(to_name)) as _,
            collect_column(&entries, |(_, entry)| entry.get_reason_name()) as _,
            collect_column(&entries, |(update, _)| { update.change.action_state.get_target_id() })
                as _,
            collect_column(&entries, |(_, entry)| serialize_detail(&entry.detail)) as _,
            collect_column(&entries, |(_, entry)| {
                entry.detail.request.as_ref().map(|request| &request.body[..])
            }) as _,
        )
        .fetch_one(&mut self.0)
        .await?;
        if let Some(awaited) = &applied.awaited_ids {
            self.wake_waiters(awaited).await?;
        }
        if let (Some(ids), Some(seqs)) = (&applied.outcome_ids, &applied.outcome_seqs) {
            sqlx::query!("select sluis.publish_outcomes($1, $2)", ids, seqs)
                .execute(&mut self.0)
                .await?;
        }
        for refresh in updates.iter().filter_map(|update| update.change.refresh.as_ref()) {
            self.insert_refresh_record(refresh).await?;
        }
        Ok(ApplyResult {
            ids: applied.updated_ids.into_iter().map(ActionId).collect(),
            has_woken_waiters: applied.awaited_ids.is_some(),
        })
    }

    /// Extends the leases that `worker` still has among `ids`.
    pub async fn renew_leases(
        &mut self,
        worker: WorkerId,
        ids: &[ActionId],
        until: Timestamp,
    ) -> Result<()> {
        sqlx::query!(
            "update sluis.queue set wake_at = $3 where action_id = any(array(
                select action_id from sluis.queue where action_id = any($1) and leased_by = $2
                for update skip locked
            ))",
            &to_raw_ids(ids),
            worker.0,
            DateTime::from(until),
        )
        .execute(&mut self.0)
        .await?;
        Ok(())
    }
}

fn to_name(variant: impl Into<&'static str>) -> &'static str {
    variant.into()
}

fn get_wake_time(schedule: Schedule) -> Option<DateTime<Utc>> {
    match schedule {
        Schedule::At(timestamp) | Schedule::Leased(timestamp) => Some(timestamp.into()),
        Schedule::Now | Schedule::Never => None,
    }
}

fn serialize_detail(detail: &HistoryDetail) -> Option<String> {
    (*detail != HistoryDetail::default()).then(|| stored::encode(detail))
}
