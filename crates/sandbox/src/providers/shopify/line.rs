//! The lines of a sample order. Amounts are in cents of the customer's currency.

/// Shopify's `SaleLineType`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LineType {
    Product,
    Shipping,
    GiftCard,
    Tip,
    Duty,
    /// A fee on a return.
    Fee,
    /// A fee at checkout.
    AdditionalFee,
    Adjustment,
    Unknown,
}

#[derive(Clone, Debug)]
pub struct Line {
    pub line_type: LineType,
    /// Also selects the line in a refund, edit or return.
    pub sku: &'static str,
    pub quantity: i64,
    pub price: i64,
    pub discount: i64,
    /// The tax percentage.
    pub rate: i64,
    /// If not empty, replaces `rate`: each taxed portion of the subtotal, and its percentage.
    pub taxed_portions: Vec<(i64, i64)>,
    /// Whether a marketplace remits the tax (`channelLiable`).
    pub is_channel_liable: bool,
}

impl Line {
    /// Goods, or a shipping line if `sku` is `shipping`.
    pub fn new(sku: &'static str, quantity: i64, price: i64, rate: i64) -> Self {
        Self {
            line_type: if sku == "shipping" { LineType::Shipping } else { LineType::Product },
            sku,
            quantity,
            price,
            discount: 0,
            rate,
            taxed_portions: Vec::new(),
            is_channel_liable: false,
        }
    }

    pub fn new_shipping(price: i64, rate: i64) -> Self {
        Self::new("shipping", 1, price, rate)
    }

    /// Shipping in `portions` of (price, percentage). A percentage of 0 is an untaxed portion.
    pub fn split_shipping(portions: &[(i64, i64)]) -> Self {
        let price = portions.iter().map(|portion| portion.0).sum();
        Self { taxed_portions: portions.into(), ..Self::new_shipping(price, 0) }
    }

    pub fn gift_card(price: i64) -> Self {
        Self { line_type: LineType::GiftCard, ..Self::new("gift-card", 1, price, 0) }
    }

    pub fn new_tip(price: i64) -> Self {
        Self { line_type: LineType::Tip, ..Self::new("tip", 1, price, 0) }
    }

    pub fn new_duty(price: i64) -> Self {
        Self { line_type: LineType::Duty, ..Self::new("duty", 1, price, 0) }
    }

    /// A fee at checkout.
    pub fn new_fee(price: i64, rate: i64) -> Self {
        Self { line_type: LineType::AdditionalFee, ..Self::new("fee", 1, price, rate) }
    }

    pub fn return_fee(price: i64, rate: i64) -> Self {
        Self { line_type: LineType::Fee, ..Self::new("return-fee", 1, price, rate) }
    }

    pub(super) fn get_subtotal(&self) -> i64 {
        self.quantity * self.price - self.discount
    }
}

impl LineType {
    /// Whether Shopify represents such a line as a `LineItem`.
    pub(super) fn is_line_item(self) -> bool {
        matches!(self, Self::Product | Self::GiftCard | Self::Tip)
    }
}

/// Rounds half away from zero. `divisor` must be positive.
pub(super) fn divide_rounded(dividend: i64, divisor: i64) -> i64 {
    dividend.signum() * ((2 * dividend.abs() + divisor) / (2 * divisor))
}
