//! Plans one order: its segments, the actions that book them, and its review item.

pub mod contact;
pub(crate) mod payload;
pub(crate) mod problems;
mod steps;

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use serde_json::{Value, json};
use sluis_core::{
    action::offer::Offer,
    value::{
        id::ActionId,
        pool::Pool,
        time::{Date, Timestamp},
    },
};

pub use crate::plan::payload::{REFERENCE_SEPARATOR, format_order_reference};
use crate::{
    amount::Amount,
    confirmation::UnconfirmedPayment,
    mapping::{Delivery, SalesMapping},
    order::Order,
    plan::{
        contact::{Contact, normalize_field},
        payload::{create_document_payload, create_payment_payload},
        steps::{FailedStep, Predecessor, StepChain, StepRequest},
    },
    segment::{Segment, SegmentKind, get_unpaid_terms_amount},
    segmentation::{Segmentation, split_order},
    state::{Cause, OpenWork, OrderState, Problem, Remedy, StepActions, StepKind},
};

/// The limits on the delay before an order that waits for another system is planned again.
const MIN_RECHECK_DELAY: Duration = Duration::from_secs(1);
const MAX_RECHECK_DELAY: Duration = Duration::from_hours(6);

/// An order, and what the ledger has of it.
#[derive(Clone, Copy)]
pub struct OrderContext<'a> {
    pub mapping: &'a SalesMapping,
    pub order: &'a Order,
    pub business_key: &'a str,
    /// The reference of its first document.
    pub reference: &'a str,
    pub state: &'a OrderState,
    pub actions: &'a StepActions,
    /// The time up to which actions outside `[sales]` have booked it.
    pub booked_elsewhere_at: Option<Timestamp>,
}

/// The other inputs of a plan.
#[derive(Clone, Debug)]
pub struct PlanFacts {
    pub now: Timestamp,
    pub books_endpoint: String,
    pub pool: Pool,
    pub is_backfill: bool,
    /// The last day that the accounting system has locked.
    pub locked_until: Option<Date>,
    /// The result of each [`crate::confirmation::PaymentQuery`], by entry id.
    pub confirmations: BTreeMap<String, Result<(), UnconfirmedPayment>>,
}

#[derive(Debug)]
pub struct OrderPlan {
    pub state: OrderState,
    pub offers: Vec<Offer>,
    /// Open actions without effect, which the plan replaces or no longer needs.
    pub superseded_ids: Vec<ActionId>,
    /// It is paid or shipped, and is not at a balance point.
    pub is_unbalanced: bool,
    /// When to plan it again, even if the shop reports no change.
    pub recheck_at: Option<Timestamp>,
}

/// Prevents a write, and with it all later writes of the order.
struct Blocker {
    problem: Problem,
    /// Before this time the problem needs no review.
    due_at: Timestamp,
    recheck_at: Option<Timestamp>,
    open_work: Option<OpenWork>,
}

struct Planner<'a> {
    context: OrderContext<'a>,
    facts: &'a PlanFacts,
    segmentation: &'a Segmentation<'a>,
    state: OrderState,
    chain: StepChain<'a>,
    /// The action that creates each document, by document number.
    documents: HashMap<u32, Predecessor>,
}

impl OrderContext<'_> {
    /// Returns the time up to which the order was booked outside `[sales]`, if `[sales]` leaves it alone.
    pub(crate) fn get_external_booking_end(&self) -> Option<Timestamp> {
        let start = Some(self.mapping.start).filter(|start| self.order.placed_at < *start);
        let booked_segments =
            &self.state.segments[..self.state.count_booked_segments(self.actions)];
        start
            .max(self.booked_elsewhere_at)
            .filter(|_| !booked_segments.iter().any(Segment::is_document))
    }
}

/// The same inputs give the same plan, and a plan on its own result offers nothing.
pub fn plan_order(context: OrderContext, facts: &PlanFacts) -> OrderPlan {
    let OrderContext { mapping, order, business_key, state, actions, .. } = context;
    let segmentation = split_order(order, mapping, state, actions);
    // The shop's clock can be ahead of `facts.now`.
    let read_until =
        segmentation.segments.iter().map(|segment| segment.ended_at).fold(facts.now, Ord::max);
    let mut planner = Planner {
        context,
        facts,
        segmentation: &segmentation,
        state: OrderState {
            currency: order.currency.clone(),
            segments: Vec::new(),
            backfilled_at: facts.is_backfill.then_some(read_until).or(state.backfilled_at),
            problem: None,
            open_work: None,
            ..state.clone()
        },
        chain: StepChain::new(
            business_key,
            &facts.books_endpoint,
            facts.pool,
            mapping.time_zone.get_date(facts.now),
            state.steps.clone(),
            actions,
        ),
        documents: HashMap::new(),
    };
    let confirmations = facts.confirmations.iter().filter(|(_, result)| result.is_ok());
    planner.state.confirmed_entry_ids.extend(confirmations.map(|(entry_id, _)| entry_id.clone()));

    let (mut is_unbalanced, mut recheck_at) = (false, None);
    match context.get_external_booking_end() {
        _ if order.is_test => {}
        Some(start) => planner.report_problems(problems::find_entries_after_start(order, start)),
        None => (is_unbalanced, recheck_at) = planner.plan_booking(),
    }
    let changes = planner.chain.finish();
    OrderPlan {
        state: OrderState { steps: changes.steps, ..planner.state },
        offers: changes.offers,
        superseded_ids: changes.superseded_ids,
        is_unbalanced,
        recheck_at,
    }
}

impl Planner<'_> {
    /// Returns whether the order is unbalanced, and when to plan it again.
    fn plan_booking(&mut self) -> (bool, Option<Timestamp>) {
        let (OrderContext { order, mapping, .. }, now) = (self.context, self.facts.now);
        let changed_entries = problems::report_changed_entries(&self.segmentation.changed_entries)
            .filter(|problem| !self.is_accepted(problem));
        let segment_count = match changed_entries {
            Some(_) => self.segmentation.booked_count,
            None => self.segmentation.segments.len(),
        };
        let blocker = (0..segment_count).try_for_each(|index| self.plan_segment(index)).err();
        // A blocker in a booked segment does not unbook those after it.
        let booked_segments = self.segmentation.segments[..self.segmentation.booked_count].iter();
        self.state.segments.extend(booked_segments.skip(self.state.segments.len()).cloned());
        self.state.open_work = match &blocker {
            Some(blocker) => blocker.open_work.clone(),
            None if changed_entries.is_none() => self.find_open_segment(),
            None => None,
        };

        let imbalance = problems::find_imbalance(order, mapping, self.segmentation);
        let is_unbalanced = imbalance.is_some();
        let blocker_recheck_at = blocker.as_ref().and_then(|blocker| blocker.recheck_at);
        let (due, later): (Vec<_>, Vec<_>) =
            (blocker.map(|blocker| (blocker.problem, blocker.due_at)).into_iter())
                .chain(imbalance)
                .partition(|(_, due_at)| *due_at <= now);
        let other_problems = [
            changed_entries,
            problems::find_failed_refunds(order),
            problems::find_lost_disputes(order),
        ];
        self.report_problems(
            due.into_iter().map(|(problem, _)| problem).chain(other_problems.into_iter().flatten()),
        );
        (is_unbalanced, later.iter().map(|(_, due_at)| *due_at).chain(blocker_recheck_at).min())
    }

    /// The problem with the highest priority becomes the review item, and its note names the others.
    fn report_problems(&mut self, problems: impl IntoIterator<Item = Problem>) {
        let mut problems: Vec<_> =
            problems.into_iter().filter(|problem| !self.is_accepted(problem)).collect();
        problems.sort_by_key(|problem| problem.cause);
        self.state.problem = problems.into_iter().reduce(|mut first, other| {
            first.note = format!("{}. Also, {}", first.note, other.note);
            first
        });
    }

    fn is_accepted(&self, problem: &Problem) -> bool {
        self.state.decisions.accepted_problems.contains(&problem.fingerprint)
    }

    fn find_open_segment(&self) -> Option<OpenWork> {
        let Segmentation { segments, open_span, .. } = self.segmentation;
        let entry_ids = open_span.list_entry_ids();
        // While an invoice with payment terms is unpaid, the difference may belong to that invoice.
        let adjustment =
            get_unpaid_terms_amount(segments).is_zero().then(|| -open_span.get_unpaid_amount());
        (!entry_ids.is_empty()).then_some(OpenWork::Segment { entry_ids, adjustment })
    }

    fn plan_segment(&mut self, index: usize) -> Result<(), Box<Blocker>> {
        let segment = &self.segmentation.segments[index];
        let is_booked = index < self.segmentation.booked_count;
        if segment.needs_writes() && !is_booked {
            self.validate_segment(index)?;
        }
        self.state.segments.push(segment.clone());
        if !segment.needs_writes() {
            return Ok(());
        }
        let Some(document) = self.plan_document(segment)? else { return Ok(()) };
        let target_ids = || vec![("invoice_id", document.clone())];
        if segment.is_document() {
            let order = self.context.order;
            let is_by_email = self.context.mapping.delivery == Delivery::Email;
            let email = normalize_field(&order.email).filter(|_| is_by_email);
            let is_backfill = self.state.backfilled_at.is_some_and(|time| segment.ended_at <= time);
            let request = StepRequest {
                kind: StepKind::Send,
                name: StepKind::Send.get_step_name(segment.document_number),
                identity: json!(email),
                payload: json!({"email": email.filter(|_| !is_backfill)}),
                target_ids: target_ids(),
            };
            self.plan_later_step(request, None, segment.get_total())?;
        }
        for payment in &segment.payments {
            let payload = create_payment_payload(self.context.order, payment);
            let request = StepRequest {
                kind: StepKind::Payment,
                name: segment.get_payment_step_name(payment),
                identity: payload.clone(),
                payload,
                target_ids: target_ids(),
            };
            self.plan_later_step(request, Some(payment.date), payment.amount)?;
        }
        Ok(())
    }

    /// Checks all that a new segment needs before its first write, so that no draft is left behind.
    fn validate_segment(&self, index: usize) -> Result<(), Box<Blocker>> {
        let segment = &self.segmentation.segments[index];
        let total = segment.get_total();
        let unsupported_entry = self.segmentation.errors.get(&index).map(|error| {
            Problem::new(
                Cause::UnsupportedEntry,
                Value::Null,
                total,
                Remedy::Close,
                error.to_string(),
            )
        });
        let first_date =
            segment.payments.iter().map(|payment| payment.date).fold(segment.date, Ord::min);
        let locked_date = || problems::find_locked_date(first_date, self.facts.locked_until, total);
        let blocker = (unsupported_entry
            .or_else(|| problems::find_unmapped_values(segment, self.context.mapping)))
        .map(|problem| self.create_blocker(problem))
        .or_else(|| self.find_unconfirmed_payments(segment))
        .or_else(|| locked_date().map(|problem| self.create_blocker(problem)));
        match blocker {
            Some(blocker) => {
                Err(Blocker { open_work: Some(segment.to_open_work()), ..blocker }.into())
            }
            None => Ok(()),
        }
    }

    fn find_unconfirmed_payments(&self, segment: &Segment) -> Option<Blocker> {
        let OrderContext { mapping, .. } = self.context;
        let payments: Vec<_> = (segment.payments.iter())
            .filter(|payment| {
                payment.amount.is_positive()
                    && !self.state.confirmed_entry_ids.contains(&payment.entry_id)
            })
            .filter(|payment| {
                mapping
                    .gateways
                    .find(&payment.gateway)
                    .is_some_and(|gateway| gateway.confirm.is_some())
            })
            .collect();
        let first = payments.first()?;
        let note = match self.facts.confirmations.get(&first.entry_id) {
            Some(Err(error)) => error.to_string(),
            _ => format!("the payment {} is not confirmed yet", first.reference),
        };
        let entry_ids: Vec<_> = payments.iter().map(|payment| payment.entry_id.clone()).collect();
        let amount = payments.iter().map(|payment| payment.amount).sum();
        let delay = (self.facts.now.duration_since(segment.ended_at) / 2)
            .clamp(MIN_RECHECK_DELAY, MAX_RECHECK_DELAY);
        Some(Blocker {
            problem: Problem::new(
                Cause::PaymentNotConfirmed,
                json!(entry_ids),
                amount,
                Remedy::ReleasePayments(entry_ids),
                note,
            ),
            due_at: segment.ended_at + mapping.confirm_within,
            recheck_at: Some(self.facts.now + delay),
            open_work: None,
        })
    }

    /// Returns the action that creates the document of `segment`, or `None` if a reviewer ended it.
    fn plan_document(&mut self, segment: &Segment) -> Result<Option<Predecessor>, Box<Blocker>> {
        let (kind, name) = segment.get_document_step();
        if segment.kind == SegmentKind::Settlement {
            return Ok(self.documents.get(&segment.document_number).cloned());
        }
        let document = match self.chain.is_final(&name) {
            true => self.chain.add_final_step(&name),
            false => Some(self.add_document_steps(segment, kind, name).map_err(|failure| {
                self.report_failure(failure, segment.get_total(), segment.to_open_work())
            })?),
        };
        self.documents.extend(document.clone().map(|document| (segment.document_number, document)));
        Ok(document)
    }

    fn add_document_steps(
        &mut self,
        segment: &Segment,
        kind: StepKind,
        name: String,
    ) -> Result<Predecessor, FailedStep> {
        let OrderContext { order, mapping, reference, .. } = self.context;
        let contact = Contact::from_order(order, mapping);
        let contact = self.chain.add_contact(StepRequest {
            kind: StepKind::Contact,
            name: StepKind::Contact.to_string(),
            identity: contact.compute_code().into(),
            payload: contact.to_payload(),
            target_ids: Vec::new(),
        })?;
        let mut target_ids = vec![("contact_id", contact)];
        if kind == StepKind::Credit {
            target_ids
                .extend(self.find_credited_invoice(segment).map(|invoice| ("invoice_id", invoice)));
        }
        let payload = create_document_payload(order, mapping, reference, segment);
        self.chain.add_step(StepRequest {
            kind,
            name,
            identity: payload.clone(),
            payload,
            target_ids,
        })
    }

    /// Returns the invoice that sold the first line that `credit` reverses, else the first invoice.
    fn find_credited_invoice(&self, credit: &Segment) -> Option<Predecessor> {
        let mut invoices =
            self.state.segments.iter().filter(|segment| segment.kind == SegmentKind::Invoice);
        let reversed_lines = credit.lines.iter().filter(|line| line.gross.is_negative());
        let line_id = reversed_lines.filter_map(|line| line.get_line_id()).next();
        let has_line = |invoice: &&Segment| {
            (invoice.lines.iter()).any(|line| {
                line.gross.is_positive() && line_id.is_some() && line.get_line_id() == line_id
            })
        };
        let invoice = invoices.clone().find(has_line).or_else(|| invoices.next())?;
        self.documents.get(&invoice.document_number).cloned()
    }

    /// Plans a step that follows the creation of its document. `date` must be in an open period.
    fn plan_later_step(
        &mut self,
        request: StepRequest,
        date: Option<Date>,
        amount: Amount,
    ) -> Result<(), Box<Blocker>> {
        if self.chain.is_final(&request.name) {
            self.chain.add_final_step(&request.name);
            return Ok(());
        }
        if self.state.decisions.skipped_steps.contains(&request.name) {
            return Ok(());
        }
        let open_work = OpenWork::Step { name: request.name.clone() };
        if let Some(problem) =
            date.and_then(|date| problems::find_locked_date(date, self.facts.locked_until, amount))
        {
            return Err(
                Blocker { open_work: Some(open_work), ..self.create_blocker(problem) }.into()
            );
        }
        match self.chain.add_step(request) {
            Ok(_) => Ok(()),
            Err(failure) => Err(self.report_failure(failure, amount, open_work)),
        }
    }

    fn report_failure(
        &self,
        FailedStep(note): FailedStep,
        amount: Amount,
        open_work: OpenWork,
    ) -> Box<Blocker> {
        let problem =
            Problem::new(Cause::WriteFailed, json!(open_work), amount, Remedy::Close, note);
        Blocker { open_work: Some(open_work), ..self.create_blocker(problem) }.into()
    }

    fn create_blocker(&self, problem: Problem) -> Blocker {
        let recheck_at =
            (problem.cause == Cause::PeriodLocked).then(|| self.facts.now + MAX_RECHECK_DELAY);
        Blocker { problem, due_at: self.facts.now, recheck_at, open_work: None }
    }
}

impl Segment {
    fn to_open_work(&self) -> OpenWork {
        let entry_ids = self.entries.iter().map(|entry| entry.id.clone()).collect();
        OpenWork::Segment { entry_ids, adjustment: None }
    }
}
