//! `sluis erase` and `sluis export`.

use std::io::{BufWriter, Write, stdout};

use super::order_key::resolve_order_key;
use crate::{
    arguments::Period,
    error::{CliError, CliResult},
    session::CliSession,
};
use sluis_config::LoadedConfig;

pub async fn run_erase(config: &LoadedConfig, key: &str, reason: &str) -> CliResult {
    let session = CliSession::open(config).await?;
    let admin = session.as_admin();
    let count = admin.erase_business_key(&resolve_order_key(admin, key).await?, reason).await?;
    print_line!(
        "Erased {count} action(s) and record(s). Their keys, hashes, target ids and decisions stay."
    );
    Ok(())
}

pub async fn run_export(config: &LoadedConfig, period: &Period) -> CliResult {
    let session = CliSession::open(config).await?;

    let zone = period.time_zone.as_ref().unwrap_or(&config.engine.time_zone);
    let window = zone
        .parse_window(period.as_month_from_to(), session.as_admin().get_current_time().await?)
        .map_err(CliError::usage)?;
    let mut output = BufWriter::new(stdout());
    let mut write_result = Ok(());
    let write_line = |line: &str| {
        write_result = writeln!(output, "{line}");
        write_result.is_ok()
    };
    session.as_admin().export_audit_log(window, write_line).await?;
    Ok(write_result.and_then(|()| output.flush())?)
}
