//! The reads behind `sluis sales` and `sluis doctor`. They change no provider and no order.

use std::{ops::ControlFlow, sync::Arc};

use sluis_core::value::{pool::Pool, time::Window};
use sluis_sales::{
    confirmation::list_payment_queries,
    mapping::SalesMapping,
    order::Order,
    plan::{OrderContext, PlanFacts, format_order_reference},
    setup::{
        catalog::{AccountingCatalog, Administration},
        preview::{OrderPreview, preview_order},
    },
};
use sluis_store::Store;

use super::{
    delivery::create_facts,
    providers::{ShopOrder, ShopOrderError, check_reach, get_read_payload},
};
use crate::{
    client::metered_reader::{MeteredReader, ReadError},
    runtime::{
        active_config::{ActivationError, ActiveConfig},
        reader::{ListingReader, ProviderReader, retry_read},
    },
};
use sluis_config::{
    Config,
    sales::{BooksProfile, SalesConfig, ShopProfile},
};

pub struct SalesInspector<'a> {
    store: &'a Store,
    active_config: ActiveConfig,
    metered_reader: MeteredReader,
}

/// A listed order, or why it cannot be converted.
pub struct InspectedOrder<T> {
    pub business_key: String,
    pub result: Result<T, ShopOrderError>,
}

impl<'a> SalesInspector<'a> {
    pub async fn new(store: &'a Store, config: &Arc<Config>) -> Result<Self, ActivationError> {
        Ok(Self {
            store,
            active_config: ActiveConfig::new_for_reads(store, config).await?,
            metered_reader: MeteredReader::new(store, None),
        })
    }

    /// The backfill pool leaves a running daemon its reserve for live work.
    fn get_reader(&self) -> ProviderReader<'_> {
        ProviderReader {
            metered_reader: &self.metered_reader,
            active_config: &self.active_config,
            pool: Pool::Backfill,
        }
    }

    pub async fn list_missing_scopes(&self, shop: &ShopProfile) -> Result<Vec<String>, ReadError> {
        retry_read(&shop.orders.source, None, || self.get_reader().list_missing_scopes(shop)).await
    }

    pub async fn read_administration(
        &self,
        books: &BooksProfile,
    ) -> Result<Administration, ReadError> {
        retry_read(&books.documents.source, None, || self.get_reader().read_administration(books))
            .await
    }

    pub async fn read_accounting_catalog(
        &self,
        books: &BooksProfile,
    ) -> Result<AccountingCatalog, ReadError> {
        let (reader, source) = (self.get_reader(), &books.documents.source);
        Ok(AccountingCatalog {
            tax_rates: retry_read(source, None, || reader.list_records(&books.tax_rates)).await?,
            accounts: retry_read(source, None, || reader.list_records(&books.accounts)).await?,
        })
    }

    /// Calls `visit` with each order that was created in `window`, until it breaks.
    pub async fn visit_orders(
        &self,
        shop: &ShopProfile,
        window: Window,
        mut visit: impl AsyncFnMut(InspectedOrder<Order>) -> Result<ControlFlow<()>, ReadError>,
    ) -> Result<(), ReadError> {
        let (reader, source, now) =
            (self.get_reader(), &shop.orders.source, self.store.get_current_time().await?);
        retry_read(source, None, || check_reach(reader, source, window, now)).await?;
        let mut cursor = ListingReader::new(source, &[window]);
        while let Some(items) = cursor.read_page(reader, None).await? {
            for listed in items {
                let payload = get_read_payload(&shop.orders, &listed.value)?;
                let item =
                    retry_read(source, None, || reader.read_item(&shop.orders.view, &payload))
                        .await?;
                let result = ShopOrder::parse(shop, &item).map(|shop_order| shop_order.order);
                if visit(InspectedOrder { business_key: listed.key, result }).await?.is_break() {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    /// Calls `visit` with what would be booked for each order that was created in `window`, if the
    /// ledger were empty and `start` were before it.
    pub async fn preview_orders(
        &self,
        sales: &SalesConfig,
        window: Window,
        mut visit: impl FnMut(InspectedOrder<OrderPreview>) -> ControlFlow<()>,
    ) -> Result<(), ReadError> {
        let mapping = &SalesMapping { start: Default::default(), ..sales.mapping.clone() };
        let locked_until = self.read_administration(&sales.books).await?.locked_until;
        let facts =
            PlanFacts { locked_until, ..create_facts(sales, self.store.get_current_time().await?) };
        let (state, actions) = &Default::default();
        let visit_order = async |InspectedOrder { business_key, result }: InspectedOrder<Order>| {
            let result = match result {
                Ok(ref order) => {
                    let queries = list_payment_queries(order, mapping, state, actions);
                    let confirm = || self.get_reader().confirm_payments(&queries);
                    let confirmations =
                        retry_read(&sales.shop.orders.source, None, confirm).await?;
                    let reference = &format_order_reference(&[&mapping.name, &order.number]);
                    let business_key = &business_key;
                    let context = OrderContext {
                        mapping,
                        order,
                        business_key,
                        reference,
                        state,
                        actions,
                        booked_elsewhere_at: None,
                    };
                    Ok(preview_order(context, &PlanFacts { confirmations, ..facts.clone() }))
                }
                Err(error) => Err(error),
            };
            Ok(visit(InspectedOrder { business_key, result }))
        };
        self.visit_orders(&sales.shop, window, visit_order).await
    }
}
