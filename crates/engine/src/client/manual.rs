//! Manual requests to a provider, sent by a command outside the daemon.

use std::sync::Arc;

use serde_json::Value;
use sluis_core::{
    action::{Action, render::RenderContext},
    contract::{Endpoint, NamedRead, Route},
    http::request::Request,
    value::pool::Pool,
};
use sluis_store::Store;

use super::{
    EndpointClient, PoolRegistry, ReadCause,
    metered_reader::{MeteredReader, ReadError, ReadRequest},
};

fn create_client(store: &Store, endpoint: &Arc<Endpoint>) -> Result<EndpointClient, ReadError> {
    EndpointClient::new(endpoint, store, &mut PoolRegistry::default())
        .map_err(|error| ReadError::Permanent(ReadCause::ClientSetup(error)))
}

/// Exchanges an OAuth authorization code for tokens, and stores them.
pub async fn exchange_authorization_code(
    store: &Store,
    endpoint: &Arc<Endpoint>,
    code_exchange: &Request,
) -> Result<(), ReadError> {
    let token_manager = create_client(store, endpoint)?
        .token_manager
        .ok_or(ReadError::Permanent(ReadCause::NoOAuth))?;
    let (grant, _, now) = store.load_oauth_token(&endpoint.name).await?;
    let new_grant =
        token_manager.exchange_code(code_exchange, now).await.map_err(ReadError::permanent)?;
    Ok(store.save_oauth_token(&grant.endpoint, None, &new_grant).await?)
}

/// Sends `request` for `read`. Returns `None` if the response contains no object.
pub async fn send_read(
    store: &Store,
    endpoint: &Arc<Endpoint>,
    read: &NamedRead,
    request: &Request,
) -> Result<Option<Value>, ReadError> {
    let route = Arc::new(Route::new(endpoint, &read.name));
    store.create_meters(std::slice::from_ref(&route)).await?;
    let read_request = ReadRequest {
        client: &create_client(store, endpoint)?,
        route: &route,
        pool: Pool::Live,
        template: &read.request,
    };
    Ok(read
        .extract_result(&MeteredReader::new(store, None).send_read(read_request, request).await?))
}

/// Sends the endpoint's probe within its budgets. Returns `false` if the endpoint has no probe or
/// the probe returns 404, so that the credentials could not be tested.
pub async fn send_probe(store: &Store, endpoint: &Arc<Endpoint>) -> Result<bool, ReadError> {
    let Some(template) = &endpoint.probe else { return Ok(false) };
    let route = Arc::new(Route::new(endpoint, "probe"));
    let action = Action { payload: "{}".into(), ..Action::default() };
    let request = RenderContext::from_action(&action).render_request(template);
    let request = request.map_err(ReadError::permanent)?;
    store.create_meters(std::slice::from_ref(&route)).await?;
    let read_request = ReadRequest {
        client: &create_client(store, endpoint)?,
        route: &route,
        pool: Pool::Live,
        template,
    };
    match MeteredReader::new(store, None).send_read(read_request, &request).await {
        Err(ReadError::NotFound(_)) => Ok(false),
        result => result.map(|_| true),
    }
}
