//! `[sales]`: shop orders become documents at the accounting provider.

mod backfill;
mod configuration;
mod confirmation;
mod documents;
mod lookup;
mod mapping;
mod reconciliation;
mod refunds;
mod release;
mod review;
mod setup;
mod switch;

use std::{collections::BTreeMap, ops::Deref, time::UNIX_EPOCH};

use serde_json::Value;
use sluis_core::value::{decimal, time::Timestamp};
use sluis_sandbox::{Line, Order};

use crate::support::*;

/// The gateway that the example maps to account 301.
const CARD: &str = "shopify_payments";

/// The example's `[sales]` table with a running daemon.
struct SalesRig {
    shop: ShopFixture,
    daemon: Daemon,
}

impl Deref for SalesRig {
    type Target = ShopFixture;

    fn deref(&self) -> &ShopFixture {
        &self.shop
    }
}

impl SalesRig {
    async fn new(patch: &str) -> Self {
        Self::start_daemon(ShopFixture::with_sales(patch, |_, _| {}).await).await
    }

    async fn start_daemon(shop: ShopFixture) -> Self {
        Self { daemon: shop.start_daemon().await, shop }
    }

    /// Stores `order` in the shop, sends its webhook, and waits until nothing is in progress.
    async fn deliver(&self, order: &Order) {
        order.add_to_shop(&mut self.shopify.lock_state().objects);
        self.send_order_webhook(&self.daemon, order).await;
        self.wait_until_orders_idle().await;
    }

    async fn reload(&self, patch: &str) {
        self.patch_config(patch);
        self.daemon.reload().await;
    }

    /// Runs `sluis resolve` for order `number`, and waits for its effect.
    async fn resolve(&self, number: u64, option: &str) {
        self.run_cli(&["resolve", &number.to_string(), option, "--why", "checked"])
            .await
            .assert_success();
        self.wait_until_orders_idle().await;
    }
}

impl ShopFixture {
    /// As `quiet`, but a failed step is in progress until its order is planned again.
    async fn wait_until_orders_idle(&self) {
        self.wait_until(
            "select not exists (select from sluis.records where state in ('new', 'unread'))
                and not exists (select from sluis.pending_wakeups)
                and not exists (select from sluis.orders where due_at <= now())
                and not exists (
                    select from sluis.queue
                    where reason = 'predecessor_failed' or (state <> 'needs_review' and waits_for is null)
                )",
        )
        .await;
    }

    /// Returns the documents that the provider holds for order `number`, oldest first.
    fn list_documents(&self, number: u64) -> Vec<Value> {
        let reference = format!("webshop-{number}");
        let has_reference = |document: &Value| {
            document["reference"].as_str().unwrap().split("--").next() == Some(&reference)
        };
        self.get_objects("sales_invoices").into_iter().filter(has_reference).collect()
    }

    /// Formats each document as `STATE TOTAL: RATE/ACCOUNT GROSS, …; ACCOUNT PAYMENT, …`.
    fn format_documents(&self, number: u64) -> Vec<String> {
        self.list_documents(number).iter().map(format_document).collect()
    }

    /// Returns the contact of the document at `index` of order `number`.
    fn get_contact(&self, number: u64, index: usize) -> Value {
        let contact_id = self.list_documents(number)[index]["contact_id"].clone();
        self.get_objects("contacts")
            .into_iter()
            .find(|contact| contact["id"] == contact_id)
            .unwrap()
    }

    /// Returns the causes of all open review items, followed by those of all holds ever placed.
    async fn list_causes(&self) -> String {
        self.query_text(
            "select string_agg(cause, ' ') from (
                (select cause from sluis.review order by cause) union all select 'hold:' || cause from sluis.holds
            ) causes",
        )
        .await
    }
}

fn format_document(document: &Value) -> String {
    let get_text = |value: &Value| value.as_str().unwrap().to_owned();
    let get_amount = |value: &Value| decimal::from_json(value).unwrap();
    let format_amount = |amount| decimal::format_amount(&amount, "EUR");
    let mut sums = BTreeMap::<_, decimal::Decimal>::new();
    for line in document["details"].as_array().unwrap() {
        let bucket =
            format!("{}/{}", get_text(&line["tax_rate_id"]), get_text(&line["ledger_account_id"]));
        *sums.entry(bucket).or_default() += get_amount(&line["price"]);
    }
    let lines: Vec<_> =
        sums.into_iter().map(|(bucket, sum)| format!("{bucket} {}", format_amount(sum))).collect();
    let payments: Vec<_> = (document["payments"].as_array().unwrap().iter())
        .map(|payment| {
            format!(
                "{} {}",
                get_text(&payment["ledger_account_id"]),
                format_amount(get_amount(&payment["price"]))
            )
        })
        .collect();
    let total = format_amount(get_amount(&document["total_price_incl_tax"]));
    format!(
        "{} {total}: {}; {}",
        get_text(&document["state"]),
        lines.join(", "),
        payments.join(", ")
    )
}

/// Returns 10:00 UTC on the day that is `day_count` days ago, which is the same day in the team's time zone.
fn get_past_time(day_count: i64) -> String {
    let today = UNIX_EPOCH.elapsed().unwrap().as_secs().cast_signed() / 86_400;
    Timestamp::from_micros(((today - day_count) * 86_400 + 10 * 3600) * 1_000_000).to_rfc3339()
}

fn get_past_date(day_count: i64) -> String {
    get_past_time(day_count)[..10].into()
}

/// Returns an order for `lines` that was placed and paid by card ten days ago.
fn create_paid_order(number: u64, lines: impl Into<Vec<Line>>) -> Order {
    let mut order = Order::new_unpaid(number, &get_past_time(10), lines);
    order.pay_balance(&get_past_time(10), CARD);
    order
}

/// Returns a paid order of 46.00: a mug of 24.20 at 21%, and two teas of 10.90 at 9%.
fn create_mixed_order(number: u64) -> Order {
    create_paid_order(number, [Line::new("MUG", 1, 2420, 21), Line::new("TEA", 2, 1090, 9)])
}

/// The invoice of [`create_mixed_order`].
const MIXED_INVOICE: &str = "paid 46.00: 101/201 24.20, 102/201 21.80; 301 46.00";
