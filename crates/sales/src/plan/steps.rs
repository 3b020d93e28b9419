//! Turns segments into a chain of actions, and retains the actions that an earlier plan offered.

use std::collections::{BTreeMap, HashSet};

use serde_json::{Value, json, value::to_raw_value};
use sluis_core::{
    action::offer::Offer,
    value::{id::ActionId, pool::Pool, time::Date},
};

use crate::{
    hash::hash_json,
    state::{ActionStatus, Step, StepActions, StepKind},
};

/// An action that later actions can wait for.
#[derive(Clone, Debug)]
pub(crate) struct Predecessor {
    operation: String,
    business_key: String,
}

/// One write that the current plan needs.
pub(crate) struct StepRequest {
    pub kind: StepKind,
    pub name: String,
    pub payload: Value,
    /// An unsent action is replaced when this changes.
    pub identity: Value,
    /// Each payload field that takes the target id of an earlier action.
    pub target_ids: Vec<(&'static str, Predecessor)>,
}

/// A step whose action failed with this error, and whose plan is unchanged.
pub(crate) struct FailedStep(pub String);

/// Each action waits for the one before it, so an order's documents are numbered in sequence.
pub(crate) struct StepChain<'a> {
    order_key: &'a str,
    books_endpoint: &'a str,
    pool: Pool,
    today: Date,
    /// The step at which this plan stops.
    failed_step: Option<String>,
    actions: &'a StepActions,
    steps: BTreeMap<String, Step>,
    last: Option<Predecessor>,
    contact: Option<Predecessor>,
    retained_ids: HashSet<ActionId>,
    offers: Vec<Offer>,
}

pub(crate) struct StepChanges {
    pub steps: BTreeMap<String, Step>,
    pub offers: Vec<Offer>,
    pub superseded_ids: Vec<ActionId>,
}

impl<'a> StepChain<'a> {
    pub fn new(
        order_key: &'a str,
        books_endpoint: &'a str,
        pool: Pool,
        today: Date,
        steps: BTreeMap<String, Step>,
        actions: &'a StepActions,
    ) -> Self {
        let (retained_ids, offers) = Default::default();
        Self {
            order_key,
            books_endpoint,
            pool,
            today,
            failed_step: None,
            actions,
            steps,
            last: None,
            contact: None,
            retained_ids,
            offers,
        }
    }

    /// Whether the action of step `name` can no longer be replaced.
    pub fn is_final(&self, name: &str) -> bool {
        self.actions.get(name).is_some_and(|action| action.status.is_final())
    }

    /// Returns the stored action of step `name`, unless a reviewer has ended it.
    fn get_stored_action(&self, name: &str) -> Option<Predecessor> {
        let action =
            self.actions.get(name).filter(|action| action.status != ActionStatus::EndedByUser)?;
        let business_key = self.steps.get(name)?.business_key.clone();
        Some(Predecessor { operation: action.operation.clone(), business_key })
    }

    /// Appends step `name`, whose action is final. Returns `None` if a reviewer has ended it.
    pub fn add_final_step(&mut self, name: &str) -> Option<Predecessor> {
        let predecessor = self.get_stored_action(name);
        self.last = predecessor.clone().or(self.last.take());
        predecessor
    }

    /// Appends a step that has had no effect yet.
    pub fn add_step(&mut self, mut request: StepRequest) -> Result<Predecessor, FailedStep> {
        let mut after = std::mem::take(&mut request.target_ids)
            .into_iter()
            .map(|(field, predecessor)| (Some(field), predecessor))
            .collect::<Vec<_>>();
        let is_listed = |last: &Predecessor| {
            after.iter().any(|(_, other)| other.business_key == last.business_key)
        };
        let last = self.last.clone().filter(|last| !is_listed(last));
        after.extend(last.map(|last| (None, last)));
        let predecessor = self.plan_action(request, &after)?;
        self.last = Some(predecessor.clone());
        Ok(predecessor)
    }

    /// A contact waits for nothing, so it is not part of the chain. An order has one contact step,
    /// which all its unsent documents share.
    pub fn add_contact(&mut self, request: StepRequest) -> Result<Predecessor, FailedStep> {
        if let Some(contact) = &self.contact {
            return Ok(contact.clone());
        }
        let contact = self.plan_action(request, &[])?;
        Ok(self.contact.insert(contact).clone())
    }

    /// Every open action that the plan has not retained is superseded, except for an unsent
    /// contact, which other orders may share.
    pub fn finish(mut self) -> StepChanges {
        // An error quotes the provider, and so can hold personal data.
        for (name, step) in &mut self.steps {
            if step.error.is_some() && self.failed_step.as_ref() != Some(name) {
                step.error = Some("its action failed earlier".into());
            }
        }
        let is_contact =
            |name: &str| self.steps.get(name).is_some_and(|step| step.kind == StepKind::Contact);
        let mut superseded_ids: Vec<_> = (self.actions.iter())
            .filter(|(name, action)| match action.status {
                ActionStatus::Unsent => {
                    !is_contact(name) && !self.retained_ids.contains(&action.id)
                }
                ActionStatus::Failed(_) => true,
                _ => false,
            })
            .map(|(_, action)| action.id)
            .collect();
        superseded_ids.sort();
        superseded_ids.dedup();
        StepChanges { steps: self.steps, offers: self.offers, superseded_ids }
    }

    fn plan_action(
        &mut self,
        request: StepRequest,
        after: &[(Option<&str>, Predecessor)],
    ) -> Result<Predecessor, FailedStep> {
        let predecessor_keys: Vec<_> =
            after.iter().map(|(_, predecessor)| &predecessor.business_key).collect();
        let plan_hash = hash_json(&json!([request.identity, predecessor_keys]));
        let unchanged_step =
            self.steps.get_mut(&request.name).filter(|step| step.plan_hash == plan_hash);
        if let Some((step, action)) = unchanged_step.zip(self.actions.get(&request.name)) {
            match &action.status {
                ActionStatus::Unsent | ActionStatus::Sent | ActionStatus::Verified => {
                    self.retained_ids.insert(action.id);
                    let business_key = step.business_key.clone();
                    return Ok(Predecessor { operation: action.operation.clone(), business_key });
                }
                ActionStatus::Failed(error) => step.error = Some(error.clone()),
                ActionStatus::EndedByUser => {
                    step.error = Some("a reviewer ended its action".into())
                }
                ActionStatus::Withdrawn => {}
            }
            if let Some(error) = &step.error {
                let note = format!(
                    "step {} failed: {error}. If `sluis doctor` reports a wrong id, correct the mapping and reload",
                    request.name
                );
                self.failed_step = Some(request.name);
                return Err(FailedStep(note));
            }
        }
        Ok(self.offer_action(request, plan_hash, after))
    }

    fn offer_action(
        &mut self,
        StepRequest { kind, name, payload, .. }: StepRequest,
        plan_hash: String,
        after: &[(Option<&str>, Predecessor)],
    ) -> Predecessor {
        let attempt = self.steps.get(&name).map_or(1, |step| step.attempt + 1);
        let business_key = match (attempt, payload["code"].as_str()) {
            // Each pool has its own contact action, so that no live order waits for a backfill. So
            // has each day, so that a contact that was deleted is created again.
            (1, Some(code)) => format!("contact-{code}:{}-{}", self.pool, self.today),
            (1, None) => format!("{}:{name}", self.order_key),
            _ => format!("{}:{name}.{attempt}", self.order_key),
        };
        let format_predecessor = |(field, predecessor): &(Option<&str>, Predecessor)| {
            let mut value = json!({"operation": predecessor.operation, "business_key": predecessor.business_key});
            field.inspect(|field| value["into"] = (*field).into());
            value
        };
        let operation = kind.get_operation_name(self.books_endpoint);
        self.offers.push(Offer {
            operation: Some(operation.clone()),
            business_key: Some(business_key.clone()),
            payload: to_raw_value(&payload).expect("a JSON value is serializable"),
            after: (!after.is_empty()).then(|| after.iter().map(format_predecessor).collect()),
            pool: Some(self.pool),
            ..Offer::default()
        });
        let step =
            Step { kind, business_key: business_key.clone(), attempt, plan_hash, error: None };
        self.steps.insert(name, step);
        Predecessor { operation, business_key }
    }
}
