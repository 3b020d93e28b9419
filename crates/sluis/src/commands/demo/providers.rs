//! The three mock providers, and the example configuration with its origins set to them.

use std::time::Duration;

use serde_json::Value;
use sluis_sandbox::{Moneybird, Order, RateLimiter, Sandbox, Shopify, Stripe};

use crate::error::{CliError, CliResult};

const EXAMPLE_CONFIG: &str =
    include_str!("../../../../../config/examples/shopify-to-moneybird.toml");
/// Adds Stripe's confirmation and the release in batches, with short delays.
const EXTRA_CONFIG: &str = r#"
"Stripe Card Payments" = { account = "307", confirm = "pay" }

[sales.webshop.reconciliation]
second_purchase_within = "1h"

[endpoints.pay]
profile = "stripe"
auth.bearer.file = "secret"

[endpoints.books.operations.sales-invoice]
release = "reconciled"
lookup = { settle = "1s", if_absent = "resend" }

[endpoints.books.retry]
max_delay = "2s"

[server]
listen = "127.0.0.1:0"

[budgets.moneybird]
per = "1s"
"#;

pub struct MockProviders {
    pub shop: Sandbox,
    pub pay: Sandbox,
    pub books: Sandbox,
}

impl MockProviders {
    pub async fn start() -> CliResult<Self> {
        let loopback = ([127, 0, 0, 1], 0).into();
        let books = Moneybird {
            limit: RateLimiter::fixed_window(150, Duration::from_secs(1)),
            ..Moneybird::default()
        };
        Ok(Self {
            shop: Sandbox::start(loopback, Shopify::default()).await?,
            pay: Sandbox::start(loopback, Stripe::default()).await?,
            books: Sandbox::start(loopback, books).await?,
        })
    }

    pub fn build_config(&self) -> String {
        let edit_line = |line: &str| match line.split(" = ").next() {
            Some("start") => "start = 2020-01-01\nconfirm_within = \"1s\"\n".into(),
            Some("release") => format!("{line}\nretry_after = \"standard\"\n"),
            _ => format!("{line}\n"),
        };
        let use_file = |text: String, variable| {
            text.replace(&format!("env = \"{variable}\""), "file = \"secret\"")
        };
        let example = EXAMPLE_CONFIG.lines().map(edit_line).collect();
        let example = ["SHOPIFY_SECRET", "MONEYBIRD_TOKEN"].into_iter().fold(example, use_file);
        let profiles = [("shopify", &self.shop), ("stripe", &self.pay), ("moneybird", &self.books)];
        let with_origin = |text: String, (name, sandbox): (&str, &Sandbox)| {
            text.replace(
                &format!("profile = \"{name}\""),
                &format!("profile = \"{name}\"\norigin = \"{}\"", sandbox.get_url()),
            )
        };
        profiles.into_iter().fold(example + EXTRA_CONFIG, with_origin)
    }

    /// Checks that each order in `paid_orders` has exactly one correct invoice. Reads the mock provider's
    /// state, not the ledger.
    pub fn verify_invoices(&self, paid_orders: &[Order]) -> CliResult {
        let state = self.books.lock_state();
        let format_invoice = |invoice: &Value| {
            format!(
                "{} {} {} {}",
                invoice["reference"],
                invoice["total_price_incl_tax"],
                invoice["state"],
                invoice["payments"].as_array().map_or(0, Vec::len)
            )
        };
        let mut actual: Vec<_> =
            state.objects.get_all("sales_invoices").iter().map(format_invoice).collect();
        actual.sort();
        let expected = paid_orders.iter().map(|order| {
            let total = format!("{}.{:02}", order.get_total() / 100, order.get_total() % 100);
            format!(
                "\"webshop-{}\" \"{}\" \"paid\" 1",
                order.number,
                total.strip_suffix('0').unwrap_or(&total)
            )
        });
        if !actual.iter().cloned().eq(expected)
            || state.objects.get_all("mails").len() != actual.len()
        {
            return Err(CliError::failed(format!(
                "Moneybird's {} invoices do not match the paid orders",
                actual.len()
            )));
        }
        print_line!(
            "\nMoneybird contains {} invoices: one for each paid order, each with the right total, finalised once and paid once.",
            actual.len()
        );
        Ok(())
    }
}
