//! Renders a batch request, and finds an action's result in the response.

use http::HeaderMap;
use serde_json::{Map, Value};

use super::render::RenderContext;
use crate::{
    contract::{
        Operation,
        batch::{Batch, BatchMembership},
    },
    http::{request::Request, response::HttpResponse},
    template::{EvaluationLimits, RenderError, Scope, fail_invalid},
};

impl Operation {
    /// Renders the batch request from the already rendered `items`.
    pub fn render_batch_request<'a>(
        &self,
        items: impl Iterator<Item = &'a Request>,
    ) -> Result<Request, RenderError> {
        if self.batch.is_none() {
            return fail_invalid(
                "the write intent is a batch item, but the operation no longer has `batch`",
            );
        }
        let items: Result<Value, _> =
            items.map(|item| serde_json::from_slice::<Value>(&item.body)).collect();
        let items = items.or_else(|error| fail_invalid(error.to_string()))?;
        self.write.render(&Scope::new(
            &Map::from_iter([("items".into(), items)]),
            &EvaluationLimits::default(),
        ))
    }
}

impl Batch {
    /// Returns the member's result as a synthetic response, or `None` unless exactly one result
    /// matches.
    pub fn find_item_response(
        &self,
        operation: &Operation,
        context: RenderContext,
        membership: BatchMembership,
        batch_response: &HttpResponse,
    ) -> Option<HttpResponse> {
        let results = self.find_results(batch_response)?;
        let result = if self.matches.is_empty() {
            results.get(membership.position).filter(|_| results.len() == membership.size)?
        } else {
            let criteria =
                operation.with_scope(context, |scope| self.matches.render(scope)).ok()?;
            let mut matching_results = results
                .iter()
                .filter(|result| !criteria.is_empty() && criteria.matches_exactly(result));
            matching_results.next().filter(|_| matching_results.next().is_none())?
        };
        let status = if batch_response.status == 202 { 202 } else { 200 };
        Some(HttpResponse::new(status, HeaderMap::new(), result.to_string().into(), None))
    }
}
