//! The background task that has orders planned again without a delivery from the shop.

use std::{collections::HashMap, time::Duration};

use tokio::time::Instant;

use crate::runtime::{
    context::TaskContext,
    supervisor::{BackgroundTask, NextRun, TaskError},
};

const MIN_SCAN_INTERVAL: Duration = Duration::from_secs(1);
const MAX_SCAN_INTERVAL: Duration = Duration::from_hours(1);

/// The scans for orders that were planned with another mapping.
///
/// A plan that was in progress during a reload, or that another replica made, can still store the
/// previous mapping. So the scan is repeated, at intervals that double.
struct MappingScan {
    mapping_hash: String,
    interval: Duration,
    due_at: Instant,
}

/// Stores a record for each order that is due.
#[derive(Default)]
pub struct OrderScheduler {
    /// Keyed by the name of the `[sales]` table.
    scans: HashMap<String, MappingScan>,
}

impl BackgroundTask for OrderScheduler {
    const NAME: &str = "order_scheduler";

    async fn run_once(&mut self, context: &TaskContext) -> Result<NextRun, TaskError> {
        let config = context.runtime.get_active_config().config.clone();
        if config.sales.is_empty() {
            return Ok(NextRun::Poll);
        }
        for sales in &config.sales {
            let interval = match self
                .scans
                .get(&sales.mapping.name)
                .filter(|scan| scan.mapping_hash == sales.mapping_hash)
            {
                Some(scan) if Instant::now() < scan.due_at => continue,
                Some(scan) => MAX_SCAN_INTERVAL.min(scan.interval * 2),
                None => MIN_SCAN_INTERVAL,
            };
            let (source, mapping_hash) =
                (&sales.shop.orders.source.name, sales.mapping_hash.clone());
            context
                .store
                .schedule_orders_with_other_mapping(
                    source,
                    &sales.list_operation_names(),
                    &mapping_hash,
                )
                .await?;
            self.scans.insert(
                sales.mapping.name.clone(),
                MappingScan { mapping_hash, interval, due_at: Instant::now() + interval },
            );
        }
        let operations: Vec<_> =
            config.sales.iter().flat_map(|sales| sales.list_operation_names()).collect();
        context.store.schedule_orders_with_failures(&operations).await?;

        let sources: Vec<_> =
            config.sales.iter().map(|sales| sales.shop.orders.source.name.as_str()).collect();
        let record_count = context.store.insert_due_order_records(&sources).await?;
        if record_count > 0 {
            context.runtime.new_records.send_replace(());
        }
        Ok(if record_count > 0 { NextRun::Immediately } else { NextRun::Poll })
    }
}
