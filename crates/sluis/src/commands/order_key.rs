//! Lets a command accept an order number instead of a business key.

use sluis_engine::admin::Admin;

use crate::{
    error::{CliError, CliResult},
    output::quote_shell_argument,
};

/// Returns the business key of the order that `text` names, or else `text` itself.
/// An action's business key takes precedence over an order number.
pub async fn resolve_order_key(admin: Admin<'_>, text: &str) -> CliResult<String> {
    let orders = admin.search_orders(text).await?;
    if orders.is_empty() || !admin.list_ledger_rows_by_key(text, None).await?.is_empty() {
        return Ok(text.into());
    }
    match orders.as_slice() {
        [order] => Ok(order.business_key.clone()),
        several => {
            let keys: Vec<_> =
                several.iter().map(|order| quote_shell_argument(&order.business_key)).collect();
            Err(CliError::usage(format!(
                "several orders have the number {text}; name one of:\n  {}",
                keys.join("\n  ")
            )))
        }
    }
}
