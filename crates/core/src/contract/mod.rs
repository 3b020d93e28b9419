//! Endpoints and their operations, built from a validated configuration.

pub mod batch;
pub mod budget;
pub mod check;
pub mod flow;
pub mod lookup;
mod next_page;
pub mod release;
pub mod retry_policy;
mod route;
pub mod source;
pub mod step;
pub mod stop_rules;

use std::{ops::Deref, sync::Arc, time::Duration};

use serde_json::Value;
use sha2::{Digest, Sha256};
use url::Url;
use uuid::Uuid;

pub use self::{next_page::PageError, route::Route};
use crate::{
    contract::{
        batch::Batch,
        budget::{BasisPoints, Budget},
        check::Check,
        lookup::Lookup,
        release::{Effect, Release},
        retry_policy::RetryPolicy,
        stop_rules::StopRules,
    },
    http::{
        class::ResponseRule,
        credentials::Credentials,
        oauth::OAuth,
        request::{Request, RequestTemplate},
        response::HttpResponse,
        retry_after::TimeFormat,
    },
    named_enum,
    template::{Definitions, RenderError, Scope, Template, condition::Conditions},
    value::{pointer::Pointer, pool::PerPool},
};

/// The variables available in every template of an action.
pub const VARIABLES: [&str; 7] = [
    "payload",
    "business_key",
    "idempotency_key",
    "wire_key",
    "source_version",
    "created_at",
    "tables",
];

/// The owner of review items if the configuration names none.
pub const DEFAULT_OWNER: &str = "operations";

/// One account at one provider.
#[derive(Debug)]
pub struct Endpoint {
    pub name: String,
    pub base_url: Url,
    pub credentials: Credentials,
    pub oauth: Option<OAuth>,
    pub budgets: Vec<Arc<Budget>>,
    /// The maximum number of requests in flight, across all replicas.
    pub concurrency: u64,
    pub live_reserve: BasisPoints,
    pub timeout: Duration,
    /// How long an unused connection is kept.
    pub idle_timeout: Duration,
    pub retry_after: TimeFormat,
    pub retry: PerPool<RetryPolicy>,
    pub stop: StopRules,
    /// A read without side effects that tests whether the endpoint is available.
    pub probe: Option<RequestTemplate>,
    pub rules: Vec<ResponseRule>,
    pub reads: Vec<Arc<NamedRead>>,
}

/// A named read request of an endpoint.
#[derive(Debug)]
pub struct NamedRead {
    pub name: String,
    pub request: RequestTemplate,
    /// The TTL of a cached result.
    pub cache_ttl: Option<Duration>,
    /// The field of the result that receives the `ETag` header.
    pub etag_field: Option<String>,
}

/// A kind of write, with the rules to verify it. Dereferences to its [`Route`].
#[derive(Debug)]
pub struct Operation {
    pub route: Arc<Route>,
    /// Reads that run before the write. Templates access the results under `reads`.
    pub uses: Vec<Arc<NamedRead>>,
    pub tables: Arc<Value>,
    pub definitions: Definitions,
    pub checks: Vec<Check>,
    pub write: RequestTemplate,
    pub batch: Option<Batch>,
    /// The amount of the write, used by amount budgets, releases and reconciliations.
    pub amount: Option<Template>,
    pub currency: Option<Template>,
    pub effect: Option<Effect>,
    pub release: Release,
    pub idempotency: Option<Idempotency>,
    pub target_id: Option<Pointer>,
    pub lookups: Vec<Lookup>,
    pub if_absent: IfAbsent,
    /// How long the slowest lookup can lag behind a write.
    pub settle: Duration,
    pub read_back: Option<RequestTemplate>,
    pub trust_response: bool,
    pub expect: Conditions,
    pub pending: Conditions,
    /// How long reads may stay inconclusive before the action needs review.
    pub prove_within: Duration,
    /// How long an action may wait for other actions before it needs review.
    pub wait_within: Duration,
    pub owner: String,
    pub review_within: Duration,
    /// The operation sets a value, so each source version is a separate action.
    pub sets_value: bool,
    pub backfill_without_lookup: bool,
    /// Whether live actions, like backfill actions, are looked up before their first write.
    pub look_first: bool,
    /// Whether an offer that differs from its existing action is a conflict. If `false`, the first
    /// offer wins.
    pub reports_conflicts: bool,
    /// The operation that sends callbacks for this operation's outcomes.
    pub callback: Option<String>,
    pub previous_name: PreviousName,
}

/// An operation's previous name, as declared by `formerly`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PreviousName {
    Unspecified,
    NeverRenamed,
    Named(String),
}

named_enum! {
    #[derive(Default)]
    pub enum IfAbsent {
        #[default]
        Review,
        Resend,
    }
}

#[derive(Clone, Debug)]
pub struct Idempotency {
    /// `None` if a template inserts the key instead.
    pub header: Option<String>,
    pub window: Duration,
    pub format: KeyFormat,
    pub max_length: usize,
}

named_enum! {
    #[derive(Default)]
    pub enum KeyFormat {
        #[default]
        Plain,
        Quoted,
        Uuid,
    }
}

impl Endpoint {
    pub fn build_url(&self, path: &str) -> String {
        [self.base_url.as_str().trim_end_matches('/'), path].concat()
    }
}

impl NamedRead {
    /// Returns `None` if an `optional` value in the path is absent, which skips a read in `uses`.
    pub fn render_request(&self, scope: &Scope) -> Result<Option<Request>, RenderError> {
        match self.request.render(scope) {
            Err(RenderError::Omitted) => Ok(None),
            result => result.map(Some),
        }
    }

    pub fn extract_object<'a>(&self, response: &'a HttpResponse) -> Option<&'a Value> {
        self.request.extract_object(response)
    }

    /// Like [`Self::extract_object`], but adds the response's `ETag` if `etag` is set.
    pub fn extract_result(&self, response: &HttpResponse) -> Option<Value> {
        let mut object = self.extract_object(response)?.clone();
        if let (Some(field), Some(fields), Some(tag)) =
            (&self.etag_field, object.as_object_mut(), response.get_header("etag"))
        {
            fields.insert(field.clone(), tag.into());
        }
        Some(object)
    }
}

impl Idempotency {
    /// Returns `key` in the format sent to the provider. A key that exceeds `max_length` or is not
    /// plain ASCII is hashed.
    pub fn format_wire_key(&self, key: &str) -> String {
        let is_plain = key.bytes().all(|byte| byte.is_ascii_graphic() && !b"\"\\".contains(&byte));
        let fit_key = || match is_plain && key.len() <= self.max_length {
            true => key.to_owned(),
            false => hex::encode(Sha256::digest(key)).chars().take(self.max_length).collect(),
        };
        match self.format {
            KeyFormat::Plain => fit_key(),
            KeyFormat::Quoted => format!("\"{}\"", fit_key()),
            KeyFormat::Uuid => Uuid::new_v5(&Uuid::NAMESPACE_URL, key.as_bytes()).to_string(),
        }
    }
}

impl Deref for Operation {
    type Target = Route;

    fn deref(&self) -> &Route {
        &self.route
    }
}

impl Operation {
    /// Creates an operation called `name` on `endpoint`, with the default for every other field.
    pub fn with_defaults(endpoint: &Arc<Endpoint>, name: &str) -> Self {
        Self {
            route: Route::new(endpoint, name).into(),
            uses: Vec::new(),
            tables: Arc::default(),
            definitions: Definitions::default(),
            checks: Vec::new(),
            write: RequestTemplate::default(),
            batch: None,
            amount: None,
            currency: None,
            effect: None,
            release: Release::default(),
            idempotency: None,
            target_id: None,
            lookups: Vec::new(),
            if_absent: IfAbsent::Review,
            settle: Duration::ZERO,
            read_back: None,
            trust_response: false,
            expect: Conditions::default(),
            pending: Conditions::default(),
            prove_within: Duration::from_secs(3600),
            wait_within: Duration::from_secs(24 * 3600),
            owner: DEFAULT_OWNER.into(),
            review_within: Duration::from_secs(24 * 3600),
            sets_value: false,
            backfill_without_lookup: false,
            look_first: false,
            reports_conflicts: true,
            callback: None,
            previous_name: PreviousName::Unspecified,
        }
    }

    /// Returns the route of this operation and those of its checks.
    pub fn iter_routes(&self) -> impl Iterator<Item = &Arc<Route>> {
        [&self.route].into_iter().chain(self.checks.iter().filter_map(Check::get_route))
    }

    /// Returns the idempotency key that intake assigns to an action with these values.
    pub fn build_idempotency_key(
        &self,
        business_key: &str,
        revision: i32,
        source_version: Option<&str>,
    ) -> String {
        let version = source_version.filter(|_| self.sets_value);
        self.route.format_idempotency_key(business_key, revision, version)
    }

    /// Describes the target of the writes, independent of any payload: the method, the URL pattern
    /// and a constant `query` field of the body.
    pub fn describe_destination(&self) -> String {
        let body = self.write.body.iter().filter_map(|(_, body)| body.get_field_pattern("query"));
        format!(
            "{} {} {}",
            self.write.method,
            self.endpoint.build_url(&self.write.path.to_pattern()),
            body.collect::<String>()
        )
    }

    /// Returns whether each action creates its own object. With `look_first` or `sets_value`,
    /// actions may share one.
    pub fn creates_distinct_objects(&self) -> bool {
        !self.look_first && !self.sets_value
    }

    /// Returns whether a write with an unknown outcome can be resent without review.
    pub fn can_resend(&self) -> bool {
        self.idempotency.is_some() || self.if_absent == IfAbsent::Resend
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wire_keys_are_stable() {
        let format_key = |format, key| {
            Idempotency { header: None, window: Duration::ZERO, format, max_length: 32 }
                .format_wire_key(key)
        };
        assert_eq!(format_key(KeyFormat::Plain, "o-1:pay:refund:v1"), "o-1:pay:refund:v1");
        assert_eq!(format_key(KeyFormat::Quoted, "o-1"), "\"o-1\"");
        assert_eq!(format_key(KeyFormat::Plain, "é"), "4a99557e4033c3539de2eb65472017ca");
        assert_eq!(format_key(KeyFormat::Uuid, "o-1"), "1ebab8b4-b952-54e2-8a5f-eb952811fc40");
        assert_eq!(format_key(KeyFormat::Plain, &"x".repeat(33)).len(), 32);
    }
}
