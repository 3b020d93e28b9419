//! Runs a flow on a record.

use std::collections::HashSet;

use serde_json::{Map, json, value::to_raw_value};

use super::{Record, SourceError};
use crate::{
    action::offer::{Notice, Offer},
    contract::flow::{ActionStep, Flow, FlowStep, StepOutput},
    template::{
        EvaluationLimits, RenderError, Scope, fail_invalid, parse_timestamp_value,
        render_optional_text,
    },
};

/// The maximum number of actions and notices that one record may produce.
const MAX_ACTIONS: usize = 10_000;

/// The result of mapping a record. A failed step blocks only itself and its dependents, so that a
/// withdrawal is applied despite other errors.
#[derive(Debug, Default)]
pub struct FlowPlan {
    pub offers: Vec<Offer>,
    pub notices: Vec<Notice>,
    pub errors: Vec<String>,
    /// The reason why the flow skipped the record.
    pub skip_reason: Option<String>,
}

impl Flow {
    pub fn plan_record(&self, record: &Record) -> FlowPlan {
        let create_skipped_plan = |reason: String| FlowPlan {
            skip_reason: Some(format!("flow {}: {reason}", self.name)),
            ..FlowPlan::default()
        };
        if let Some((start, _)) = self.start.zip(record.time).filter(|(start, time)| time < start) {
            return create_skipped_plan(format!("it is from before {start}"));
        }
        let mut variables = Map::from_iter([("business_key".into(), record.key.as_str().into())]);
        variables.extend(
            record.version.clone().map(|version| ("source_version".into(), version.into())),
        );
        let limits = EvaluationLimits::default();
        let outer_scope = Scope::new(&variables, &limits);
        let with_tables = outer_scope.with_variable("tables", &self.tables);
        let scope = with_tables.with_variable("record", &record.value);
        let plan =
            match self.only_if.as_ref().map_or(Ok(true), |condition| condition.is_true(&scope)) {
                Ok(false) => return create_skipped_plan("its `if` is false".into()),
                condition_result => condition_result.and_then(|_| {
                    self.definitions.with_scope(&scope, |scope| Ok(self.plan_steps(record, scope)))
                }),
            };
        plan.unwrap_or_else(|error| FlowPlan {
            errors: vec![format!("flow {}: {error}", self.name)],
            ..FlowPlan::default()
        })
    }

    /// Maps a record that a caller submits as the payload of `offer`. Returns an error if any step
    /// fails.
    pub fn plan_submitted_record(&self, offer: &Offer) -> Result<FlowPlan, SourceError> {
        if offer.after.is_some() || offer.withdraw.is_some() || offer.exists_as.is_some() {
            return Err(SourceError::ReservedField);
        }
        let value =
            serde_json::from_str(offer.payload.get()).map_err(SourceError::InvalidPayload)?;
        let key = offer
            .business_key
            .clone()
            .filter(|key| !key.is_empty())
            .ok_or(SourceError::EmptyBusinessKey)?;
        let mut plan = self.plan_record(&Record {
            key,
            version: offer.source_version.clone(),
            time: None,
            value,
        });
        for step_offer in &mut plan.offers {
            step_offer.pool = offer.pool;
            step_offer.priority = offer.priority;
            step_offer.not_before = offer.not_before.max(step_offer.not_before);
            step_offer.event_id = offer.event_id.clone();
            step_offer.owner = offer.owner.clone();
            step_offer.reason = offer.reason.clone();
        }
        if plan.errors.is_empty() {
            Ok(plan)
        } else {
            Err(SourceError::FlowFailed { errors: plan.errors })
        }
    }

    fn plan_steps(&self, record: &Record, scope: &Scope) -> FlowPlan {
        let mut plan = FlowPlan::default();
        let mut failed_indexes = HashSet::new();
        for (index, step) in self.steps.iter().enumerate() {
            let is_blocked = matches!(&step.output, StepOutput::Action(action)
                if action.after.iter().any(|(predecessor_index, _)| failed_indexes.contains(predecessor_index)));
            let step_error = self.plan_step_items(step, record, scope, is_blocked, &mut plan).err();
            if is_blocked || step_error.is_some() {
                failed_indexes.insert(index);
            }
            let format_error = |error| format!("flow {}, step {}: {error}", self.name, step.name);
            plan.errors.extend(step_error.filter(|_| !is_blocked).map(format_error));
        }
        plan
    }

    /// Plans `step` for each item and returns the first error. If `is_blocked` is set, and after an
    /// error, only withdrawals are planned.
    fn plan_step_items(
        &self,
        step: &FlowStep,
        record: &Record,
        scope: &Scope,
        is_blocked: bool,
        plan: &mut FlowPlan,
    ) -> Result<(), RenderError> {
        let mut result = Ok(());
        let mut plan_item = |scope: &Scope| {
            if !is_blocked && result.is_ok() {
                result = self.plan_step(step, record, scope, plan);
            } else if step.should_withdraw(scope) == Ok(true) {
                _ = self.plan_step(step, record, scope, plan);
            }
        };
        match &step.each {
            None => plan_item(scope),
            Some((name, list)) => {
                let items = list.render(scope)?;
                items
                    .as_array()
                    .into_iter()
                    .flatten()
                    .for_each(|item| plan_item(&scope.with_variable(name, item)));
            }
        }
        result
    }

    fn plan_step(
        &self,
        step: &FlowStep,
        record: &Record,
        scope: &Scope,
        plan: &mut FlowPlan,
    ) -> Result<(), RenderError> {
        if !step.only_if.as_ref().map_or(Ok(true), |condition| condition.is_true(scope))? {
            return Ok(());
        }
        if plan.offers.len() + plan.notices.len() >= MAX_ACTIONS {
            return fail_invalid(format!("one record may produce at most {MAX_ACTIONS} actions"));
        }
        let business_key = step.key.render_text(scope)?;
        match &step.output {
            StepOutput::Notice(notice) => {
                plan.notices.push(step.definitions.with_scope(scope, |scope| {
                    Ok(Notice {
                        business_key: business_key.clone(),
                        cause: step.name.clone(),
                        note: notice.text.render_text(scope)?,
                        owner: notice.owner.clone(),
                        link: render_optional_text(&notice.link, scope)?,
                        target_id: render_optional_text(&notice.target_id, scope)?,
                    })
                })?)
            }
            StepOutput::Action(action) => {
                let offer = self.build_offer(step, action, scope)?;
                // With the same key, the second item would be treated as a duplicate of the first.
                if step.each.is_some()
                    && plan.offers.iter().any(|planned_offer| {
                        planned_offer.operation == offer.operation
                            && planned_offer.business_key.as_ref() == Some(&business_key)
                    })
                {
                    return fail_invalid(format!("two items have the key {business_key}"));
                }
                plan.offers.push(Offer {
                    business_key: Some(business_key),
                    source_version: record.version.clone(),
                    ..offer
                });
            }
        }
        Ok(())
    }

    fn build_offer(
        &self,
        step: &FlowStep,
        action: &ActionStep,
        scope: &Scope,
    ) -> Result<Offer, RenderError> {
        let withdraw = step.should_withdraw(scope)?;
        let payload = if withdraw {
            json!({})
        } else {
            step.definitions.with_scope(scope, |scope| action.payload.render(scope))?
        };
        let build_reference = |(index, into): &(usize, Option<String>)| {
            let predecessor = &self.steps[*index];
            let StepOutput::Action(predecessor_action) = &predecessor.output else {
                return fail_invalid("`after` cannot refer to a notice step");
            };
            let mut reference = json!({"operation": predecessor_action.operation, "business_key": predecessor.key.render_text(scope)?});
            into.iter().for_each(|field| reference["into"] = field.as_str().into());
            Ok(reference)
        };
        Ok(Offer {
            operation: Some(action.operation.clone()),
            payload: to_raw_value(&payload).expect("a value is JSON"),
            after: (!action.after.is_empty())
                .then(|| action.after.iter().map(build_reference).collect())
                .transpose()?,
            withdraw: withdraw.then_some(true),
            not_before: render_optional_text(&action.not_before, scope)?
                .map(|text| parse_timestamp_value(&text.into()))
                .transpose()?,
            exists_as: render_optional_text(&action.exists_as, scope)?,
            ..Offer::default()
        })
    }
}

impl FlowStep {
    fn should_withdraw(&self, scope: &Scope) -> Result<bool, RenderError> {
        let StepOutput::Action(action) = &self.output else { return Ok(false) };
        action.withdraw_if.as_ref().map_or(Ok(false), |condition| condition.is_true(scope))
    }
}

impl FlowPlan {
    pub fn extend(&mut self, other: Self) {
        self.offers.extend(other.offers);
        self.notices.extend(other.notices);
        self.errors.extend(other.errors);
        self.skip_reason = self.skip_reason.take().or(other.skip_reason);
    }
}
