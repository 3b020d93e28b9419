//! Requests to a provider from outside the daemon. Each method's inner error is the request's.

use std::sync::Arc;

use serde_json::Value;
use sluis_core::{
    contract::{Endpoint, NamedRead},
    http::request::Request,
    limits::hold::{Hold, HoldCause, HoldScope},
    review::roles::Role,
};

use super::{Admin, AdminError};
use crate::client::{manual, metered_reader::ReadError};

impl Admin<'_> {
    /// Sends `request` for `read`. Returns `None` if the response contains no object.
    pub async fn send_read(
        &self,
        endpoint: &Arc<Endpoint>,
        read: &NamedRead,
        request: &Request,
    ) -> Result<Result<Option<Value>, ReadError>, AdminError> {
        self.require_role(&[Role::Technical])?;
        Ok(manual::send_read(self.store, endpoint, read, request).await)
    }

    /// Returns `false` if the endpoint has no probe that tests its credentials.
    pub async fn send_probe(
        &self,
        endpoint: &Arc<Endpoint>,
    ) -> Result<Result<bool, ReadError>, AdminError> {
        self.require_role(&[Role::Technical])?;
        Ok(manual::send_probe(self.store, endpoint).await)
    }

    /// Exchanges an OAuth authorization code for tokens. Returns the holds that this resumes.
    pub async fn authorize_endpoint(
        &self,
        endpoint: &Arc<Endpoint>,
        code_exchange: &Request,
    ) -> Result<Result<Vec<Hold>, ReadError>, AdminError> {
        self.require_role(&[Role::Technical])?;
        if let Err(error) =
            manual::exchange_authorization_code(self.store, endpoint, code_exchange).await
        {
            return Ok(Err(error));
        }
        let scope = HoldScope::Endpoint(endpoint.name.clone());
        self.resume_matching_holds(|hold| {
            hold.scope == scope && hold.cause == HoldCause::Unauthorized
        })
        .await
        .map(Ok)
    }
}
