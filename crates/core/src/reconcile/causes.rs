//! Classifies a key whose sides differ: determines the cause and the status of its finding.

use serde::Deserialize;

use super::{
    Cause, Entry, Finding, FindingStatus, MatchKind, Reconciliation,
    key_comparison::{KeyComparison, LedgerEntry, REFERENCE_FIELD},
};
use crate::{
    action::{
        Action,
        render::RenderContext,
        state::{Reason, State},
    },
    value::{
        decimal::Decimal,
        time::{Timestamp, Window},
    },
};

/// Additional ledger data for one key. It is loaded only for keys whose sides differ.
#[derive(Debug, Default, Deserialize)]
pub struct KeyContext {
    /// The state of the key's latest record.
    pub record_state: Option<String>,
    pub record_time: Option<Timestamp>,
    /// Whether an action of this key is open, or changed while the sides were fetched.
    #[serde(rename = "is_busy")]
    pub has_activity: bool,
    pub was_in_doubt: bool,
    /// The actions that reverse the key's action in full or in part.
    pub credits: Vec<Credit>,
    /// The business keys of other actions that created one of this key's targets.
    #[serde(rename = "other_makers")]
    pub other_creator_keys: Vec<String>,
    /// The time from which no sweep has listed the source yet.
    pub unswept_from: Option<Timestamp>,
    /// The `start` of the flow, which skips older records.
    #[serde(rename = "start")]
    pub flow_start: Option<Timestamp>,
}

#[derive(Debug, Deserialize)]
pub struct Credit {
    pub is_open: bool,
    pub payload: String,
}

type Classification = (Cause, FindingStatus, String);

impl LedgerEntry {
    fn parse_reason(&self) -> Option<Reason> {
        self.reason.as_ref()?.parse().ok()
    }

    /// Classifies a difference by the state and the reason of this action.
    fn classify_state(&self) -> Classification {
        let cause = match (self.state, self.parse_reason()) {
            _ if self.in_doubt => Cause::UnknownWrite,
            (_, Some(Reason::StaleWrite)) => Cause::StaleWrite,
            _ if self.reason.as_deref() == Some("source_changed") => Cause::LateChange,
            (State::Rejected, _) | (_, Some(Reason::TemplateError)) => Cause::InvalidRecord,
            (_, Some(Reason::BookedByHand)) => Cause::Unexplained,
            (State::Cancelled, _) => Cause::Cancellation,
            _ => Cause::UnderWay,
        };
        let note = self.reason.as_deref().map(|reason| {
            self.parse_reason()
                .map_or(reason.replace('_', " "), |parsed| parsed.get_description().into())
        });
        let is_decided = matches!(
            self.parse_reason(),
            Some(Reason::Decided | Reason::Declined | Reason::BookedByHand | Reason::Acknowledged)
        );
        let status = if is_decided && !self.is_open {
            FindingStatus::Accepted
        } else {
            get_status(self.is_open)
        };
        (cause, status, note.unwrap_or(format!("its action is {}", self.state)))
    }
}

fn get_status(is_open: bool) -> FindingStatus {
    if is_open { FindingStatus::Open } else { FindingStatus::Unresolved }
}

fn create_unresolved(cause: Cause, note: &str) -> Classification {
    (cause, FindingStatus::Unresolved, note.into())
}

/// Classifies a key that is booked although its source is cancelled.
fn classify_cancelled(
    source: &Entry,
    target: &Entry,
    rules: &Reconciliation,
    context: &KeyContext,
) -> Classification {
    let booked = target.get_decimal("amount").unwrap_or_default().abs();
    // A credit without an amount in the ledger counts as a full credit.
    let get_credit_amount = |credit: &Credit| {
        let action = Action { payload: credit.payload.clone(), ..Action::default() };
        let money = rules.credited_by.as_ref().and_then(|operation| {
            operation.render_money(RenderContext::from_action(&action)).ok()?
        });
        money.map(|money| money.amount.abs())
    };
    let credited: Option<Decimal> =
        context.credits.iter().filter(|credit| !credit.is_open).map(get_credit_amount).sum();
    let changed_at = source.version.as_ref().and_then(|version| version.parse::<Timestamp>().ok());
    let is_credit_pending = context.has_activity
        || context.credits.iter().any(|credit| credit.is_open)
        || matches!(context.record_state.as_deref(), Some("new" | "unread" | "stuck"))
        || context
            .unswept_from
            .zip(changed_at)
            .is_some_and(|(from, changed_at)| changed_at >= from);
    match credited.filter(|credited| *credited != booked || context.credits.is_empty()) {
        None => (
            Cause::Cancellation,
            FindingStatus::Explained,
            "it is cancelled, and has been credited".into(),
        ),
        Some(credited) => (
            Cause::Cancellation,
            get_status(is_credit_pending),
            format!("it is cancelled, but {booked} is booked and {credited} credited"),
        ),
    }
}

impl KeyComparison {
    /// Returns the finding for a key whose sides differ, or `None` if the key belongs to another
    /// window.
    pub fn classify(
        &self,
        rules: &Reconciliation,
        window: Window,
        context: &KeyContext,
    ) -> Option<Finding> {
        let error = self.sources.iter().chain(&self.targets).find_map(|entry| entry.error.as_ref());
        let (match_kind, classification) = match (self.find_source(), self.targets.len()) {
            _ if self.sources.len() > 1 => (
                MatchKind::Duplicate,
                create_unresolved(Cause::Unexplained, "the source has this key more than once"),
            ),
            (_, 2..) => (MatchKind::Duplicate, self.classify_duplicate(context)),
            (Some(source), 0) => {
                (MatchKind::SourceOnly, self.classify_source_only(source, context))
            }
            (Some(source), _) => {
                (MatchKind::Different, self.classify_different(source, rules, context))
            }
            (None, _) if !self.sources.is_empty() || self.targets.is_empty() => return None,
            (None, _) => (MatchKind::TargetOnly, self.classify_target_only(window, context)?),
        };
        let first_entry =
            self.find_source().or(self.targets.iter().find(|target| target.in_window));
        let is_before_start = self.ledger_entry.is_none()
            && first_entry
                .and_then(|entry| entry.time)
                .zip(context.flow_start)
                .is_some_and(|(time, start)| time < start);
        let (cause, status, note) = match error {
            _ if is_before_start => (
                Cause::BeforeStart,
                FindingStatus::Explained,
                "it is from before its flow's start".into(),
            ),
            Some(error) => (
                Cause::InvalidRecord,
                get_status(context.record_state.as_deref() == Some("stuck")),
                error.clone(),
            ),
            None => classification,
        };
        Some(Finding {
            key: self.key.clone(),
            match_kind,
            cause,
            status,
            note,
            time: first_entry.and_then(|entry| entry.time),
            state: self.ledger_entry.as_ref().map(|ledger_entry| ledger_entry.state),
            target_ids: self.targets.iter().map(|target| target.id.clone()).collect(),
            values: self.compare_values(rules),
            acceptance: None,
            amounts: Vec::new(),
        })
    }

    fn classify_duplicate(&self, context: &KeyContext) -> Classification {
        let target_count = self.targets.len();
        let is_open = self.ledger_entry.as_ref().is_some_and(|ledger_entry| {
            ledger_entry.parse_reason() == Some(Reason::DuplicateTarget)
        });
        let (cause, detail) = match context.other_creator_keys.as_slice() {
            [other_key, ..] => {
                (Cause::DuplicateDelivery, format!("it was also delivered as {other_key}"))
            }
            [] if context.was_in_doubt => {
                (Cause::UnknownWrite, "one of its writes had an unknown outcome".into())
            }
            [] => (Cause::Unexplained, "sluis created at most one".into()),
        };
        (
            cause,
            get_status(is_open),
            format!("the target has {target_count} objects for this key; {detail}"),
        )
    }

    fn classify_source_only(&self, source: &Entry, context: &KeyContext) -> Classification {
        let is_unswept =
            context.unswept_from.is_some_and(|from| source.time.is_none_or(|time| time >= from));
        match (&self.ledger_entry, context.record_state.as_deref()) {
            (Some(ledger_entry), _)
                if ledger_entry.state == State::Verified && !source.cancelled =>
            {
                create_unresolved(
                    Cause::Unexplained,
                    "it was booked, but the target no longer has it",
                )
            }
            (ledger_entry, _)
                if source.cancelled
                    && ledger_entry.as_ref().is_none_or(|ledger_entry| !ledger_entry.is_open) =>
            {
                (
                    Cause::Cancellation,
                    FindingStatus::Explained,
                    "it is cancelled, and not booked".into(),
                )
            }
            (Some(ledger_entry), _) => ledger_entry.classify_state(),
            (None, state)
                if context.has_activity && state == Some("mapped")
                    || matches!(state, Some("new" | "unread")) =>
            {
                (Cause::UnderWay, FindingStatus::Open, "its record is being mapped".into())
            }
            (None, Some("stuck")) => (
                Cause::InvalidRecord,
                FindingStatus::Open,
                "its flow failed to map its record".into(),
            ),
            (None, Some("dismissed")) => (
                Cause::InvalidRecord,
                FindingStatus::Accepted,
                "a reviewer dismissed its record".into(),
            ),
            (None, Some(_)) => create_unresolved(
                Cause::Unexplained,
                "its record was received, but no flow created an action for it",
            ),
            (None, None) if is_unswept => (
                Cause::MissingWebhook,
                FindingStatus::Open,
                "no record was received yet; the next sweep will list it".into(),
            ),
            (None, None) => create_unresolved(
                Cause::MissingWebhook,
                "no record was received; run a backfill to import it",
            ),
        }
    }

    fn classify_target_only(&self, window: Window, context: &KeyContext) -> Option<Classification> {
        let is_ledger_target = self.get_ledger_target_id() == Some(&self.targets[0].id);
        let has_record_in_window = context.record_time.is_some_and(|time| window.contains(time));
        match (&self.ledger_entry, context.other_creator_keys.first()) {
            (_, Some(other_key)) => Some(create_unresolved(
                Cause::DuplicateDelivery,
                &format!("the target object was created for {other_key}"),
            )),
            _ if is_ledger_target => has_record_in_window.then(|| {
                create_unresolved(
                    Cause::Unexplained,
                    "it is booked, but the source no longer has it",
                )
            }),
            (Some(ledger_entry), _) if ledger_entry.is_open => Some(ledger_entry.classify_state()),
            (Some(ledger_entry), _)
                if ledger_entry.target_id.is_none() && !has_record_in_window =>
            {
                None
            }
            _ => Some(create_unresolved(
                Cause::Unexplained,
                "sluis did not create the target object, and the source has no item for it in this window",
            )),
        }
    }

    fn classify_different(
        &self,
        source: &Entry,
        rules: &Reconciliation,
        context: &KeyContext,
    ) -> Classification {
        let rows = self.compare_values(rules);
        let differs = |field: &str| rows.iter().any(|row| row.field == field && !row.is_match);
        let differs_in_money = differs("amount") || differs("currency");
        let target = &self.targets[0];
        let ledger_entry = match &self.ledger_entry {
            _ if source.cancelled => return classify_cancelled(source, target, rules, context),
            Some(ledger_entry) if ledger_entry.is_open => return ledger_entry.classify_state(),
            Some(_) if differs(REFERENCE_FIELD) => {
                return create_unresolved(
                    Cause::Unexplained,
                    "the target object's id differs from the action's target_id",
                );
            }
            _ if context.has_activity && !differs_in_money => {
                return (
                    Cause::UnderWay,
                    FindingStatus::Open,
                    "a later step is in progress".into(),
                );
            }
            Some(ledger_entry) if ledger_entry.state == State::Verified => ledger_entry,
            _ => {
                return create_unresolved(
                    Cause::Unexplained,
                    "sluis did not create the target object",
                );
            }
        };
        let has_source_changed =
            source.version.is_some() && source.version != ledger_entry.source_version;
        let changed_at =
            source.version.as_ref().and_then(|version| version.parse::<Timestamp>().ok());
        match (self.matches_ledger_amount(source), self.matches_ledger_amount(target)) {
            (_, Some(false)) => create_unresolved(
                Cause::Unexplained,
                "the target's amount differs from the booked amount",
            ),
            (Some(true) | None, _) if !has_source_changed => create_unresolved(
                Cause::Unexplained,
                "the source is unchanged since it was booked, but the target differs",
            ),
            _ if has_source_changed
                && changed_at.is_some_and(|changed_at| changed_at < ledger_entry.updated_at) =>
            {
                create_unresolved(
                    Cause::StaleWrite,
                    "the source had already changed when it was booked",
                )
            }
            _ => create_unresolved(Cause::LateChange, "the source has changed since it was booked"),
        }
    }
}
