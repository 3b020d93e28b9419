//! Sample orders, with the payment that Stripe would hold for each.

use std::borrow::Cow;

use chrono::{DateTime, SecondsFormat, Utc};
use serde_json::json;

use super::{History, Line, Sale, Tax, Transaction, get_current_time, line::divide_rounded};
use crate::ObjectStore;

/// A sample order. Amounts are in cents of `currency`, and times are in RFC 3339.
#[derive(Clone, Debug)]
pub struct Order {
    /// The number in its `name`. Its id is [`Self::get_legacy_id`].
    pub number: u64,
    pub created_at: String,
    pub updated_at: String,
    pub cancelled_at: Option<String>,
    pub test: bool,
    pub taxes_included: bool,
    /// If true, each tax line has its rate and an amount of 0.
    pub tax_exempt: bool,
    /// The country of an address that has none.
    pub country: &'static str,
    /// `None` for a guest.
    pub customer: Option<u64>,
    pub email: Option<&'static str>,
    /// The customer's VAT number.
    pub tax_id: Option<&'static str>,
    pub billing_address: Option<Address>,
    pub shipping_address: Option<Address>,
    /// `web`, or `pos` for a counter sale.
    pub source_name: &'static str,
    pub requires_shipping: bool,
    /// The customer's currency. The shop's is EUR.
    pub currency: &'static str,
    /// The euros per 10,000 units of `currency`, unless that is EUR.
    pub exchange_rate: i64,
    /// If set, the order has payment terms with this due date.
    pub payment_due_at: Option<String>,
    /// The time of each fulfillment.
    pub fulfillments: Vec<String>,
    /// The status of each dispute.
    pub disputes: Vec<&'static str>,
    /// One for each payment at checkout.
    pub gateways: Vec<&'static str>,
    pub lines: Vec<Line>,
    /// The time and the lines of each refund.
    pub refunds: Vec<(String, Vec<Line>)>,
    /// While `None`, it is derived from `created_at`, `lines`, `gateways` and `refunds`. The first
    /// event stores it, after which those fields no longer affect it.
    pub history: Option<History>,
}

#[derive(Clone, Debug)]
pub struct Address {
    pub company: Option<&'static str>,
    pub first_name: Option<&'static str>,
    /// If this and `company` are `None`, the last name is `Customer` and the customer's id.
    pub last_name: Option<&'static str>,
    pub address1: &'static str,
    pub address2: Option<&'static str>,
    pub zip: &'static str,
    pub city: &'static str,
    /// Defaults to `Order::country`.
    pub country: Option<&'static str>,
}

impl Default for Address {
    fn default() -> Self {
        Self {
            company: None,
            first_name: None,
            last_name: None,
            address1: "Sluiskade 7",
            address2: None,
            zip: "3511 AB",
            city: "Utrecht",
            country: None,
        }
    }
}

impl Order {
    /// Creates a paid order for tea, placed now, whose customer id is `number`.
    pub fn new(number: u64) -> Self {
        let tea = Line::new("TEA", 1 + (number % 3) as i64, 495 + (number * 37 % 900) as i64, 9);
        let order = Self::new_unpaid(number, &format_time(get_current_time()), [tea]);
        Self { gateways: vec!["Stripe Card Payments"], ..order }
    }

    /// An unpaid order for `lines`, placed at `time`.
    pub fn new_unpaid(number: u64, time: &str, lines: impl Into<Vec<Line>>) -> Self {
        Self {
            number,
            created_at: time.into(),
            updated_at: time.into(),
            cancelled_at: None,
            test: false,
            taxes_included: true,
            tax_exempt: false,
            country: "NL",
            customer: Some(number),
            email: Some("customer@example.com"),
            tax_id: None,
            billing_address: Some(Address::default()),
            shipping_address: Some(Address::default()),
            source_name: "web",
            requires_shipping: true,
            currency: "EUR",
            exchange_rate: 9000,
            payment_due_at: None,
            fulfillments: Vec::new(),
            disputes: Vec::new(),
            gateways: Vec::new(),
            lines: lines.into(),
            refunds: Vec::new(),
            history: None,
        }
    }

    /// The `legacyResourceId`: 13 digits that increase with `number` and do not end in it.
    pub fn get_legacy_id(&self) -> u64 {
        5_836_204_719_358 + self.number * 7919
    }

    pub fn get_id(&self) -> String {
        format!("gid://shopify/Order/{}", self.get_legacy_id())
    }

    /// Returns the order's business key at the shop `my-shop`.
    pub fn get_business_key(&self) -> String {
        format!("my-shop:order-{}", self.get_legacy_id())
    }

    /// The gross total of `lines`, which reversals do not reduce.
    pub fn get_total(&self) -> i64 {
        self.compute_gross(&self.lines)
    }

    pub fn get_history(&self) -> Cow<'_, History> {
        self.history.as_ref().map_or_else(|| Cow::Owned(self.derive_history()), Cow::Borrowed)
    }

    /// Adds or replaces the order in a Shopify mock. The collection `orders` gets a summary, whose
    /// fields override those of the rendered order.
    pub fn add_to_shop(&self, shop: &mut ObjectStore) {
        let summary = json!({
            "id": self.get_id(), "name": format!("#{}", self.number),
            "createdAt": self.created_at, "updatedAt": self.updated_at,
        });
        shop.upsert("orders", self.get_id(), summary);
        shop.unrendered_objects.insert(self.get_id(), Box::new(self.clone()));
    }

    /// Adds its payment to a Stripe mock, with `cents` received.
    pub fn add_to_stripe(&self, stripe: &mut ObjectStore, cents: i64) {
        self.add_to_stripe_with_metadata_key(stripe, cents, "shopify_payment_id");
    }

    /// Adds the order's payment to a Stripe mock, with Shopify's payment id in the metadata under
    /// `key`.
    pub fn add_to_stripe_with_metadata_key(&self, stripe: &mut ObjectStore, cents: i64, key: &str) {
        let history = self.get_history();
        let is_stripe_payment = |transaction: &&Transaction| {
            transaction.is_payment() && transaction.gateway.contains("Stripe")
        };
        let transaction = history.transactions.iter().find(is_stripe_payment);
        let payment_id = transaction.and_then(|transaction| transaction.payment_id.clone());
        let id = format!("pi_{}", self.number);
        let payment = json!({
            "id": id, "object": "payment_intent", "created": parse_time(&self.created_at).timestamp(),
            "status": if cents > 0 { "succeeded" } else { "processing" },
            "amount": transaction.map_or_else(|| self.get_total(), |transaction| transaction.amount),
            "amount_received": cents, "currency": self.currency.to_lowercase(),
            "metadata": {key: payment_id.unwrap_or_else(|| format!("p{}", self.number))},
        });
        stripe.upsert("payment_intents", id, payment);
    }

    /// The body of a webhook, which is shaped like the REST API.
    pub fn build_webhook_body(&self) -> String {
        json!({"id": self.get_legacy_id(), "admin_graphql_api_id": self.get_id(), "updated_at": self.updated_at.replace('Z', "+00:00")}).to_string()
    }

    pub(super) fn compute_gross(&self, lines: &[Line]) -> i64 {
        lines.iter().map(|line| self.build_sale(None, line).gross).sum()
    }

    pub(super) fn build_sale(&self, line_index: Option<usize>, line: &Line) -> Sale {
        let single_portion = [(line.get_subtotal(), line.rate)];
        let portions =
            if line.taxed_portions.is_empty() { &single_portion } else { &*line.taxed_portions };
        let build_tax = |&(price, rate): &(i64, i64)| {
            let divisor = if self.taxes_included { 100 + rate } else { 100 };
            Tax {
                basis_points: rate * 100,
                amount: if self.tax_exempt { 0 } else { divide_rounded(price * rate, divisor) },
                is_channel_liable: line.is_channel_liable,
            }
        };
        let mut sale = Sale {
            id: 0,
            action: "ORDER",
            line_type: line.line_type,
            line_index,
            sku: line.sku,
            quantity: line.quantity,
            gross: line.get_subtotal(),
            taxes: portions.iter().filter(|portion| portion.1 > 0).map(build_tax).collect(),
        };
        if !self.taxes_included {
            sale.gross += sale.get_tax_total();
        }
        sale
    }

    fn derive_history(&self) -> History {
        let mut history = History::default();
        let sales = (0..).zip(&self.lines).map(|(index, line)| self.build_sale(Some(index), line));
        history.add_agreement(&self.created_at, "ORDER", sales.collect());
        let mut unpaid = self.get_total();
        for (index, gateway) in self.gateways.iter().enumerate() {
            let share = unpaid / (self.gateways.len() - index) as i64;
            history.add_transaction(self.number, &self.created_at, "SALE", gateway, share);
            unpaid -= share;
        }
        for (time, lines) in &self.refunds {
            let reverse_line = |line: &Line| {
                let line_index = self.lines.iter().position(|sold_line| sold_line.sku == line.sku);
                self.build_sale(line_index, line).reverse_units(line.quantity)
            };
            history.add_agreement(time, "REFUND", lines.iter().map(reverse_line).collect());
            if let Some(gateway) = self.gateways.first() {
                let amount = self.compute_gross(lines);
                history.add_transaction(self.number, time, "REFUND", gateway, amount);
            }
        }
        history
    }
}

pub(super) fn parse_time(time: &str) -> DateTime<Utc> {
    time.parse().unwrap_or_else(|error| panic!("the time {time:?} is not in RFC 3339: {error}"))
}

pub(super) fn format_time(time: DateTime<Utc>) -> String {
    time.to_rfc3339_opts(SecondsFormat::Secs, true)
}
