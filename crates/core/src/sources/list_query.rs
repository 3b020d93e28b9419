//! A paged read that belongs to no action or source, such as a list of tax rates.

use std::sync::Arc;

use serde_json::{Map, Value};

use crate::{
    contract::{Route, lookup::Lookup},
    http::request::Request,
    template::{EvaluationLimits, RenderError, Scope, Template},
};

#[derive(Debug)]
pub struct ListQuery {
    /// The endpoint, budgets and response rules of the request.
    pub route: Arc<Route>,
    /// The request and its paging. If `matches` is empty, every item matches.
    pub lookup: Lookup,
    /// Rendered with `item`.
    pub record: Template,
}

impl ListQuery {
    pub fn render_request(
        &self,
        variables: &Map<String, Value>,
        cursor: Option<&str>,
    ) -> Result<Request, RenderError> {
        self.lookup.render_request(&Scope::new(variables, &EvaluationLimits::default()), cursor)
    }

    /// Renders `record` for each of `items` that matches.
    pub fn render_records(
        &self,
        variables: &Map<String, Value>,
        items: &[Value],
    ) -> Result<Vec<Value>, RenderError> {
        let limits = EvaluationLimits::default();
        let scope = Scope::new(variables, &limits);
        let criteria = self.lookup.matches.render(&scope)?;
        let matches = items.iter().filter(|item| criteria.matches_exactly(item));
        matches.map(|item| self.record.render(&scope.with_variable("item", item))).collect()
    }
}
