//! The definition of a source: how its items are delivered, identified and read.

use std::{sync::Arc, time::Duration};

use serde_json::{Map, Value};

use super::{NamedRead, Route};
use crate::{
    http::{paging::Paging, request::RequestTemplate, signature::Verifier},
    template::{
        Definitions, EvaluationLimits, RenderError, Scope, Template, condition::Conditions,
    },
    value::pointer::Pointer,
};

#[derive(Debug)]
pub struct Source {
    /// `endpoint:name`.
    pub name: String,
    /// The endpoint, budgets and response rules of the source's requests.
    pub route: Arc<Route>,
    pub owner: String,
    pub key: Template,
    pub version: Option<Template>,
    /// The item's creation time, which assigns it to a window.
    pub time: Option<Template>,
    pub reread: Option<Reread>,
    pub definitions: Definitions,
    pub record: Template,
    pub webhook: Option<Webhook>,
    pub listing: Option<Listing>,
    pub bulk: Option<Bulk>,
}

#[derive(Debug)]
pub struct Webhook {
    pub verifier: Verifier,
    /// The name of the header that contains the delivery's id.
    pub event_id: Option<String>,
    /// Rendered with `body`. If the template omits its value, the delivery is ignored.
    pub item: Template,
}

#[derive(Debug)]
pub struct Reread {
    pub read: Arc<NamedRead>,
    /// Renders the read's `payload`. If the template omits its value, the delivered item is
    /// complete.
    pub reference: Template,
    /// A paginated list in the item.
    pub list: Option<(Pointer, Paging)>,
    pub nested: Option<NestedList>,
}

/// A paged list inside each element of [`Reread::list`]. Its pointers start at the element.
#[derive(Debug)]
pub struct NestedList {
    /// Returns the item with only this element, which has the page after `cursor`.
    pub read: Arc<NamedRead>,
    /// Rendered with `item`, and `previous`: the preceding element, or null for the first.
    pub payload: Template,
    pub id: Pointer,
    pub list: Pointer,
    pub cursor: Pointer,
    pub has_more: Pointer,
}

#[derive(Debug)]
pub struct Listing {
    /// A separate route, so that a budget of points estimates the cost of these requests
    /// separately.
    pub route: Arc<Route>,
    /// Rendered with `from`, `to`, `sweep` and `cursor`.
    pub request: RequestTemplate,
    pub items: Pointer,
    pub paging: Paging,
    /// The maximum number of items that the provider lists for one window.
    pub cap: Option<u64>,
    /// The maximum age of the items that the provider lists.
    pub reach: Option<Duration>,
    /// The interval between sweeps.
    pub sweep_interval: Option<Duration>,
    /// How far a sweep's window overlaps that of the previous sweep.
    pub overlap: Duration,
}

#[derive(Debug)]
pub struct Bulk {
    /// A separate route, so that a budget of points estimates the cost of these requests
    /// separately.
    pub route: Arc<Route>,
    /// Starts the job. Rendered with `from` and `to`; the response object is the job.
    pub start: RequestTemplate,
    /// Rendered with `job`; the response object is the job's current state.
    pub poll: RequestTemplate,
    pub poll_interval: Duration,
    pub pending: Conditions,
    pub expect: Conditions,
    /// Pointers into a finished job: the file's URL and its line count.
    pub url: Pointer,
    pub count: Pointer,
    /// Pointers into a line: its id, its parent's id and its kind.
    pub id: Pointer,
    pub parent: Pointer,
    pub kind: Pointer,
    /// For each kind of child, the path of the list in its parent.
    pub children: Vec<(String, Vec<String>)>,
}

/// Calls `render` with a scope whose only variable is `name`.
pub fn render_with<T>(
    name: &str,
    value: &Value,
    render: impl FnOnce(&Scope) -> Result<T, RenderError>,
) -> Result<T, RenderError> {
    render(&Scope::new(&Map::new(), &EvaluationLimits::default()).with_variable(name, value))
}

impl Source {
    pub fn render_key(&self, item: &Value) -> Result<String, RenderError> {
        render_with("item", item, |scope| self.key.render_text(scope))
    }

    pub fn render_version(&self, item: &Value) -> Result<Option<String>, RenderError> {
        render_with("item", item, |scope| {
            self.version.as_ref().map(|template| template.render_text(scope)).transpose()
        })
    }
}
