//! `sluis read` and `sluis authorize`.

use std::io;

use sluis_core::{
    action::render::RenderContext, contract::Route, http::oauth::GrantType, review::roles::Role,
    value::suggestion,
};

use super::dry_run::build_example_action;
use crate::{
    database::Ledger,
    error::{CliError, CliResult},
    output,
    session::CliSession,
};
use sluis_config::LoadedConfig;

const EXAMPLE_KEY: &str = "example-1";

pub async fn run_read(config: &LoadedConfig, name: &str, payload: &str) -> CliResult {
    let (endpoint, name) =
        name.split_once(':').ok_or(CliError::usage("name the read as ENDPOINT:NAME"))?;
    let endpoint = config.engine.get_endpoint(endpoint).map_err(CliError::usage)?;
    let unknown_read_error = || {
        CliError::usage(suggestion::format_unknown_name(
            "read",
            name,
            endpoint.reads.iter().map(|read| read.name.as_str()),
        ))
    };
    let read =
        endpoint.reads.iter().find(|read| read.name == name).ok_or_else(unknown_read_error)?;
    let idempotency_key = Route::new(endpoint, name).format_idempotency_key(EXAMPLE_KEY, 1, None);
    let action = build_example_action(idempotency_key, EXAMPLE_KEY.into(), None, payload)?;
    let request = RenderContext::from_action(&action)
        .render_request(&read.request)
        .map_err(CliError::usage)?;

    let session = CliSession::for_system_user(Ledger::connect_and_migrate(config).await?, config);
    let object = session
        .as_admin()
        .send_read(endpoint, read, &request)
        .await??
        .ok_or(CliError::failed("the response contains no object"))?;
    Ok(output::print_json(&object)?)
}

pub async fn run_authorize(config: &LoadedConfig, name: &str) -> CliResult {
    let endpoint = config.engine.get_endpoint(name).map_err(CliError::usage)?;
    let state = uuid::Uuid::new_v4().simple().to_string();
    let oauth = endpoint.oauth.as_ref().filter(|oauth| oauth.grant_type == GrantType::RefreshToken);
    let no_consent_error =
        || CliError::usage(format!("{name} does not use an OAuth grant that needs consent"));
    let (oauth, url) = oauth
        .and_then(|oauth| Some((oauth, oauth.build_consent_url(&state)?)))
        .ok_or_else(no_consent_error)?;
    let session =
        CliSession::from_ledger(Ledger::connect_and_migrate(config).await?, config).await?;
    // Fail before the user gives consent, since the authorization code would be lost.
    session.as_admin().require_role(&[Role::Technical])?;
    print_line!("1. Open this in a browser, sign in and agree:\n\n   {url}\n");
    print_line!("2. The browser then goes to your redirect URL. That page need not load.");
    print_line!("   Paste its full URL here:");
    let mut redirect_url = String::new();
    io::stdin().read_line(&mut redirect_url)?;
    let exchange =
        oauth.build_code_exchange_request(&redirect_url, &state).map_err(CliError::failed)?;
    let resumed = session.as_admin().authorize_endpoint(endpoint, &exchange).await??;
    print_line!(
        "The tokens are stored.{}",
        if resumed.is_empty() { "" } else { " Its writes resume in stages." }
    );
    Ok(())
}
