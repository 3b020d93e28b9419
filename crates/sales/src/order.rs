//! An order as a profile delivers it: two logs, of sales and of transactions.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sluis_core::{named_enum, value::time::Timestamp};

use crate::amount::{Amount, Percentage};

/// Amounts are in `currency`, the customer's, unless their name says otherwise.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Order {
    /// The number that the customer knows, such as `#1041`.
    pub number: String,
    /// The order's page in the shop's administration.
    pub link: Option<String>,
    pub placed_at: Timestamp,
    #[serde(default)]
    pub is_test: bool,
    pub currency: String,
    pub shop_currency: String,
    pub customer_id: Option<String>,
    pub email: Option<String>,
    pub vat_number: Option<String>,
    #[serde(default)]
    pub is_tax_exempt: bool,
    #[serde(default)]
    pub is_counter_sale: bool,
    /// False for a download. True for a pickup, which has no shipping address.
    pub requires_shipping: bool,
    #[serde(default)]
    pub billing_address: Address,
    #[serde(default)]
    pub shipping_address: Address,
    pub payment_terms: Option<PaymentTerms>,
    /// The time of each fulfillment.
    #[serde(default)]
    pub fulfilled_at: Vec<Timestamp>,
    #[serde(default)]
    pub lost_dispute_ids: Vec<String>,
    /// The length that `transactions` must have, if the shop reports it separately.
    pub transaction_count: Option<usize>,
    pub sales: Vec<Sale>,
    pub transactions: Vec<Transaction>,
}

/// An absent address has no fields.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Address {
    pub company: Option<String>,
    pub first_name: Option<String>,
    pub last_name: Option<String>,
    pub address1: Option<String>,
    pub address2: Option<String>,
    pub postal_code: Option<String>,
    pub city: Option<String>,
    /// ISO 3166-1 alpha-2.
    pub country: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PaymentTerms {
    pub due_at: Option<Timestamp>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sale {
    pub id: String,
    pub time: Timestamp,
    /// The same for a purchase and its returns.
    pub line_id: Option<String>,
    pub action: SaleAction,
    #[serde(rename = "type")]
    pub sale_type: SaleType,
    pub description: Option<String>,
    pub sku: Option<String>,
    pub quantity: Option<i32>,
    /// Includes tax. Negative for a reversal.
    pub gross: Amount,
    #[serde(default)]
    pub taxes: Vec<Tax>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tax {
    pub percentage: Percentage,
    pub amount: Amount,
    #[serde(default)]
    pub is_remitted_by_marketplace: bool,
}

named_enum! {
    pub enum SaleAction {
        Order,
        Return,
        /// Changes the price, discount or tax of an earlier sale.
        Update,
        #[serde(other)]
        Unknown,
    }
}

named_enum! {
    pub enum SaleType {
        Goods, Shipping, GiftCard, Tip, Duty, Fee,
        /// The difference between the lines of a refund and the money that it returns.
        Adjustment,
        #[serde(other)]
        Unknown,
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Transaction {
    pub id: String,
    pub parent_id: Option<String>,
    pub time: Timestamp,
    #[serde(rename = "type")]
    pub transaction_type: TransactionType,
    pub status: TransactionStatus,
    pub gateway: String,
    /// The id by which the gateway knows it.
    pub reference: String,
    /// A refund or change counts as negative, whichever sign the shop gives.
    pub amount: Amount,
    pub shop_amount: Amount,
    #[serde(default)]
    pub cash_rounding: Amount,
}

named_enum! {
    pub enum TransactionType {
        Payment,
        Refund,
        /// Cash that is returned at the counter.
        Change,
        /// Moves no money, such as an authorization.
        Other,
    }
}

named_enum! {
    pub enum TransactionStatus { Success, Pending, Failure }
}

#[derive(Debug, thiserror::Error)]
pub enum InvalidOrder {
    #[error("the record is not a valid order: {0}")]
    Format(#[from] serde_json::Error),
    #[error("the order has {expected} transactions, but the shop returned {actual}")]
    IncompleteTransactions { expected: usize, actual: usize },
    #[error("the order has more than one entry with the id {0}")]
    DuplicateEntry(String),
}

impl Order {
    /// Reads the record of an order source, and sorts its logs by time.
    pub fn parse(record: &Value) -> Result<Self, InvalidOrder> {
        let mut order = Self::deserialize(record)?;
        let actual = order.transactions.len();
        if let Some(expected) = order.transaction_count.filter(|&count| count > actual) {
            return Err(InvalidOrder::IncompleteTransactions { expected, actual });
        }
        let sale_ids = order.sales.iter().map(|sale| &sale.id);
        let transaction_ids = order.transactions.iter().map(|transaction| &transaction.id);
        if let Some(id) = find_duplicate(sale_ids).or_else(|| find_duplicate(transaction_ids)) {
            return Err(InvalidOrder::DuplicateEntry(id.clone()));
        }
        order.sales.sort_by_key(|sale| sale.time);
        order.transactions.sort_by_key(|transaction| transaction.time);
        Ok(order)
    }

    pub fn get_minor_unit(&self) -> Amount {
        Amount::get_minor_unit(&self.currency)
    }

    pub fn get_total(&self) -> Amount {
        self.sales.iter().map(|sale| sale.gross).sum()
    }

    pub fn is_paid_or_shipped(&self) -> bool {
        !self.fulfilled_at.is_empty() || self.transactions.iter().any(Transaction::moves_money)
    }

    /// Returns the time of the first transaction that led to `transaction`, such as its authorization.
    pub fn get_start_time(&self, transaction: &Transaction) -> Timestamp {
        let find_parent = |child: &&Transaction| {
            self.transactions.iter().find(|parent| Some(&parent.id) == child.parent_id.as_ref())
        };
        let ancestors = std::iter::successors(find_parent(&transaction), find_parent);
        ancestors
            .take(self.transactions.len())
            .map(|parent| parent.time)
            .fold(transaction.time, Ord::min)
    }
}

impl Transaction {
    /// Returns the money that the shop received, which is negative for a refund.
    pub fn get_signed_amount(&self) -> Amount {
        self.apply_sign(self.amount)
    }

    pub fn get_signed_shop_amount(&self) -> Amount {
        self.apply_sign(self.shop_amount)
    }

    pub fn moves_money(&self) -> bool {
        !self.get_signed_amount().is_zero()
    }

    pub(crate) fn is_refund_with_status(&self, status: TransactionStatus) -> bool {
        self.transaction_type == TransactionType::Refund && self.status == status
    }

    fn apply_sign(&self, amount: Amount) -> Amount {
        match self.transaction_type {
            _ if self.status != TransactionStatus::Success => Amount::ZERO,
            TransactionType::Payment => amount,
            TransactionType::Refund | TransactionType::Change => -amount.abs(),
            TransactionType::Other => Amount::ZERO,
        }
    }
}

fn find_duplicate<'a>(mut ids: impl Iterator<Item = &'a String>) -> Option<&'a String> {
    let mut seen_ids = std::collections::HashSet::new();
    ids.find(|id| !seen_ids.insert(*id))
}
