//! Checks: conditions that must pass before a write, and again before the action is verified.

use std::{sync::Arc, time::Duration};

use serde_json::Value;

use super::source::Source;
use crate::{
    contract::{NamedRead, Route},
    http::request::Request,
    template::{Definitions, RenderError, Scope, Template, condition::Conditions},
};

#[derive(Debug)]
pub struct Check {
    /// Templates access the result of the check's read as `reads.NAME`.
    pub name: String,
    /// The read, and its route. If `None`, the conditions are evaluated on `payload`.
    pub read: Option<(Arc<NamedRead>, Arc<Route>)>,
    /// If set, the object that is read is an item of this source, and must have the action's source
    /// version.
    pub source: Option<Arc<Source>>,
    /// Renders the `payload` variable of the read. If the value is omitted, the check is skipped.
    pub payload: Template,
    /// Values that are computed from `result`, the object that was read. If there are any,
    /// `expect` and `pending` apply to them.
    pub compute: Definitions,
    pub expect: Conditions,
    pub pending: Conditions,
    /// The maximum time for which the check may stay pending.
    pub pending_timeout: Duration,
    /// The reason recorded in the ledger if the check fails.
    pub reason: String,
    /// A URL at which the action's owner can inspect the object.
    pub link: Option<Template>,
}

impl Check {
    pub fn iter_templates(&self) -> impl Iterator<Item = &Template> {
        let conditions = self.expect.iter_templates().chain(self.pending.iter_templates());
        conditions.chain(self.compute.iter_templates()).chain([&self.payload])
    }

    /// Returns the values of `compute` as an object, or `result` itself if there are none.
    pub fn compute_values(&self, scope: &Scope, result: Value) -> Result<Value, RenderError> {
        if self.compute.0.is_empty() {
            return Ok(result);
        }
        self.compute.with_scope(&scope.with_variable("result", &result), |scope| {
            let names = self.compute.0.iter().map(|(name, _)| name);
            Ok(names.filter_map(|name| Some((name, scope.get_variable(name)?.clone()))).collect())
        })
    }

    pub fn get_route(&self) -> Option<&Arc<Route>> {
        self.read.as_ref().map(|(_, route)| route)
    }

    /// Renders the check's read request. Returns `None` if the check is skipped for this action or
    /// has no read.
    pub fn render_request(&self, scope: &Scope) -> Result<Option<Request>, RenderError> {
        let payload_and_read = self.payload.render_optional(scope)?.zip(self.read.as_ref());
        payload_and_read
            .map(|(payload, (read, _))| {
                read.request.render(&scope.with_variable("payload", &payload))
            })
            .transpose()
    }
}
