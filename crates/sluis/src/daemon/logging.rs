//! Sets up logging to standard error, as text or JSON.

use std::io::{IsTerminal, stderr};

use tracing::Level;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

use sluis_config::{Log, LogFormat, LogLevel};

pub fn init_logging(log: Log) {
    let level = match log.level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
    };
    // Only the sluis crates are logged, because libraries log URLs and SQL statements at verbose
    // levels.
    let registry = tracing_subscriber::registry().with(Targets::new().with_target("sluis", level));
    let layer = fmt::layer().with_writer(stderr).with_target(false).log_internal_errors(false);
    match log.format {
        LogFormat::Text => registry.with(layer.with_ansi(stderr().is_terminal())).init(),
        LogFormat::Json => registry.with(layer.json().flatten_event(true)).init(),
    }
}
