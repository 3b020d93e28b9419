//! Findings: the result of a reconciliation for a key whose sides differ.

use serde::Serialize;

use crate::{
    action::state::State,
    named_enum,
    value::{
        comparison::Comparison,
        decimal::{self, Decimal},
        time::Timestamp,
    },
};

named_enum! {
    pub enum MatchKind { Equal, SourceOnly, TargetOnly, Different, Duplicate }
}

named_enum! {
    pub enum Cause {
        UnderWay,
        BeforeStart,
        DuplicateDelivery,
        MissingWebhook,
        LateChange,
        Cancellation,
        InvalidRecord,
        UnknownWrite,
        StaleWrite,
        Unexplained,
        // A document of `[sales]` that was changed in the accounting system.
        Edited, Redated, Reaccounted, Deleted, Duplicated,
        BookedByHand,
        NeedsReview,
        // The informational findings of `[sales]`.
        Unbalanced, ReversedWithoutMoney, CashRounding, ExchangeDifference,
    }
}

named_enum! {
    /// Only `Unresolved` prevents a reconciliation from closing.
    pub enum FindingStatus {
        Unresolved,
        /// Work that is in progress, or that has an owner, explains the difference.
        Open,
        /// The difference is expected.
        Explained,
        /// A reviewer accepted the difference. This applies while its values stay the same.
        Accepted,
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub key: String,
    #[serde(rename = "found")]
    pub match_kind: MatchKind,
    pub cause: Cause,
    #[serde(rename = "standing")]
    pub status: FindingStatus,
    pub note: String,
    pub time: Option<Timestamp>,
    /// The state of the key's action.
    pub state: Option<State>,
    pub target_ids: Vec<String>,
    /// The source's values compared with the target's.
    pub values: Vec<Comparison>,
    /// Who accepted the finding, and the reason.
    #[serde(rename = "accepted")]
    pub acceptance: Option<String>,
    /// For `[sales]`: target minus source, for each total that this finding changes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub amounts: Vec<FindingAmount>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct FindingAmount {
    pub measure: String,
    pub currency: String,
    #[serde(with = "decimal::as_text")]
    pub amount: Decimal,
}

impl FindingAmount {
    pub fn format_digits(&self) -> String {
        decimal::format_amount(
            &self.amount,
            if self.measure == "count" { "" } else { &self.currency },
        )
    }
}

impl Finding {
    /// Returns its effect on the total amount, or the amount of an informational finding, such as
    /// `EUR -12.10`.
    pub fn format_amount(&self) -> String {
        let amounts = self
            .amounts
            .iter()
            .filter(|amount| self.is_informational() || amount.measure == "amount");
        amounts
            .map(|amount| format!("{} {}", amount.currency, amount.format_digits()))
            .collect::<Vec<_>>()
            .join(", ")
    }

    /// Returns whether it only reports an amount, such as cash rounding, of an order on which all
    /// sides agree.
    pub fn is_informational(&self) -> bool {
        self.match_kind == MatchKind::Equal
    }
}
