//! What `[sales]` reads from the shop, the payment providers and the accounting system.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};
use sluis_core::{
    contract::source::Source,
    sources::Record,
    template::RenderError,
    value::{
        pool::Pool,
        time::{Timestamp, Window},
    },
};
use sluis_sales::{
    confirmation::{PaymentQuery, ProviderPayment, UnconfirmedPayment},
    order::{InvalidOrder, Order},
    setup::catalog::Administration,
};

use crate::{
    client::{ReadCause, metered_reader::ReadError},
    runtime::reader::ProviderReader,
};
use sluis_config::sales::{BooksProfile, ShopProfile, SourceView};

/// The result of each payment query, by entry id.
pub(super) type Confirmations = BTreeMap<String, Result<(), UnconfirmedPayment>>;

/// An order as the shop shows it.
pub(crate) struct ShopOrder {
    pub business_key: String,
    pub version: Option<String>,
    pub time: Option<Timestamp>,
    pub order: Order,
}

/// The reason that an item of the shop cannot be converted to an order.
#[derive(Debug, thiserror::Error)]
pub enum ShopOrderError {
    #[error(transparent)]
    Render(#[from] RenderError),
    #[error(transparent)]
    Invalid(#[from] InvalidOrder),
}

impl ShopOrder {
    /// Converts the full `item` of `shop`.
    pub fn parse(shop: &ShopProfile, item: &Value) -> Result<Self, ShopOrderError> {
        Self::from_record(shop.orders.view.render_record(item)?)
    }

    fn from_record(record: Record) -> Result<Self, ShopOrderError> {
        let order = Order::parse(&record.value)?;
        Ok(Self { business_key: record.key, version: record.version, time: record.time, order })
    }
}

/// Returns the payload of the read that returns the order of which `item` is a part.
pub(crate) fn get_read_payload(orders: &SourceView, item: &Value) -> Result<Value, ReadError> {
    let payload = orders.view.render_reference(item).map_err(ReadError::permanent)?;
    payload.ok_or(ReadError::Permanent(ReadCause::MissingOrderPayload))
}

/// Rejects a `window` that the listing of `source` cannot cover. A shop whose credentials have all
/// scopes of its profile shows every order.
pub(crate) async fn check_reach(
    reader: ProviderReader<'_>,
    source: &Source,
    window: Window,
    now: Timestamp,
) -> Result<(), ReadError> {
    let Some(error) =
        source.listing.as_ref().and_then(|listing| listing.find_reach_error(window, now))
    else {
        return Ok(());
    };
    let shop = reader.active_config.config.find_sales(source).map(|sales| &sales.shop);
    let Some(shop) = shop.filter(|shop| shop.scopes.is_some()) else {
        return Err(ReadError::permanent(error));
    };
    match reader.list_missing_scopes(shop).await?.as_slice() {
        [] => Ok(()),
        missing => Err(ReadError::Permanent(ReadCause::MissingScopes { scopes: missing.to_vec() })),
    }
}

impl ProviderReader<'_> {
    pub(super) async fn list_missing_scopes(
        self,
        shop: &ShopProfile,
    ) -> Result<Vec<String>, ReadError> {
        let Some(scopes) = &shop.scopes else { return Ok(Vec::new()) };
        let granted: Vec<String> = self.list_records(&scopes.query).await?;
        Ok(scopes.names.iter().filter(|name| !granted.contains(name)).cloned().collect())
    }

    /// Orders of both pools wait for this, so it uses the live pool.
    pub(super) async fn read_administration(
        self,
        books: &BooksProfile,
    ) -> Result<Administration, ReadError> {
        let administrations =
            Self { pool: Pool::Live, ..self }.list_records(&books.administration).await?;
        let endpoint = books.documents.get_endpoint_name();
        (administrations.into_iter().next()).ok_or_else(|| {
            ReadError::Permanent(ReadCause::MissingAccount { endpoint: endpoint.into() })
        })
    }

    pub(super) async fn confirm_payments(
        self,
        queries: &[PaymentQuery],
    ) -> Result<Confirmations, ReadError> {
        let mut confirmations = Confirmations::new();
        for payment in queries {
            let query =
                self.active_config.config.sales_profiles.find_payment_query(&payment.endpoint);
            let query = query.expect("the configuration checks each `confirm`");
            let variables = Map::from_iter([("payment".into(), json!(payment))]);
            let is_confirmed = |matches: &[ProviderPayment]| payment.verify(matches).is_ok();
            let matches = self.list_records_until(query, &variables, is_confirmed).await?;
            confirmations.insert(payment.entry_id.clone(), payment.verify(&matches));
        }
        Ok(confirmations)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn record_without_order_fields_is_invalid() {
        let record = Record { key: "1001".into(), version: None, time: None, value: json!({}) };
        assert!(matches!(
            ShopOrder::from_record(record),
            Err(ShopOrderError::Invalid(InvalidOrder::Format(_)))
        ));
    }
}
