//! The sales agreements and transactions of a sample order.
//!
//! Amounts are in cents of the customer's currency, and enumerations are spelled as in Shopify's
//! schema. An id is unique within its order.

use super::{LineType, line::divide_rounded};

#[derive(Clone, Debug, Default)]
pub struct History {
    pub agreements: Vec<Agreement>,
    pub transactions: Vec<Transaction>,
    last_id: u64,
}

#[derive(Clone, Debug)]
pub struct Agreement {
    pub id: u64,
    pub happened_at: String,
    /// `ORDER`, `ORDER_EDIT`, `REFUND` or `RETURN`.
    pub reason: &'static str,
    pub sales: Vec<Sale>,
}

#[derive(Clone, Debug)]
pub struct Sale {
    pub id: u64,
    /// `ORDER`, `RETURN`, `UPDATE` or `UNKNOWN`.
    pub action: &'static str,
    pub line_type: LineType,
    /// The index in `Order::lines`; `None` for an adjustment.
    pub line_index: Option<usize>,
    pub sku: &'static str,
    pub quantity: i64,
    /// Includes tax, and is negative for a reversal.
    pub gross: i64,
    pub taxes: Vec<Tax>,
}

#[derive(Clone, Debug)]
pub struct Tax {
    /// 2100 is 21%.
    pub basis_points: i64,
    pub amount: i64,
    pub is_channel_liable: bool,
}

#[derive(Clone, Debug)]
pub struct Transaction {
    pub id: u64,
    pub parent_id: Option<u64>,
    /// `SALE`, `AUTHORIZATION`, `CAPTURE`, `VOID`, `REFUND` or `CHANGE`.
    pub kind: &'static str,
    /// `SUCCESS`, `PENDING`, `FAILURE` or `ERROR`.
    pub status: &'static str,
    pub gateway: &'static str,
    pub payment_id: Option<String>,
    pub created_at: String,
    pub processed_at: Option<String>,
    /// Positive, also for a refund.
    pub amount: i64,
    pub cash_rounding: Option<i64>,
}

impl History {
    /// Appends an agreement, and assigns the ids of `sales`.
    pub fn add_agreement(&mut self, time: &str, reason: &'static str, mut sales: Vec<Sale>) {
        let id = self.allocate_id();
        for sale in &mut sales {
            sale.id = self.allocate_id();
        }
        self.agreements.push(Agreement { id, happened_at: time.into(), reason, sales });
    }

    /// The sum of all sales.
    pub fn get_sales_total(&self) -> i64 {
        self.iter_sales().map(|sale| sale.gross).sum()
    }

    /// The successful payments minus the successful refunds.
    pub fn get_net_payment(&self) -> i64 {
        self.transactions.iter().map(Transaction::get_settled_amount).sum()
    }

    pub(super) fn iter_sales(&self) -> impl Iterator<Item = &Sale> {
        self.agreements.iter().flat_map(|agreement| &agreement.sales)
    }

    /// The net of all sales of one line, or `None` if no quantity remains.
    pub(super) fn get_remaining_sale(&self, line_index: usize) -> Option<Sale> {
        let mut sales = self.iter_sales().filter(|sale| sale.line_index == Some(line_index));
        let mut remaining = sales.next()?.clone();
        for sale in sales {
            remaining.quantity += sale.quantity;
            remaining.gross += sale.gross;
            for (total, tax) in remaining.taxes.iter_mut().zip(&sale.taxes) {
                total.amount += tax.amount;
            }
        }
        (remaining.quantity > 0).then_some(remaining)
    }

    /// Appends a successful transaction. A capture or void continues the last authorization, and a
    /// refund the last payment through `gateway`.
    pub(super) fn add_transaction(
        &mut self,
        order_number: u64,
        time: &str,
        kind: &'static str,
        gateway: &'static str,
        amount: i64,
    ) -> &mut Transaction {
        let parent = self.transactions.iter().rfind(|transaction| match kind {
            "CAPTURE" | "VOID" => transaction.kind == "AUTHORIZATION",
            "REFUND" => transaction.is_payment() && transaction.gateway == gateway,
            _ => false,
        });
        let payment_id = match (parent, self.transactions.len()) {
            (Some(authorization), _) if kind != "REFUND" => authorization.payment_id.clone(),
            (_, 0) => Some(format!("p{order_number}")),
            _ => Some(format!("p{order_number}.{}", self.last_id + 1)),
        };
        let parent_id = parent.map(|transaction| transaction.id);
        let id = self.allocate_id();
        self.transactions.push_mut(Transaction {
            id,
            parent_id,
            kind,
            status: "SUCCESS",
            gateway,
            payment_id,
            created_at: time.into(),
            processed_at: Some(time.into()),
            amount,
            cash_rounding: None,
        })
    }

    fn allocate_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }
}

impl Sale {
    /// An adjustment without tax.
    pub fn new_adjustment(gross: i64) -> Self {
        Self {
            id: 0,
            action: "RETURN",
            line_type: LineType::Adjustment,
            line_index: None,
            sku: "",
            quantity: 0,
            gross,
            taxes: Vec::new(),
        }
    }

    /// The reversal of `quantity` of this sale's units.
    pub(super) fn reverse_units(mut self, quantity: i64) -> Self {
        self.gross = -divide_rounded(self.gross * quantity, self.quantity);
        for tax in &mut self.taxes {
            tax.amount = -divide_rounded(tax.amount * quantity, self.quantity);
        }
        Self { action: "RETURN", quantity: -quantity, ..self }
    }

    pub(super) fn get_tax_total(&self) -> i64 {
        self.taxes.iter().map(|tax| tax.amount).sum()
    }
}

impl Transaction {
    pub(super) fn is_payment(&self) -> bool {
        self.get_settled_amount() > 0
    }

    /// The signed amount of money that this transaction has moved.
    pub(super) fn get_settled_amount(&self) -> i64 {
        match (self.status, self.kind) {
            ("SUCCESS", "SALE" | "CAPTURE") => self.amount,
            ("SUCCESS", "REFUND" | "CHANGE") => -self.amount,
            _ => 0,
        }
    }
}
