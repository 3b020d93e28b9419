//! `sluis token`.

use std::time::Duration;

use clap::{Subcommand, builder::NonEmptyStringValueParser};
use sluis_core::review::roles::Role;

use crate::{
    arguments::parse_choice, database::Ledger, error::CliResult, output, session::CliSession,
};
use sluis_config::LoadedConfig;

const SIGN_IN_LINK_TTL: Duration = Duration::from_secs(900);

#[derive(Subcommand)]
pub enum TokenCommand {
    /// Create a token and print it. It is shown only once
    Create {
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        name: String,
        /// finance, operations, technical, viewer, or producer for a program that offers actions
        #[arg(long = "role", required = true, value_delimiter = ',', value_parser = parse_choice::<Role>)]
        roles: Vec<Role>,
    },
    /// List the names and roles of the valid tokens
    List,
    /// Print a single-use console sign-in link for this user, valid for 15 minutes
    Link { name: String },
    /// End this user's console sessions
    SignOut { name: String },
    /// Revoke a token immediately, and end its sessions
    Revoke { name: String },
}

pub async fn run(config: &LoadedConfig, command: TokenCommand) -> CliResult {
    let ledger = match command {
        TokenCommand::Create { .. } => Ledger::connect_and_migrate(config).await?,
        _ => Ledger::open(config).await?,
    };
    let session = CliSession::for_system_user(ledger, config);
    let admin = session.as_admin();
    match command {
        TokenCommand::Create { name, roles } => {
            print_line!("{}", admin.create_token(&name, &roles).await?)
        }
        TokenCommand::List => {
            let rows = admin.list_tokens().await?.into_iter().map(|token_info| {
                let roles: Vec<&str> = token_info.roles.iter().map(Into::into).collect();
                [token_info.name, roles.join(", "), token_info.created_at.to_string()]
            });
            output::print_table(&rows.collect::<Vec<_>>());
        }
        TokenCommand::Link { name } => {
            let secret = admin.create_sign_in_link(&name, SIGN_IN_LINK_TTL).await?;
            let origin = config
                .engine
                .public_url
                .as_ref()
                .map_or(format!("http://{}", config.listen), |url| {
                    url.origin().ascii_serialization()
                });
            print_line!("{origin}{}", sluis_server::build_sign_in_path(&secret));
        }
        TokenCommand::SignOut { name } => {
            print_line!(
                "Ended {} session(s) and link(s).",
                admin.delete_token_sessions(&name).await?
            )
        }
        TokenCommand::Revoke { name } => {
            admin.revoke_token(&name).await?;
            print_line!("Revoked.");
        }
    }
    Ok(())
}
