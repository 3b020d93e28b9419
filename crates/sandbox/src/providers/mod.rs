//! Mocks of the providers with a built-in profile. Each has only the behavior that its profile
//! needs.

mod exact;
pub mod generic;
mod moneybird;
pub mod oauth_server;
mod puntjes;
mod shopify;
mod stripe;

use std::str::FromStr;

use bigdecimal::{BigDecimal, RoundingMode};
use chrono::{DateTime, Utc};
use serde_json::Value;

pub use self::{
    exact::Exact,
    moneybird::Moneybird,
    puntjes::Puntjes,
    shopify::{
        Address, Agreement, History, Line, LineType, Order, Sale, Shopify, Tax, Transaction,
    },
    stripe::Stripe,
};
use crate::{Provider, RateLimiter, limiter::get_unix_time, objects::format_value};

/// Creates the mock for `profile`, or returns `None` if there is none. `limit` replaces its main
/// rate limit.
pub fn create_mock_provider(
    profile: &str,
    limit: Option<RateLimiter>,
) -> Option<Box<dyn Provider>> {
    macro_rules! with_limit {
        ($provider:ty, $field:ident) => {{
            let mut provider = <$provider>::default();
            provider.$field = limit.unwrap_or(provider.$field);
            Box::new(provider)
        }};
    }
    Some(match profile {
        "exact-online" => with_limit!(Exact, minute_limit),
        "moneybird" => with_limit!(Moneybird, limit),
        "puntjes" => with_limit!(Puntjes, limit),
        "shopify" => with_limit!(Shopify, point_limit),
        "shopify-rest" => with_limit!(Shopify, rest_limit),
        "stripe" => with_limit!(Stripe, limit),
        _ => return None,
    })
}

fn get_current_time() -> DateTime<Utc> {
    DateTime::UNIX_EPOCH + get_unix_time(std::time::Duration::ZERO)
}

/// Returns zero unless `value` is a number of fewer than 40 characters without an exponent.
fn parse_decimal(value: &Value) -> BigDecimal {
    let text =
        Some(format_value(value)).filter(|text| text.len() < 40 && !text.contains(['e', 'E']));
    text.and_then(|text| BigDecimal::from_str(&text).ok()).unwrap_or_default()
}

/// Rounds `amount` to cents and formats it with one or two decimals, as in `363.0` and `157.24`.
fn format_money(amount: &BigDecimal) -> String {
    let text = amount.with_scale_round(2, RoundingMode::HalfUp).to_plain_string();
    text.strip_suffix('0').unwrap_or(&text).into()
}

/// Returns `amount` including tax. In the sandbox, the tax code `rate` is the percentage: `21` or
/// `9`.
fn add_tax(amount: BigDecimal, rate: &Value) -> BigDecimal {
    amount * (parse_decimal(rate) + 100) / 100
}

fn get_array(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
