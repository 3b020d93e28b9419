//! The checked configuration of `[sales]`, and what each endpoint's profile offers to it.

use std::sync::Arc;

use sluis_core::{
    contract::{Route, source::Source},
    sources::ListQuery,
};
use sluis_sales::{mapping::SalesMapping, state::StepKind};
use strum::VariantArray;

/// One `[sales]` table.
pub struct SalesConfig {
    pub mapping: SalesMapping,
    /// Changes with `mapping`.
    pub mapping_hash: String,
    /// Owns its review items.
    pub owner: String,
    pub shop: Arc<ShopProfile>,
    pub books: Arc<BooksProfile>,
    /// The other operations of `books` that create documents.
    pub other_operations: Vec<String>,
}

/// The `sales` tables of all endpoints.
#[derive(Default)]
pub struct SalesProfiles {
    pub shops: Vec<Arc<ShopProfile>>,
    pub books: Vec<Arc<BooksProfile>>,
    /// Each finds a payment at its endpoint, for `confirm`.
    pub payment_queries: Vec<ListQuery>,
}

pub struct ShopProfile {
    pub orders: SourceView,
    pub scopes: Option<RequiredScopes>,
}

pub struct RequiredScopes {
    pub names: Vec<String>,
    /// Returns the names of the scopes that the credentials have.
    pub query: ListQuery,
}

pub struct BooksProfile {
    pub documents: SourceView,
    pub tax_rates: ListQuery,
    pub accounts: ListQuery,
    pub administration: ListQuery,
}

/// A source, with the `reread` and `record` that `[sales]` uses for its items.
pub struct SourceView {
    /// Lists the items, and receives their webhooks.
    pub source: Arc<Source>,
    /// Reads one item in full, and renders its record.
    pub view: Source,
}

impl SourceView {
    pub fn get_endpoint_name(&self) -> &str {
        &self.source.route.endpoint.name
    }
}

impl SalesConfig {
    pub fn get_books_endpoint(&self) -> &str {
        self.books.documents.get_endpoint_name()
    }

    pub fn list_operation_names(&self) -> Vec<String> {
        let kinds = StepKind::VARIANTS.iter();
        kinds.map(|kind| kind.get_operation_name(self.get_books_endpoint())).collect()
    }
}

impl SalesProfiles {
    pub fn find_payment_query(&self, endpoint_name: &str) -> Option<&ListQuery> {
        self.payment_queries.iter().find(|query| query.route.endpoint.name == endpoint_name)
    }

    /// Returns one route to each endpoint that has a `sales` table.
    pub fn list_routes(&self) -> impl Iterator<Item = &Arc<Route>> {
        let shops = self.shops.iter().map(|shop| &shop.orders.source.route);
        let books = self.books.iter().map(|books| &books.documents.source.route);
        shops.chain(books).chain(self.payment_queries.iter().map(|query| &query.route))
    }
}
