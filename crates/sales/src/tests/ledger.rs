//! A simulated ledger for one order, which applies each plan and lets a test finish its actions.

use std::{collections::BTreeMap, ops::RangeInclusive, time::Duration};

use serde_json::{Value, json};
use sluis_core::{
    action::offer::Offer,
    review::DecisionKind,
    value::{
        id::ActionId,
        pool::Pool,
        time::{Date, Timestamp},
    },
};

use super::builder::{OrderBuilder, create_mapping};
use crate::{
    document::{Document, DocumentPayment},
    mapping::SalesMapping,
    plan::{OrderContext, OrderPlan, PlanFacts, plan_order},
    reconcile::{OrderComparison, OrderSides, compare_order},
    state::{ActionStatus, Cause, OrderState, StepAction, StepActions},
};

const BUSINESS_KEY: &str = "order-7";
const REFERENCE: &str = "webshop-1041";

#[derive(Clone, Debug)]
pub struct Action {
    /// The operation without its prefix, such as `invoice`.
    pub kind: String,
    pub business_key: String,
    pub payload: Value,
    pub after: Vec<Value>,
    pub status: ActionStatus,
}

pub struct Ledger {
    pub mapping: SalesMapping,
    pub facts: PlanFacts,
    pub state: OrderState,
    /// The index is the action's id.
    pub actions: Vec<Action>,
}

impl Action {
    pub fn get_invoice_key(&self) -> Option<&str> {
        self.after.iter().find(|link| link["into"] == "invoice_id")?["business_key"].as_str()
    }
}

impl Ledger {
    pub fn new() -> Self {
        let facts = PlanFacts {
            now: Timestamp::default(),
            books_endpoint: "books".into(),
            pool: Pool::Live,
            is_backfill: false,
            locked_until: None,
            confirmations: BTreeMap::new(),
        };
        Self { mapping: create_mapping(), facts, state: OrderState::default(), actions: Vec::new() }
    }

    pub fn new_booked(shop: &OrderBuilder) -> Self {
        let mut ledger = Self::new();
        ledger.book_order(shop);
        ledger
    }

    /// Plans the order at `shop.now`, and applies the plan. The state passes through its stored form.
    pub fn apply_plan(&mut self, shop: &OrderBuilder) -> OrderPlan {
        self.facts.now = shop.now;
        let context = OrderContext {
            mapping: &self.mapping,
            order: &shop.order,
            business_key: BUSINESS_KEY,
            reference: REFERENCE,
            state: &self.state,
            actions: &self.get_step_actions(),
            booked_elsewhere_at: None,
        };
        let plan = plan_order(context, &self.facts);
        for id in &plan.superseded_ids {
            let status = &mut self.actions[usize::try_from(id.0).unwrap()].status;
            assert!(
                matches!(status, ActionStatus::Unsent | ActionStatus::Failed(_)),
                "superseded a {status:?} action"
            );
            *status = ActionStatus::Withdrawn;
        }
        plan.offers.iter().for_each(|offer| self.add_offer(offer));
        self.state = serde_json::from_str(&serde_json::to_string(&plan.state).unwrap()).unwrap();
        plan
    }

    /// Applies a plan, and verifies all its actions.
    pub fn book_order(&mut self, shop: &OrderBuilder) -> OrderPlan {
        let plan = self.apply_plan(shop);
        self.verify_actions(usize::MAX);
        plan
    }

    /// Applies the decision `way`, and books the order.
    pub fn apply_decision(&mut self, way: DecisionKind, shop: &OrderBuilder) {
        self.state.apply_decision(way, shop.now).unwrap();
        self.book_order(shop);
    }

    /// Verifies up to `max_count` unsent actions, each after its predecessors.
    pub fn verify_actions(&mut self, max_count: usize) {
        for _ in 0..max_count {
            let is_verified = |link: &Value| {
                self.find_action(link["business_key"].as_str().unwrap()).unwrap().status
                    == ActionStatus::Verified
            };
            let is_ready = |action: &Action| {
                action.status == ActionStatus::Unsent && action.after.iter().all(is_verified)
            };
            let Some(index) = self.actions.iter().position(is_ready) else { return };
            self.actions[index].status = ActionStatus::Verified;
        }
    }

    pub fn set_status(&mut self, step_name: &str, status: ActionStatus) {
        let index = self.get_step_index(step_name);
        self.actions[index].status = status;
    }

    pub fn fail_step(&mut self, step_name: &str) {
        self.set_status(step_name, ActionStatus::Failed("status 422".into()));
    }

    pub fn get_action(&self, step_name: &str) -> &Action {
        &self.actions[self.get_step_index(step_name)]
    }

    pub fn get_cause(&self) -> Option<Cause> {
        self.state.problem.as_ref().map(|problem| problem.cause)
    }

    /// Returns the cause and the amount of the problem.
    pub fn format_problem(&self) -> String {
        self.state
            .problem
            .as_ref()
            .map_or("none".into(), |problem| format!("{} {}", problem.cause, problem.amount))
    }

    /// Returns the documents that the payloads of the open and verified actions give.
    pub fn list_documents(&self) -> Vec<Document> {
        let is_active = |action: &&Action| {
            matches!(
                action.status,
                ActionStatus::Unsent | ActionStatus::Sent | ActionStatus::Verified
            )
        };
        let actions = self.actions.iter().filter(is_active);
        let create_document = |Action { payload, business_key, .. }: &Action| {
            let lines: Vec<_> = (payload["lines"].as_array().unwrap().iter())
                .map(|line| select_fields(line, &["tax_rate_id", "account_id", "gross"]))
                .collect();
            let payments: Vec<_> = (actions.clone())
                .filter(|action| {
                    action.kind == "payment" && action.get_invoice_key() == Some(business_key)
                })
                .map(|action| select_fields(&action.payload, &["date", "account_id", "amount"]))
                .collect();
            let mut document = select_fields(payload, &["reference", "date", "currency", "total"]);
            document["id"] = json!(business_key);
            document["lines"] = lines.into();
            document["payments"] = payments.into();
            serde_json::from_value(document).unwrap()
        };
        actions
            .clone()
            .filter(|action| ["invoice", "credit"].contains(&&*action.kind))
            .map(create_document)
            .collect()
    }

    /// Formats each document as `day total: lines; payments`.
    pub fn format_documents(&self) -> Vec<String> {
        let format_day = |date: Date| format!("{:02}-{:02}", date.month(), date.day());
        let format_payment = |payment: &DocumentPayment| {
            format!("{} {} {}", payment.amount, payment.account_id, format_day(payment.date))
        };
        let format_document = |document: &Document| {
            let lines = document
                .lines
                .iter()
                .map(|line| format!("{} {}/{}", line.gross, line.tax_rate_id, line.account_id));
            let lines = lines.collect::<Vec<_>>().join(", ");
            let payments =
                document.payments.iter().map(format_payment).collect::<Vec<_>>().join(", ");
            let payments = if payments.is_empty() { "no payments" } else { &payments };
            format!(
                "{} {}: {lines}; {payments}",
                format_day(document.date.unwrap()),
                document.total
            )
        };
        self.list_documents().iter().map(format_document).collect()
    }

    /// Compares the order with `targets`, after `configure_sides` has changed the default sides.
    pub fn compare_with(
        &self,
        shop: &OrderBuilder,
        targets: &[Document],
        period: &RangeInclusive<Date>,
        configure_sides: impl FnOnce(&mut OrderSides),
    ) -> OrderComparison {
        let actions = self.get_step_actions();
        let mut sides = OrderSides {
            mapping: &self.mapping,
            business_key: BUSINESS_KEY,
            reference: REFERENCE,
            order: Some(&shop.order),
            state: Some(&self.state),
            actions: &actions,
            booked_elsewhere_at: None,
            targets,
            period,
            started_at: shop.now + Duration::from_secs(1),
            is_delivery_pending: false,
        };
        configure_sides(&mut sides);
        compare_order(sides)
    }

    pub fn get_step_actions(&self) -> StepActions {
        let create_step_action = |name: &String| {
            let index = self.get_step_index(name);
            let Action { kind, business_key, status, .. } = &self.actions[index];
            let action = StepAction {
                id: ActionId(index.try_into().unwrap()),
                operation: format!("books:sales-{kind}"),
                status: status.clone(),
                target_id: (*status == ActionStatus::Verified).then(|| business_key.clone()),
                updated_at: self.facts.now,
            };
            (name.clone(), action)
        };
        self.state.steps.keys().map(create_step_action).collect()
    }

    fn add_offer(&mut self, offer: &Offer) {
        let business_key = offer.business_key.clone().unwrap();
        let kind =
            offer.operation.as_ref().unwrap().strip_prefix("books:sales-").unwrap().to_owned();
        assert!(
            self.find_action(&business_key).is_none(),
            "the key {business_key} was offered twice"
        );
        let after =
            offer.after.as_ref().map_or(Vec::new(), |after| after.as_array().unwrap().clone());
        let payload = serde_json::from_str(offer.payload.get()).unwrap();
        self.actions.push(Action {
            kind,
            business_key,
            payload,
            after,
            status: ActionStatus::Unsent,
        });
    }

    fn find_action(&self, business_key: &str) -> Option<&Action> {
        self.actions.iter().find(|action| action.business_key == business_key)
    }

    fn get_step_index(&self, step_name: &str) -> usize {
        let business_key = &self.state.steps[step_name].business_key;
        self.actions.iter().position(|action| action.business_key == *business_key).unwrap()
    }
}

/// Books `shop` in one read, asserts that it needs no review, and returns its formatted documents.
pub fn book_once(shop: &OrderBuilder) -> Vec<String> {
    let ledger = Ledger::new_booked(shop);
    assert_eq!(ledger.state.problem, None);
    ledger.format_documents()
}

pub fn parse_date(text: &str) -> Date {
    text.parse().unwrap()
}

fn select_fields(object: &Value, names: &[&str]) -> Value {
    names.iter().map(|&name| (name, object[name].clone())).collect()
}
