//! A transaction of review decisions. Each locks its item, so only one of two concurrent decisions
//! applies.

use std::{collections::HashMap, time::Duration};

use serde_json::Value;
use sluis_core::{
    action::render::RenderContext,
    contract::Operation,
    review::{DecisionKind, DecisionRequest, ItemId, ItemKind, ReviewEntry},
    value::{id::ActionId, money::Money, time::Timestamp},
};
use sluis_store::{
    db::transaction::Transaction,
    intake::IntakeError,
    queue::{ActionUpdate, LockResult, QueueRow, operations::OperationId},
    review::decisions::NewDecision,
};

use super::{
    get_allowed_roles, get_decision_kinds,
    orders::{get_order_amount, get_order_state},
};
use crate::{
    NIL_WORKER_ID,
    admin::{Admin, AdminError},
};

const ITEM_CHANGED: &str = "it has changed since you looked; reload it and decide again";
const ITEM_LOCKED: &str = "a worker has locked the action; try again shortly";

pub struct DecisionTransaction<'a> {
    admin: Admin<'a>,
    request: &'a DecisionRequest,
    transaction: Transaction,
    operation_names: HashMap<OperationId, String>,
    now: Timestamp,
    is_bulk: bool,
    is_preview: bool,
    updates: Vec<ActionUpdate>,
    decisions: Vec<NewDecision>,
    pub amounts: Vec<Money>,
}

fn fail_with_conflict<T>(message: &str) -> Result<T, AdminError> {
    Err(AdminError::Conflict(message.into()))
}

impl<'a> DecisionTransaction<'a> {
    pub async fn begin(admin: Admin<'a>, request: &'a DecisionRequest) -> Result<Self, AdminError> {
        request.validate()?;
        let mut transaction = admin.begin_transaction().await?;
        let operation_names = transaction.get_operation_names().await?;
        let now = transaction.get_current_time().await?;
        Ok(Self {
            admin,
            request,
            transaction,
            operation_names,
            now,
            is_bulk: false,
            is_preview: false,
            updates: Vec::new(),
            decisions: Vec::new(),
            amounts: Vec::new(),
        })
    }

    pub fn into_bulk(self, commit: bool) -> Self {
        Self { is_bulk: true, is_preview: !commit, ..self }
    }

    pub async fn lock_actions(&mut self, ids: &[ActionId]) -> Result<Vec<QueueRow>, AdminError> {
        Ok(self.transaction.lock_by_id(ids).await?)
    }

    /// Decides action `id`. A correction starts from `payload`, or from the action's payload if
    /// that is `None`.
    pub async fn decide_action(
        &mut self,
        id: ActionId,
        payload: Option<Value>,
    ) -> Result<String, AdminError> {
        match self.lock_action(id).await? {
            Some(queue_row)
                if self
                    .request
                    .etag
                    .as_ref()
                    .is_some_and(|etag| payload.is_none() && *etag != queue_row.compute_etag()) =>
            {
                fail_with_conflict(ITEM_CHANGED)
            }
            Some(queue_row)
                if self.request.kind == DecisionKind::Release
                    && queue_row.was_replaced
                    && self.request.etag.is_none() =>
            {
                fail_with_conflict(
                    "a newer version has replaced its payload; review it, and give the stamp that it shows",
                )
            }
            Some(queue_row) => self.decide_open_action(queue_row, payload).await,
            None => self.decide_settled_action(id, payload).await,
        }
    }

    pub async fn decide_listed_action(
        &mut self,
        item: &ReviewEntry,
        locked_row: Option<QueueRow>,
    ) -> Result<String, AdminError> {
        let queue_row = match locked_row {
            Some(queue_row) => Some(queue_row),
            None => self.lock_action(ActionId(item.id.number)).await?,
        };
        match queue_row.filter(|queue_row| queue_row.progress.state_entered_at == item.since) {
            Some(queue_row)
                if queue_row.progress.may_exist()
                    && !(queue_row.progress.is_absent_after_restore()
                        && matches!(
                            self.request.kind,
                            DecisionKind::Absent | DecisionKind::Release
                        )) =>
            {
                fail_with_conflict("the provider may hold it, so it needs an individual decision")
            }
            Some(queue_row) => self.decide_open_action(queue_row, None).await,
            None => fail_with_conflict(ITEM_CHANGED),
        }
    }

    pub async fn decide_other(&mut self, item: &ReviewEntry) -> Result<String, AdminError> {
        let DecisionRequest { kind, reason, .. } = self.request;
        let (kinds, roles) = get_decision_kinds(item);
        if !kinds.contains(kind) {
            return fail_with_conflict(&format!(
                "decision `{kind}` does not apply to a {}",
                item.id.kind
            ));
        }
        let mut outcome =
            if *kind == DecisionKind::Retry { "it will be mapped again" } else { "it is closed" }
                .to_owned();
        match item.action_id.filter(|_| *kind == DecisionKind::Correct) {
            Some(_) if self.is_bulk => {
                return fail_with_conflict("a conflict cannot be corrected in bulk");
            }
            Some(id) => {
                outcome = self
                    .decide_action(
                        id,
                        Some(self.admin.store.get_review_item_contents(item.id).await?.payload),
                    )
                    .await?
            }
            None => self.admin.require_role(&roles)?,
        }
        if !self.is_preview
            && !self
                .transaction
                .close_review_item(
                    item.id,
                    *kind == DecisionKind::Retry,
                    &self.admin.principal.name,
                    reason,
                )
                .await?
        {
            return fail_with_conflict("another user decided the item concurrently");
        }
        self.decisions.push(NewDecision {
            item: item.id,
            business_key: item.business_key.clone(),
            action_id: item.action_id,
            since: Some(item.since),
            comment: None,
        });
        Ok(outcome)
    }

    /// `item` is the order's open item. A bulk decision applies only while that stays the same.
    pub async fn decide_order(
        &mut self,
        id: ItemId,
        item: Option<&ReviewEntry>,
    ) -> Result<String, AdminError> {
        let DecisionRequest { kind, reason, etag, .. } = self.request;
        self.admin.authorize_order_decision(*kind)?;
        let (row, mut state) = get_order_state(id, self.transaction.lock_order(id.number).await?)?;
        let get_identity = |item: &ReviewEntry| (item.since, item.cause.clone());
        let is_same_item = !self.is_bulk
            || self.admin.store.find_review_item(id).await?.as_ref().map(get_identity)
                == item.map(get_identity);
        if !is_same_item || etag.as_ref().is_some_and(|etag| *etag != state.compute_etag()) {
            return fail_with_conflict(ITEM_CHANGED);
        }
        let amount = get_order_amount(&state);
        let comment = state
            .get_adjustment()
            .filter(|_| *kind == DecisionKind::Adjust)
            .map(|amount| format!("by {} {amount}", state.currency));
        state
            .apply_decision(*kind, self.now)
            .map_err(|error| AdminError::Conflict(error.to_string()))?;
        if !self.is_preview {
            self.transaction.update_order_state(row.id, &state).await?;
            self.transaction
                .close_review_item(id, false, &self.admin.principal.name, reason)
                .await?;
        }
        self.amounts.extend(amount);
        self.decisions.push(NewDecision {
            item: id,
            business_key: Some(row.business_key),
            action_id: None,
            since: item.map(|item| item.since),
            comment,
        });
        Ok(match kind {
            DecisionKind::ByHand => format!("sluis skips that part of order {}", row.number),
            DecisionKind::Keep => format!("the item of order {} is closed", row.number),
            _ => format!("order {} will be read and planned again", row.number),
        })
    }

    pub async fn commit(mut self) -> Result<(), AdminError> {
        if !self.is_preview {
            self.transaction.apply_updates(NIL_WORKER_ID, &self.updates).await?;
            self.transaction
                .insert_decisions(
                    &self.admin.principal.name,
                    self.request.kind,
                    &self.request.reason,
                    &self.decisions,
                )
                .await?;
            self.transaction.notify_workers().await?;
        }
        Ok(self.transaction.commit().await.map(drop)?)
    }

    /// Locks the queue row of `id`, or returns `None` if the action is settled. A round locks a row
    /// only briefly, so a locked row is retried for one second.
    async fn lock_action(&mut self, id: ActionId) -> Result<Option<QueueRow>, AdminError> {
        for _ in 0..40 {
            match self.transaction.lock_action(id).await? {
                LockResult::Locked(queue_row) => return Ok(Some(*queue_row)),
                LockResult::Settled => return Ok(None),
                LockResult::Busy => tokio::time::sleep(Duration::from_millis(25)).await,
            }
        }
        fail_with_conflict(ITEM_LOCKED)
    }

    async fn decide_open_action(
        &mut self,
        queue_row: QueueRow,
        payload: Option<Value>,
    ) -> Result<String, AdminError> {
        let Admin { config, principal, .. } = self.admin;
        let request = self.request;
        let id = queue_row.action.id;
        let operation = self.get_authorized_operation(
            &self.operation_names[&queue_row.partition.operation_id],
            queue_row.owner.as_deref(),
        )?;
        let mut comment = self
            .admin
            .authorize_release(request.kind, queue_row.action.corrected_by.as_deref())?
            .map(String::from);
        if let Some(target_id) = request.target_id.as_ref().filter(|_| {
            request.kind == DecisionKind::Exists && operation.creates_distinct_objects()
        }) {
            if !self
                .transaction
                .filter_assigned_target_ids(id, &[target_id.trim().into()])
                .await?
                .is_empty()
            {
                return fail_with_conflict("that id is another action's object");
            }
            comment = Some(format!("as {target_id}"));
        }

        let reason = comment
            .iter()
            .fold(request.reason.clone(), |reason, comment| format!("{reason} ({comment})"));
        let machine =
            queue_row.create_machine(operation, config.settings.build_transition_context(self.now));
        let decision = request.to_decision().ok_or_else(|| {
            AdminError::Conflict(format!("`{}` applies only to an order", request.kind))
        })?;
        let change =
            machine.apply_decision(&decision, &principal.name, &reason).map_err(|error| {
                AdminError::Conflict(format!("the action is {}: {error}", queue_row.progress.state))
            })?;
        let mut outcome =
            format!("{} is {}", queue_row.action.idempotency_key, change.action_state.state);
        if request.kind == DecisionKind::Correct {
            let parse_stored_payload =
                || serde_json::from_str(&queue_row.action.payload).unwrap_or_default();
            (outcome, comment) = self
                .insert_revision(operation, id, payload.unwrap_or_else(parse_stored_payload))
                .await?;
        }
        self.amounts.extend(
            operation
                .render_money(RenderContext::new(&queue_row.action, &queue_row.progress))
                .ok()
                .flatten(),
        );
        self.updates.push(queue_row.create_update(change));
        self.record_decision(
            id,
            queue_row.action.business_key,
            queue_row
                .progress
                .state
                .needs_attention()
                .then_some(queue_row.progress.state_entered_at),
            comment,
        );
        Ok(outcome)
    }

    async fn decide_settled_action(
        &mut self,
        id: ActionId,
        payload: Option<Value>,
    ) -> Result<String, AdminError> {
        let create_missing_error =
            || AdminError::NotFound(format!("there is no {}", ItemId::from(id)));
        let action_row =
            self.admin.store.get_ledger_row(id).await?.ok_or_else(create_missing_error)?;
        let operation =
            self.get_authorized_operation(&action_row.operation, Some(&action_row.owner))?;
        let history = self.admin.store.get_action_history(id).await?;
        match (self.request, history.may_have_had_effect()) {
            (DecisionRequest { kind, .. }, _) if *kind != DecisionKind::Correct => {
                return fail_with_conflict("it is settled");
            }
            (DecisionRequest { etag: Some(_), .. }, _) if payload.is_none() => {
                return fail_with_conflict(ITEM_CHANGED);
            }
            (DecisionRequest { reversed: false, .. }, true) => {
                return fail_with_conflict(
                    "it may be booked; reverse it at the provider first, and say that you did (--reversed)",
                );
            }
            _ if history.erased_at.is_some() => {
                return fail_with_conflict("its payload has been erased");
            }
            _ => {}
        }
        let parse_stored_payload =
            || serde_json::from_str(history.payload.get()).unwrap_or_default();
        let (outcome, comment) = self
            .insert_revision(operation, id, payload.unwrap_or_else(parse_stored_payload))
            .await?;
        self.record_decision(id, action_row.business_key, None, comment);
        Ok(outcome)
    }

    /// Returns operation `name` if the principal may apply the requested decision to its actions.
    fn get_authorized_operation(
        &self,
        name: &str,
        owner: Option<&str>,
    ) -> Result<&'a Operation, AdminError> {
        let create_unknown_error =
            |_| AdminError::Conflict("its operation is not in this configuration".into());
        let operation = self.admin.config.get_operation(name).map_err(create_unknown_error)?;
        self.admin.require_role(&get_allowed_roles(
            self.request.kind,
            operation.get_decider_role(owner.unwrap_or(&operation.owner)),
        ))?;
        Ok(operation)
    }

    /// Inserts the next revision of `id`. Returns the outcome, and a comment for the decision log.
    async fn insert_revision(
        &mut self,
        operation: &Operation,
        id: ActionId,
        payload: Value,
    ) -> Result<(String, Option<String>), AdminError> {
        let Admin { config, principal, .. } = self.admin;
        let request = self.request;
        if operation.sets_value {
            return fail_with_conflict(
                "an action that sets a value cannot be corrected; offer a newer version",
            );
        }
        if !principal.is_authenticated && !config.one_person_team {
            return Err(AdminError::Forbidden(SIGN_IN_REQUIRED.into()));
        }
        let payload = request.apply_correction(payload)?;
        if self.is_preview {
            return Ok(Default::default());
        }
        let revision_id = match self
            .transaction
            .create_revision(id, &payload, &principal.name, &request.reason)
            .await
        {
            Ok(revision_id) => {
                revision_id.ok_or(AdminError::Conflict("it has a later revision already".into()))?
            }
            Err(IntakeError::Rejected { reason, .. }) => {
                return Err(AdminError::Invalid(reason));
            }
            Err(IntakeError::Store(error)) => return Err(error.into()),
        };
        let revision_id = ItemId::from(revision_id);
        let reversal_note =
            if request.reversed { ", after it was reversed at the provider" } else { "" };
        Ok((
            format!("its next revision is {revision_id}, which must be released"),
            Some(format!("by {revision_id}{reversal_note}")),
        ))
    }

    fn record_decision(
        &mut self,
        id: ActionId,
        key: String,
        since: Option<Timestamp>,
        comment: Option<String>,
    ) {
        let item = ItemId { kind: ItemKind::Action, number: id.0 };
        self.decisions.push(NewDecision {
            item,
            business_key: Some(key),
            action_id: Some(id),
            since,
            comment,
        });
    }
}

const SIGN_IN_REQUIRED: &str =
    "a correction requires two authenticated users, so sign in: set SLUIS_TOKEN to your own token";

impl Admin<'_> {
    /// Checks that the author of a correction does not release it. Returns a comment for the
    /// decision log if a one-person team is exempt.
    pub(super) fn authorize_release(
        &self,
        kind: DecisionKind,
        corrected_by: Option<&str>,
    ) -> Result<Option<&'static str>, AdminError> {
        let Some(author) = corrected_by.filter(|_| kind == DecisionKind::Release) else {
            return Ok(None);
        };
        match self.principal {
            principal if principal.is_authenticated && principal.name != author => Ok(None),
            _ if self.config.one_person_team => {
                Ok(Some("without a second user, as a one-person team"))
            }
            principal if principal.is_authenticated => Err(AdminError::Forbidden(
                "you entered this correction, so another user must release it".into(),
            )),
            _ => Err(AdminError::Forbidden(SIGN_IN_REQUIRED.into())),
        }
    }
}
