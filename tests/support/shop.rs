//! A configuration that books orders, with a mock of each of its three providers.

use std::{
    collections::HashSet,
    ops::Deref,
    time::{Duration, UNIX_EPOCH},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use hmac::{Hmac, KeyInit, Mac};
use serde_json::Value;
use sluis_core::value::time::Timestamp;
use sluis_sandbox::{Moneybird, Order, RateLimiter, Sandbox, Shopify, Stripe};

use super::{Daemon, TOKEN, TestEnvironment, start_sandbox};

pub const SALES_EXAMPLE: &str = include_str!("../../config/examples/shopify-to-moneybird.toml");
const FLOW_PATCH: &str = "flows.invoices = { start = '-', steps.cancellation.not_before = '-' }
    reconciliations.invoices.every = false
    endpoints.books.operations.invoice.release = 'automatic'";
const SALES_PATCH: &str = "[sales.webshop]
    start = '2020-01-01'
    reconciliation.every = false
    accounts = { tips = '204', duties = '205', fees = '206' }
    gateways = { 'Stripe Card Payments' = '307', cash = '306', 'Bank Deposit' = '305' }";

/// A test environment whose `provider` is the Moneybird mock.
pub struct ShopFixture {
    env: TestEnvironment,
    pub shopify: Sandbox,
    pub stripe: Sandbox,
}

impl Deref for ShopFixture {
    type Target = TestEnvironment;

    fn deref(&self) -> &TestEnvironment {
        &self.env
    }
}

pub fn compute_hmac(key: &[u8], message: &str) -> Vec<u8> {
    Hmac::<sha2::Sha256>::new_from_slice(key)
        .unwrap()
        .chain_update(message)
        .finalize()
        .into_bytes()
        .to_vec()
}

/// Formats the timestamp that is `offset_seconds` from now.
pub fn format_time_from_now(offset_seconds: i64) -> String {
    Timestamp::from_micros(
        (UNIX_EPOCH.elapsed().unwrap().as_secs().cast_signed() + offset_seconds) * 1_000_000,
    )
    .to_rfc3339()
}

/// The business key of the sample order `number`.
pub fn get_order_key(number: u64) -> String {
    Order::new(number).get_business_key()
}

/// The reference that `order-flow.toml` gives the invoice of the sample order `number`.
pub fn get_order_reference(number: u64) -> String {
    get_order_key(number).replace(':', "--")
}

impl ShopFixture {
    pub async fn new(patch: &str) -> Self {
        Self::with_flows(patch, |_, _| {}).await
    }

    /// Books with the flows of `order-flow.toml`.
    pub async fn with_flows(
        patch: &str,
        configure_mocks: impl FnOnce(&mut Shopify, &mut Moneybird),
    ) -> Self {
        let shop = Self::create(include_str!("order-flow.toml"), FLOW_PATCH, configure_mocks).await;
        shop.patch_config(patch);
        shop
    }

    /// Books with the `[sales]` table of the example.
    pub async fn with_sales(
        patch: &str,
        configure_mocks: impl FnOnce(&mut Shopify, &mut Moneybird),
    ) -> Self {
        let shop = Self::create(SALES_EXAMPLE, SALES_PATCH, configure_mocks).await;
        shop.patch_config(patch);
        shop
    }

    /// Points every endpoint at its mock, with high limits and short delays.
    async fn create(
        configuration: &str,
        patch: &str,
        configure_mocks: impl FnOnce(&mut Shopify, &mut Moneybird),
    ) -> Self {
        let create_high_limit =
            || RateLimiter::token_bucket(10_000_000, Duration::from_secs(1), 10_000_000);
        let mut shopify = Shopify::default();
        let mut stripe = Stripe::default();
        let mut moneybird = Moneybird::default();
        shopify.point_limit = create_high_limit();
        stripe.limit = create_high_limit();
        moneybird.limit = create_high_limit();
        configure_mocks(&mut shopify, &mut moneybird);
        let shopify = start_sandbox(shopify).await;
        let stripe = start_sandbox(stripe).await;
        let retry = "retry = { initial_delay = '20ms', max_delay = '200ms' }";
        let loopback_patch = format!(
            "worker.lease = '3s'
            [budgets]
            my-shop-points = {{ limit = 10000000, burst = 10000000 }}
            pay-stripe.limit = 1000000
            moneybird.limit = 10000000
            [endpoints]
            shop = {{ origin = '{}', {retry}, timeout = '3s', sources.orders = {{ listing.every = false, bulk.every = '20ms' }} }}
            pay = {{ profile = 'stripe', auth.bearer.env = 'STRIPE_KEY', origin = '{}', {retry}, timeout = '3s', sources.events.listing.every = false }}
            books = {{ origin = 'PROVIDER', {retry}, timeout = '3s' }}",
            shopify.get_url(), stripe.get_url()
        );
        let env =
            TestEnvironment::from_configuration(configuration, moneybird, &loopback_patch).await;
        env.patch_config(patch);
        Self { env, shopify, stripe }
    }

    /// Adds `order` to the Shopify mock and its full payment to the Stripe mock, without a webhook.
    pub fn insert_paid_order(&self, order: &Order) {
        order.add_to_stripe(&mut self.stripe.lock_state().objects, order.get_total());
        order.add_to_shop(&mut self.shopify.lock_state().objects);
    }

    pub async fn send_order_webhook(&self, daemon: &Daemon, order: &Order) {
        let body = order.build_webhook_body();
        let request = reqwest::Client::new().post(daemon.get_url("/v1/webhooks/shop/orders"));
        let request = request.header(
            "x-shopify-hmac-sha256",
            BASE64_STANDARD.encode(compute_hmac(TOKEN.as_bytes(), &body)),
        );
        let response = request
            .header("x-shopify-webhook-id", uuid::Uuid::new_v4().to_string())
            .body(body)
            .send()
            .await;
        assert_eq!(response.unwrap().status(), 200);
    }

    pub async fn insert_order_with_webhook(&self, daemon: &Daemon, order: &Order) {
        self.insert_paid_order(order);
        self.send_order_webhook(daemon, order).await;
    }

    /// Waits until every record is mapped, and every action is in a final state, needs a manual
    /// decision or waits for a predecessor.
    pub async fn wait_until_processed(&self) {
        self.wait_until(
            "select not exists (select from sluis.records where state in ('new', 'unread'))
                and not exists (select from sluis.pending_wakeups)
                and not exists (select from sluis.orders where due_at <= now())
                and not exists (
                    select from sluis.queue where not sluis.needs_review(state) and waits_for is null
                )",
        )
        .await;
    }

    /// Returns `state/reason` of the latest `operation` action of order `number`, or an empty
    /// string if there is none.
    pub async fn get_step_state(&self, number: u64, operation: &str) -> String {
        let key = get_order_key(number);
        self.query_text(&format!(
            "select concat(state, '/', reason) from sluis.ledger
            where business_key = '{key}' and operation = 'books:{operation}' order by id desc limit 1"
        ))
        .await
    }

    #[track_caller]
    pub fn assert_one_invoice_each(&self, count: usize) {
        let invoices = self.get_objects("sales_invoices");
        let references: HashSet<_> =
            invoices.iter().map(|invoice| invoice["reference"].to_string()).collect();
        assert_eq!((invoices.len(), references.len()), (count, count));
    }

    /// Returns the invoice and the credit invoices of order `number`.
    pub fn get_order_invoices(&self, number: u64) -> Vec<Value> {
        let expected = format!("order-{}", Order::new(number).get_legacy_id());
        let belongs_to_order = |invoice: &Value| {
            invoice["reference"].as_str().unwrap().split("--").nth(1) == Some(&expected)
        };
        self.get_objects("sales_invoices").into_iter().filter(belongs_to_order).collect()
    }

    pub fn get_invoice_totals(&self, number: u64) -> Vec<String> {
        self.get_order_invoices(number)
            .iter()
            .map(|invoice| invoice["total_price_incl_tax"].as_str().unwrap().into())
            .collect()
    }
}
