//! Reads an endpoint's `auth`, and resolves secrets.

use std::{env, fs, time::Duration};

use sluis_core::http::{
    credentials::{Credentials, MASK, Secret},
    oauth::{GrantType, OAuth},
    request::Encoding,
    signature,
};

use super::request::parse_header_name;
use crate::{SecretsMode, toml::field::Field};

pub fn read_auth(field: &Field) -> (Credentials, Option<OAuth>) {
    let table =
        field.read_table(&["bearer", "basic", "oauth", "token_header", "header", "query", "sign"]);
    if ["bearer", "basic", "oauth"].iter().filter_map(|key| table.get(key)).count() > 1 {
        table.report_error("set only one of `bearer`, `basic` and `oauth`");
    }
    let mut credentials = Credentials::default();
    credentials.token_header =
        table.optional("token_header", |field| parse_header_name(&field.read_text()?, field));
    if let Some(token) = table.optional("bearer", read_provider_secret) {
        credentials.add_bearer(&token);
    }
    if let Some(field) = table.get("basic") {
        let basic = field.read_table(&["username", "password"]);
        // Some providers take their key as the user name, with no password.
        let username = basic.required("username").and_then(|field| read_text_or_secret(&field));
        let password = basic.optional("password", read_provider_secret);
        username
            .iter()
            .filter(|_| basic.get("username").is_some_and(|field| field.is_table()))
            .for_each(|username| credentials.register_secret(username));
        credentials.add_basic(&username.unwrap_or_default(), password.as_ref());
    }
    for (name, field) in table.get("header").iter().flat_map(Field::read_entries) {
        if let Some((name, value)) =
            parse_header_name(name, &field).zip(read_provider_secret(&field))
        {
            credentials.add_header(&name, value);
        }
    }
    for (name, field) in table.get("query").iter().flat_map(Field::read_entries) {
        read_provider_secret(&field)
            .into_iter()
            .for_each(|value| credentials.add_query(name, value));
    }
    credentials.signing_secrets = table
        .get("sign")
        .iter()
        .flat_map(Field::read_items)
        .filter_map(|field| read_standard_webhooks_secret(&field))
        .collect();
    let oauth = table.optional("oauth", read_oauth);
    oauth.iter().for_each(|oauth| credentials.register_secret(&oauth.client_secret));
    (credentials, oauth)
}

fn read_oauth(field: &Field) -> Option<OAuth> {
    let table = field.read_table(&[
        "grant",
        "token_url",
        "client_id",
        "client_secret",
        "scope",
        "authorize_url",
        "redirect_url",
        "consent_fields",
        "encoding",
        "renew_before",
        "min_interval",
        "encryption_key",
    ]);
    let grant = table.required("grant").and_then(|field| field.read_enum());
    let require_for_consent =
        |key| if grant == Some(GrantType::RefreshToken) { table.required(key) } else { None };
    let authorize_url = require_for_consent("authorize_url");
    let redirect_url = require_for_consent("redirect_url");
    let token_url = table.required("token_url").and_then(|field| field.read_url());
    let client_id = table.required("client_id").and_then(|field| read_text_or_secret(&field));
    let client_secret = table
        .required("client_secret")
        .and_then(|field| read_provider_secret(&field))
        .unwrap_or_default();
    let consent_fields =
        table.get("consent_fields").iter().flat_map(Field::read_entries).collect::<Vec<_>>();
    Some(OAuth {
        authorize_url: authorize_url.and_then(|field| field.read_url()),
        redirect_url: redirect_url.and_then(|field| field.read_url().and(field.read_text())),
        scope: table.optional("scope", Field::read_text),
        encoding: table.read_or("encoding", Encoding::Form, Field::read_enum),
        consent_fields: consent_fields
            .iter()
            .filter_map(|(name, field)| Some(((*name).into(), field.read_text()?)))
            .collect(),
        renew_before: table.read_or("renew_before", Duration::from_secs(30), Field::read_duration),
        min_interval: table.read_or("min_interval", Duration::ZERO, Field::read_duration_or_zero),
        encryption_key: table.read_or(
            "encryption_key",
            client_secret.clone(),
            read_provider_secret,
        ),
        client_secret,
        grant_type: grant?,
        token_url: token_url?,
        client_id: client_id?,
    })
}

pub fn read_standard_webhooks_secret(field: &Field) -> Option<Secret> {
    match read_provider_secret(field)? {
        secret
            if field.reader.secrets == SecretsMode::Unused
                || signature::decode_standard_key(&secret).is_some() =>
        {
            Some(secret)
        }
        _ => field
            .fail("a Standard Webhooks secret must be base64, with an optional `whsec_` prefix"),
    }
}

fn read_text_or_secret(field: &Field) -> Option<Secret> {
    if field.is_table() { read_provider_secret(field) } else { field.read_text().map(Secret::from) }
}

/// Resolves a provider's secret. Returns `MASK` if the command does not use secrets.
pub fn read_provider_secret(field: &Field) -> Option<Secret> {
    match field.reader.secrets {
        SecretsMode::Required => read_secret(field),
        SecretsMode::Unused => read_secret_source(field).map(|_| MASK.into()),
    }
}

pub fn read_secret(field: &Field) -> Option<Secret> {
    let text = match read_secret_source(field)? {
        SecretSource::Variable(name) => match env::var(&name) {
            Ok(text) => text,
            // Do not print a name with lowercase letters: it may be the secret itself, pasted by
            // mistake.
            Err(_) if name.bytes().any(|byte| byte.is_ascii_lowercase()) => {
                return field.fail("the variable that `env` names is not set");
            }
            Err(_) => return field.fail(format!("the variable {name} is not set")),
        },
        SecretSource::File(path) => field.ok_or_report(
            fs::read_to_string(&path).map_err(|error| format!("{}: {error}", path.display())),
        )?,
    };
    match text.trim_start_matches('\u{feff}').trim() {
        "" => field.fail("the secret is empty"),
        text if text.contains(char::is_control) => {
            field.fail("the secret has a line break or control character")
        }
        text => Some(text.into()),
    }
}

enum SecretSource {
    Variable(String),
    File(std::path::PathBuf),
}

fn read_secret_source(field: &Field) -> Option<SecretSource> {
    const EXPECTED: &str =
        "a secret is { env = \"NAME\" } or { file = \"path\" }, never the value itself";
    if !field.is_table() {
        return field.fail(EXPECTED);
    }
    let table = field.read_table(&["env", "file"]);
    match (table.get("env"), table.get("file")) {
        (Some(name), None) => name.read_text().map(SecretSource::Variable),
        (None, Some(path)) => path.read_path().map(SecretSource::File),
        _ => field.fail(EXPECTED),
    }
}
