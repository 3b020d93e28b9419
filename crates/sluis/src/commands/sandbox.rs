//! `sluis sandbox`.

use std::{net::SocketAddr, time::Duration};

use clap::Args;
use sluis_core::value::suggestion::format_unknown_name;
use sluis_sandbox::{GenericProvider, Order, RateLimiter, Sandbox, create_mock_provider};

use crate::{
    arguments::parse_name_value,
    daemon::signals,
    error::{CliError, CliResult},
};
use sluis_config::toml::profile::BUILT_IN;

#[derive(Args)]
pub struct SandboxArgs {
    #[arg(long, default_value = "127.0.0.1:9001")]
    pub listen: SocketAddr,
    /// Mock the provider of this built-in profile, instead of a generic REST API
    #[arg(long, conflicts_with_all = ["key_window", "token", "fields"])]
    pub profile: Option<String>,
    /// Start with this many sample orders at Shopify, or their payments at Stripe
    #[arg(long, default_value = "0", requires = "profile")]
    pub orders: u16,
    /// Respond with 429 above this many requests in any window of --per
    #[arg(long)]
    pub limit: Option<u32>,
    #[arg(long, default_value = "1s", value_parser = humantime::parse_duration)]
    pub per: Duration,
    /// Enforce the limit as a token bucket of this size
    #[arg(long, requires = "limit")]
    pub burst: Option<u32>,
    /// Honour Idempotency-Key for this long
    #[arg(long, value_parser = humantime::parse_duration)]
    pub key_window: Option<Duration>,
    /// Require this bearer token
    #[arg(long)]
    pub token: Option<String>,
    /// Set NAME=VALUE on each new object
    #[arg(long = "field", value_name = "NAME=VALUE", value_parser = parse_name_value)]
    pub fields: Vec<(String, String)>,
    /// A fault as JSON, such as '{"on":"write","every":50,"times":null,"then":"drop"}'
    #[arg(long = "fault", value_name = "JSON", value_parser = parse_fault)]
    pub faults: Vec<sluis_sandbox::Fault>,
}

pub async fn run(arguments: SandboxArgs) -> CliResult {
    let SandboxArgs {
        listen,
        profile,
        orders: order_count,
        limit,
        per,
        burst,
        key_window,
        token,
        fields,
        faults,
    } = arguments;
    let mut receivers = signals::install_handlers()?;
    let limit = limit.map(|limit| {
        burst.map_or(RateLimiter::sliding_window(limit, per), |burst| {
            RateLimiter::token_bucket(limit, per, burst)
        })
    });
    let fields = fields.into_iter().map(|(name, value)| (name, value.into())).collect();
    let provider = match &profile {
        Some(name) => create_mock_provider(name, limit).ok_or_else(|| {
            CliError::usage(format_unknown_name(
                "profile",
                name,
                BUILT_IN.map(|(profile_name, _)| profile_name),
            ))
        })?,
        None => Box::new(GenericProvider {
            limit,
            token,
            key_window,
            extra_fields: fields,
            ..GenericProvider::default()
        }),
    };
    let to_listen_error = |error| CliError::failed(format!("cannot listen on {listen}: {error}"));
    let sandbox = Sandbox::start(listen, provider).await.map_err(to_listen_error)?;
    sandbox.lock_state().faults = faults;
    for order in (1001..).take(order_count.into()).map(Order::new) {
        match profile.as_deref() {
            Some("stripe") => {
                order.add_to_stripe(&mut sandbox.lock_state().objects, order.get_total())
            }
            _ => order.add_to_shop(&mut sandbox.lock_state().objects),
        }
    }
    print_line!(
        "The sandbox listens on {0}; {0}/_sandbox/objects lists its objects.",
        sandbox.get_url()
    );
    receivers.stop.wait_for(|stop| *stop).await?;
    Ok(())
}

fn parse_fault(text: &str) -> serde_json::Result<sluis_sandbox::Fault> {
    serde_json::from_str(text)
}
