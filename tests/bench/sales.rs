//! A backfill of `[sales]`, concurrent with live orders.

use std::time::{Duration, Instant};

use sluis_sandbox::Order;

use crate::{compute_median, compute_rate, get_peak_memory_mib, support::*};

/// Resends a write that a kill left in doubt, so that no order needs review.
const PATCH: &str = "[endpoints.books]
    concurrency = 16
    [endpoints.books.operations]
    sales-contact.lookup = { if_absent = 'resend', settle = '1s' }
    sales-invoice.lookup = { if_absent = 'resend', settle = '1s' }
    sales-send.lookup = { if_absent = 'resend', settle = '1s' }
    sales-payment.lookup = { if_absent = 'resend', settle = '1s' }";

/// Books each order in full. The daemon is killed three times, and a live order arrives twice a second.
pub async fn measure_backfill() {
    for order_count in [10_000_u64, 100_000] {
        let shop = ShopFixture::with_sales(PATCH, |_, _| {}).await;
        for number in 1..=order_count {
            let time = format_time_from_now(-60 - (order_count - number).cast_signed());
            Order { created_at: time.clone(), updated_at: time, ..Order::new(number) }
                .add_to_shop(&mut shop.shopify.lock_state().objects);
        }
        shop.run_cli(&[
            "backfill",
            "shop:orders",
            "--from",
            &format_time_from_now(-2 * 86_400),
            "--detach",
        ])
        .await
        .assert_success();

        let count_payments = || shop.provider.lock_state().objects.get_all("payments").len() as u64;
        let started_at = Instant::now();
        let mut live_latencies = Vec::new();
        let mut peak_mib = Vec::new();
        for quarter in 1..=4 {
            let daemon = shop.start_daemon().await;
            while count_payments() < order_count * quarter / 4 + live_latencies.len() as u64 {
                let order = Order::new(order_count + 1 + live_latencies.len() as u64);
                live_latencies.push(measure_live_order(&shop, &daemon, &order).await);
                tokio::time::sleep(Duration::from_millis(500)).await;
                [&shop.shopify, &shop.provider]
                    .iter()
                    .for_each(|mock| mock.lock_state().request_log.clear());
            }
            peak_mib.push(get_peak_memory_mib(daemon.get_pid()));
            daemon.kill().await;
        }
        let duration = started_at.elapsed();
        let total_count = order_count + live_latencies.len() as u64;
        shop.assert_one_invoice_each(total_count as usize);
        assert_eq!(count_payments(), total_count);
        println!(
            "backfill of {order_count} orders, killed three times: each booked once in {duration:.0?} ({:.0}/s), peak MiB by quarter {peak_mib:?}; \
            {} live orders, from webhook to verified payment: median {:.0?}, longest {:.0?}",
            compute_rate(order_count as usize, duration),
            live_latencies.len(),
            compute_median(&live_latencies),
            live_latencies.iter().max().unwrap(),
        );
    }
}

async fn measure_live_order(shop: &ShopFixture, daemon: &Daemon, order: &Order) -> Duration {
    let started_at = Instant::now();
    shop.insert_order_with_webhook(daemon, order).await;
    shop.wait_for_state(&format!("{}:payment-1-1", order.get_business_key()), "verified").await;
    started_at.elapsed()
}
