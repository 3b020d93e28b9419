//! The error type of commands, and its exit codes.

use std::{fmt::Display, process::ExitCode};

use sluis_config::ConfigErrors;
use sluis_engine::admin::AdminError;

#[derive(Debug)]
pub struct CliError {
    exit_code: u8,
    message: String,
}

pub type CliResult<T = ()> = Result<T, CliError>;

impl CliError {
    /// Creates an error with exit code 1: the command or check failed.
    pub fn failed(message: impl Display) -> Self {
        Self { exit_code: 1, message: message.to_string() }
    }

    /// Creates an error with exit code 2: invalid usage or configuration.
    pub fn usage(message: impl Display) -> Self {
        Self { exit_code: 2, message: message.to_string() }
    }

    /// Converts the error of a command for which an unknown name or an invalid value is a usage error.
    pub fn from_argument_error(error: AdminError) -> Self {
        match error {
            AdminError::Invalid(_)
            | AdminError::InvalidDecision(_)
            | AdminError::NotFound(_)
            | AdminError::UnknownName(_) => Self::usage(error),
            _ => Self::failed(error),
        }
    }

    pub fn report(self) -> ExitCode {
        // The message may quote a provider or a file, so escape its control characters.
        let lines: Vec<_> =
            self.message.lines().map(sluis_core::value::text::escape_control_characters).collect();
        eprintln!("sluis: {}", lines.join("\n"));
        ExitCode::from(self.exit_code)
    }
}

impl<E: std::error::Error + 'static> From<E> for CliError {
    fn from(error: E) -> Self {
        match (&error as &dyn std::error::Error).downcast_ref::<ConfigErrors>() {
            Some(errors) => Self::usage(format!(
                "the configuration has {} problem(s):\n{errors}",
                errors.0.len()
            )),
            None => Self::failed(error),
        }
    }
}
