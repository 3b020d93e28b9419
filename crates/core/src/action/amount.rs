//! Renders the amount of an action.

use super::render::RenderContext;
use crate::{
    contract::Operation,
    template::{RenderError, fail_invalid, summarize_value},
    value::{decimal, money::Money},
};

impl Operation {
    /// Renders the action's amount and currency. Returns `None` if the operation has no `amount`.
    pub fn render_money(&self, context: RenderContext) -> Result<Option<Money>, RenderError> {
        let Some(template) = &self.amount else { return Ok(None) };
        self.with_scope(context, |scope| {
            let value = template.render(scope)?;
            let Some(amount) = decimal::from_json(&value) else {
                return fail_invalid(format!(
                    "`amount` is {}, which is not a number",
                    summarize_value(&value)
                ));
            };
            let currency =
                self.currency.as_ref().and_then(|template| template.render_text(scope).ok());
            Ok(Some(Money { amount, currency: currency.unwrap_or_default().to_uppercase() }))
        })
    }
}
