//! Runs transitions so that a failure affects one action instead of the process.

use std::panic::{AssertUnwindSafe, catch_unwind};

use sluis_core::machine::{Change, InvalidTransition, Machine};

#[derive(Debug, thiserror::Error)]
pub enum TransitionError {
    #[error(transparent)]
    Invalid(#[from] InvalidTransition),
    #[error("sluis panicked: {message}")]
    Panic { message: String },
}

/// Calls `compute`, which must not mutate state that outlives it, and converts a panic to an error.
pub fn catch_panic<T>(compute: impl FnOnce() -> T) -> Result<T, TransitionError> {
    catch_unwind(AssertUnwindSafe(compute)).map_err(|payload| {
        let message = (payload.downcast_ref::<String>().map(String::as_str))
            .or_else(|| payload.downcast_ref::<&str>().copied());
        TransitionError::Panic { message: message.unwrap_or("no message").into() }
    })
}

pub fn try_transition<T>(
    transition: impl FnOnce() -> Result<T, InvalidTransition>,
) -> Result<T, TransitionError> {
    Ok(catch_panic(transition)??)
}

/// Returns the result of `transition`. If it fails or panics, returns the change that sends the
/// action to review, computed from the unmodified state by a second machine.
pub fn run_transition<'a, T: From<Change>>(
    build_machine: impl Fn() -> Machine<'a>,
    transition: impl FnOnce(Machine<'a>) -> Result<T, InvalidTransition>,
) -> T {
    try_transition(|| transition(build_machine()))
        .unwrap_or_else(|error| build_machine().handle_internal_error(error).into())
}
