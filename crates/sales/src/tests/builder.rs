//! Builds orders and the mapping that they are booked with. Amounts are in cents.

use std::time::Duration;

use sluis_core::value::time::Timestamp;

use crate::{
    amount::Amount,
    mapping::{ACCOUNT_KEYS, Gateway, SPECIAL_TAX_KEYS, SalesMapping, TaxKey},
    order::{
        Address, Order, PaymentTerms, Sale, SaleAction, SaleType, Tax, Transaction,
        TransactionStatus, TransactionType,
    },
};

/// Each id is the name of its key, so that expected values are readable.
pub fn create_mapping() -> SalesMapping {
    let mut mapping = SalesMapping::new("webshop", "NL", "Europe/Amsterdam".parse().unwrap());
    mapping.start = "2027-01-01T00:00:00+01:00".parse().unwrap();
    for (country, percentage) in [("NL", 21), ("NL", 9), ("NL", 0), ("BE", 21), ("DE", 19)] {
        mapping
            .tax_rates
            .insert(create_tax_key(country, percentage), format!("{country}{percentage}"));
    }
    mapping.tax_rates.extend(SPECIAL_TAX_KEYS.map(|(name, key)| (key, name.into())));
    mapping.accounts.extend(ACCOUNT_KEYS.map(|(name, sale_type)| (sale_type, name.into())));
    mapping.sku_accounts.0.push(("POT-*".into(), "pots".into()));
    for name in ["card", "bank", "cash", "gift_card"] {
        mapping.gateways.0.push((name.into(), Gateway { account_id: name.into(), confirm: None }));
    }
    mapping
}

pub fn create_tax_key(country: &str, percentage: i64) -> TaxKey {
    TaxKey::Rate { country: country.into(), percentage: percentage.to_string().parse().unwrap() }
}

pub fn create_address(country: &str) -> Address {
    Address {
        first_name: Some("Noor".into()),
        last_name: Some("Visser".into()),
        address1: Some("Sluisweg 4".into()),
        postal_code: Some("1234 AB".into()),
        city: Some("Weesp".into()),
        country: Some(country.into()),
        ..Address::default()
    }
}

pub fn create_tax(percentage: i64, cents: i64) -> Tax {
    Tax {
        percentage: percentage.to_string().parse().unwrap(),
        amount: Amount::from_cents(cents),
        is_remitted_by_marketplace: false,
    }
}

/// Returns the rounded tax that `gross` contains.
pub fn compute_tax(gross: i64, percentage: i64) -> i64 {
    gross.signum() * ((2 * gross.abs() * percentage + 100 + percentage) / (200 + 2 * percentage))
}

/// Appends entries at the time `now`, which starts at noon on 1 March 2027 in Amsterdam.
#[derive(Clone, Debug)]
pub struct OrderBuilder {
    pub order: Order,
    pub now: Timestamp,
}

impl OrderBuilder {
    pub fn new() -> Self {
        let now = "2027-03-01T11:00:00Z".parse().unwrap();
        let order = Order {
            number: "#1041".into(),
            placed_at: now,
            currency: "EUR".into(),
            shop_currency: "EUR".into(),
            email: Some("noor@example.com".into()),
            requires_shipping: true,
            billing_address: create_address("NL"),
            shipping_address: create_address("NL"),
            ..Order::default()
        };
        Self { order, now }
    }

    /// Returns a paid order of 52.65: line `mug` of 36.30 at 21%, and line `tea` of 16.35 at 9%.
    pub fn new_paid() -> Self {
        let mut shop = Self::new();
        shop.sell_goods("mug", 3630, 21).sell_goods("tea", 1635, 9).add_payment(5265);
        shop
    }

    pub fn advance_days(&mut self, day_count: u64) -> &mut Self {
        self.advance_seconds(day_count * 86_400)
    }

    pub fn advance_seconds(&mut self, second_count: u64) -> &mut Self {
        self.now = self.now + Duration::from_secs(second_count);
        self
    }

    /// `line_id` is also the SKU, and `taxes` has percentages with their tax. A negative `gross` is a return.
    pub fn add_sale(
        &mut self,
        sale_type: SaleType,
        line_id: &str,
        gross: i64,
        taxes: &[(i64, i64)],
    ) -> &mut Self {
        let line_id = (!line_id.is_empty()).then(|| line_id.to_owned());
        self.order.sales.push(Sale {
            id: format!("s{}", self.order.sales.len() + 1),
            time: self.now,
            action: if gross < 0 { SaleAction::Return } else { SaleAction::Order },
            sale_type,
            description: None,
            sku: line_id.clone(),
            line_id,
            quantity: None,
            gross: Amount::from_cents(gross),
            taxes: taxes.iter().map(|&(percentage, tax)| create_tax(percentage, tax)).collect(),
        });
        self
    }

    pub fn sell_goods(&mut self, line_id: &str, gross: i64, percentage: i64) -> &mut Self {
        self.add_sale(
            SaleType::Goods,
            line_id,
            gross,
            &[(percentage, compute_tax(gross, percentage))],
        )
    }

    pub fn return_goods(&mut self, line_id: &str, gross: i64, percentage: i64) -> &mut Self {
        self.sell_goods(line_id, -gross, percentage)
    }

    pub fn add_adjustment(&mut self, gross: i64) -> &mut Self {
        self.add_sale(SaleType::Adjustment, "", gross, &[])
    }

    pub fn add_transaction(
        &mut self,
        transaction_type: TransactionType,
        status: TransactionStatus,
        gateway: &str,
        cents: i64,
    ) -> &mut Self {
        let id = format!("t{}", self.order.transactions.len() + 1);
        self.order.transactions.push(Transaction {
            reference: format!("ref-{id}"),
            id,
            parent_id: None,
            time: self.now,
            transaction_type,
            status,
            gateway: gateway.into(),
            amount: Amount::from_cents(cents),
            shop_amount: Amount::from_cents(cents),
            cash_rounding: Amount::ZERO,
        });
        self
    }

    pub fn add_payment(&mut self, cents: i64) -> &mut Self {
        self.add_gateway_payment("card", cents)
    }

    pub fn add_gateway_payment(&mut self, gateway: &str, cents: i64) -> &mut Self {
        self.add_transaction(TransactionType::Payment, TransactionStatus::Success, gateway, cents)
    }

    pub fn add_refund(&mut self, cents: i64) -> &mut Self {
        self.add_refund_with_status(TransactionStatus::Success, cents)
    }

    pub fn add_refund_with_status(&mut self, status: TransactionStatus, cents: i64) -> &mut Self {
        self.add_transaction(TransactionType::Refund, status, "card", cents)
    }

    pub fn set_payment_terms(&mut self, day_count: u64) -> &mut Self {
        let due_at = Some(self.now + Duration::from_hours(24 * day_count));
        self.order.payment_terms = Some(PaymentTerms { due_at });
        self
    }

    pub fn add_fulfillment(&mut self) -> &mut Self {
        self.order.fulfilled_at.push(self.now);
        self
    }

    pub fn get_last_sale(&mut self) -> &mut Sale {
        self.order.sales.last_mut().unwrap()
    }

    pub fn get_last_transaction(&mut self) -> &mut Transaction {
        self.order.transactions.last_mut().unwrap()
    }
}
