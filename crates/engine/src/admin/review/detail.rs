//! The detail view of one review item, and the preview of a correction.

use serde_json::Value;
use sluis_core::{
    action::{
        Action,
        checkpoint::Schedule,
        render::RenderContext,
        state::{Reason, State},
    },
    contract::Operation,
    machine::Machine,
    review::{
        DecisionKind, DecisionRequest, ItemId, ItemKind, ReviewEntry, format_cause_title,
        roles::STAFF_ROLES,
    },
    value::{
        comparison::{Comparison, compare_fields},
        id::ActionId,
        money::Money,
        text::{capitalize, humanize, truncate_text},
    },
};
use sluis_store::{
    queue::QueueRow, reconcile::format::decode_difference_payload, reports::history::ActionHistory,
    review::decisions::DecisionRow,
};
use strum::VariantArray;

use super::{get_allowed_roles, get_decision_kinds};
use crate::admin::{Admin, AdminError};

#[derive(Debug, Default)]
pub struct ReviewDetail {
    pub id: String,
    pub title: String,
    /// The open review item, if there is one.
    pub item: Option<ReviewEntry>,
    pub note: Option<String>,
    /// The URL of the evidence.
    pub link: Option<String>,
    pub money: Option<Money>,
    /// The labels of the two sides of `comparisons`.
    pub side_labels: [&'static str; 2],
    pub comparisons: Vec<Comparison>,
    /// The delivered data: the payload of an action or of a conflict, or the body of a record.
    pub payload: Value,
    pub etag: Option<String>,
    /// The available decisions. The first is the recommended one.
    pub options: Vec<DecisionOption>,
    /// Whether a correction requires confirmation that the provider's object was reversed.
    pub needs_reversal: bool,
    pub history: Option<ActionHistory>,
    pub decisions: Vec<DecisionRow>,
}

#[derive(Debug)]
pub struct DecisionOption {
    pub kind: DecisionKind,
    /// The reason why the principal may not apply this decision.
    pub denied_reason: Option<String>,
}

/// The effect that a correction would have.
#[derive(Debug)]
pub struct CorrectionPreview {
    pub changes: Vec<Comparison>,
    pub money: Option<Money>,
    /// The rendered request, or the reason why it cannot be rendered.
    pub request: String,
}

impl Admin<'_> {
    /// Returns the detail of `id`, which is any action, or an open item of another kind.
    pub async fn get_review_detail(&self, id: ItemId) -> Result<ReviewDetail, AdminError> {
        self.require_role(&STAFF_ROLES)?;
        let item = self.store.find_review_item(id).await?;
        if id.kind == ItemKind::Sales {
            return self.describe_order(id, item).await;
        }
        let action_id = if id.kind == ItemKind::Action {
            Some(ActionId(id.number))
        } else {
            item.as_ref().and_then(|item| item.action_id)
        };
        let mut review_detail = ReviewDetail { id: id.to_string(), ..ReviewDetail::default() };
        // The etag is read first, so that it is never newer than the data that is shown.
        let queue_row = self.store.get_queue_rows(action_id.as_slice()).await?.pop();
        if let Some(id) = action_id
            && self.store.get_ledger_row(id).await?.is_some()
        {
            let history = self.store.get_action_history(id).await?;
            self.describe_action(&mut review_detail, &history, queue_row.as_ref());
            review_detail.history = Some(history);
        }
        match &item {
            Some(item) if id.kind != ItemKind::Action => {
                self.describe_other(&mut review_detail, item).await?
            }
            None if review_detail.history.is_none() => {
                return Err(AdminError::NotFound(format!("{id} is not open, or does not exist")));
            }
            _ => {}
        }
        let key = review_detail
            .history
            .as_ref()
            .map(|history| &history.action.business_key)
            .or(item.as_ref().and_then(|item| item.business_key.as_ref()));
        if let Some(key) = key {
            review_detail.decisions = self.store.list_decisions_by_key(key).await?;
        }
        Ok(ReviewDetail {
            title: item
                .as_ref()
                .map_or(review_detail.title, |item| format_cause_title(&item.cause)),
            item,
            ..review_detail
        })
    }

    pub async fn preview_correction(
        &self,
        id: ItemId,
        decision_request: &DecisionRequest,
    ) -> Result<CorrectionPreview, AdminError> {
        let ReviewDetail { payload, history, .. } = self.get_review_detail(id).await?;
        let ActionHistory { action: action_row, payload: old_payload, .. } =
            history.ok_or(AdminError::Conflict("only an action can be corrected".into()))?;
        let operation = self
            .config
            .get_operation(&action_row.operation)
            .map_err(AdminError::UnknownOperation)?;
        let payload = decision_request.apply_correction(payload)?;
        let mut changes =
            compare_fields(&serde_json::from_str(old_payload.get()).unwrap_or_default(), &payload);
        changes.retain(|row| row.expected != row.actual);

        let queue_row = self.store.get_queue_rows(&[action_row.id]).await?.pop();
        let idempotency_key = operation.build_idempotency_key(
            &action_row.business_key,
            action_row.revision + 1,
            None,
        );
        let created_at = self.store.get_current_time().await?;
        let action = Action {
            business_key: action_row.business_key,
            idempotency_key,
            source_version: action_row.source_version,
            created_at,
            payload: payload.to_string(),
            ..Action::default()
        };
        let render_context =
            queue_row.as_ref().map_or(RenderContext::from_action(&action), |queue_row| {
                RenderContext::new(&action, &queue_row.progress)
            });
        let request = match operation.render_write(render_context) {
            Ok(rendered) => format!(
                "{} {}\n{}",
                rendered.request.method,
                rendered.request.path,
                String::from_utf8_lossy(&rendered.request.body)
            ),
            Err(error) => format!("The request cannot be rendered yet: {error}."),
        };
        Ok(CorrectionPreview {
            changes,
            money: operation.render_money(render_context).ok().flatten(),
            request,
        })
    }

    fn describe_action(
        &self,
        review_detail: &mut ReviewDetail,
        history: &ActionHistory,
        queue_row: Option<&QueueRow>,
    ) {
        let action_row = &history.action;
        let last_transition = history.history.last();
        let detail = history
            .history
            .iter()
            .rev()
            .take_while(|row| row.state == action_row.state)
            .filter_map(|row| row.detail.as_ref())
            .next();
        let reason_description = action_row
            .reason
            .as_ref()
            .and_then(|reason| reason.parse::<Reason>().ok())
            .map(|reason| capitalize(reason.get_description()));
        let rejection = last_transition
            .and_then(|row| row.detail.as_ref()?.response.as_ref())
            .filter(|_| action_row.state == State::Rejected);
        let notes = [
            reason_description,
            detail.and_then(|detail| detail.note.clone()),
            rejection
                .map(|response| format!("the response was {} {}", response.status, response.body)),
        ];
        review_detail.title = humanize(action_row.state.into());
        review_detail.note =
            notes.into_iter().flatten().reduce(|joined, note| format!("{joined}: {note}"));
        review_detail.link = detail.and_then(|detail| detail.link.clone());
        review_detail.side_labels = ["Expected", "Found"];
        review_detail.comparisons =
            detail.map(|detail| detail.comparisons.clone()).unwrap_or_default();
        review_detail.payload = serde_json::from_str(history.payload.get()).unwrap_or_default();
        review_detail.etag = queue_row.map(QueueRow::compute_etag);
        review_detail.needs_reversal = history.may_have_had_effect();

        let Ok(operation) = self.config.get_operation(&action_row.operation) else { return };
        let settled_action = Action {
            business_key: action_row.business_key.clone(),
            payload: history.payload.get().into(),
            ..Action::default()
        };
        let render_context = queue_row
            .map_or(RenderContext::from_action(&settled_action), |queue_row| {
                RenderContext::new(&queue_row.action, &queue_row.progress)
            });
        review_detail.money = operation.render_money(render_context).ok().flatten();
        review_detail.needs_reversal &= !operation.sets_value;
        let mut kinds: Vec<_> = DecisionKind::VARIANTS
            .iter()
            .copied()
            .filter(|kind| self.is_applicable(*kind, operation, queue_row))
            .collect();
        kinds.retain(|kind| {
            *kind != DecisionKind::Correct
                || !(operation.sets_value
                    || history.erased_at.is_some()
                    || action_row.reason.as_deref() == Some("corrected"))
        });
        // Never recommend overriding a failed check, or `exists` for an action that was never sent.
        let is_check_failed = queue_row
            .is_some_and(|queue_row| queue_row.progress.reason == Some(Reason::CheckFailed));
        kinds.sort_by_key(|kind| {
            (
                *kind == DecisionKind::Exists && !action_row.may_exist,
                *kind == DecisionKind::Release && is_check_failed,
            )
        });
        let create_option = |kind| {
            let authorization = self.require_role(&get_allowed_roles(
                kind,
                operation.get_decider_role(&action_row.owner),
            ));
            let authorization = authorization.and_then(|()| {
                self.authorize_release(
                    kind,
                    queue_row.and_then(|queue_row| queue_row.action.corrected_by.as_deref()),
                )
            });
            DecisionOption {
                kind,
                denied_reason: authorization.err().map(|error| error.to_string()),
            }
        };
        review_detail.options = kinds.into_iter().map(create_option).collect();
    }

    /// Returns whether `kind` applies to the action. It runs the state machine, so that the rules
    /// exist only once.
    fn is_applicable(
        &self,
        kind: DecisionKind,
        operation: &Operation,
        queue_row: Option<&QueueRow>,
    ) -> bool {
        let Some(QueueRow { action, progress, .. }) = queue_row else {
            return kind == DecisionKind::Correct;
        };
        let mut progress = progress.clone();
        progress.schedule = Schedule::Now;
        let machine = Machine::new(
            operation,
            action,
            progress,
            self.config.settings.build_transition_context(action.created_at),
        );
        let decision =
            DecisionRequest { reversed: true, ..DecisionRequest::new(kind, "") }.to_decision();
        decision.is_some_and(|decision| machine.apply_decision(&decision, "", "").is_ok())
    }

    async fn describe_other(
        &self,
        review_detail: &mut ReviewDetail,
        item: &ReviewEntry,
    ) -> Result<(), AdminError> {
        let contents = self.store.get_review_item_contents(item.id).await?;
        let (kinds, roles) = get_decision_kinds(item);
        let correction = review_detail
            .options
            .drain(..)
            .find(|option| option.kind == DecisionKind::Correct && kinds.contains(&option.kind));
        let denied_reason = self.require_role(&roles).err().map(|error| error.to_string());
        let item_options = kinds
            .iter()
            .filter(|kind| **kind != DecisionKind::Correct)
            .map(|&kind| DecisionOption { kind, denied_reason: denied_reason.clone() });
        review_detail.options = item_options.chain(correction).collect();
        review_detail.note = contents.note.as_deref().map(capitalize);
        review_detail.link = contents.link;
        review_detail.etag = None;
        let stored_payload = std::mem::take(&mut review_detail.payload);
        review_detail.comparisons.clear();
        match (item.id.kind, contents.body) {
            (ItemKind::Conflict, _) if !contents.payload.is_null() => {
                review_detail.side_labels = ["Stored", "Redelivered"];
                review_detail.comparisons = compare_fields(&stored_payload, &contents.payload);
                review_detail.payload = contents.payload;
            }
            (ItemKind::Difference, _) => {
                let finding = decode_difference_payload(contents.payload);
                review_detail.side_labels = ["Source", "Target"];
                review_detail.comparisons =
                    finding.map(|finding| finding.values).unwrap_or_default();
            }
            (_, Some(body)) => {
                review_detail.payload = serde_json::from_str(&body)
                    .unwrap_or_else(|_| truncate_text(&body, 5000).into())
            }
            _ => {}
        }
        Ok(())
    }
}
