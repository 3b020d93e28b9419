//! Translates Unix signals into commands for the daemon.

use std::{io, process, thread};

use signal_hook::{
    consts::{SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2},
    iterator::Signals,
};
use tokio::sync::{mpsc, watch};

#[derive(Clone, Copy, Debug)]
pub enum SignalCommand {
    Hold,
    Resume,
    Reload,
}

pub struct SignalReceivers {
    /// A separate channel, so that a stop never waits behind a command that needs the database.
    pub stop: watch::Receiver<bool>,
    pub commands: mpsc::UnboundedReceiver<SignalCommand>,
}

/// Installs the signal handlers. After this call, only a second SIGTERM or SIGINT among these
/// signals terminates the process immediately.
pub fn install_handlers() -> io::Result<SignalReceivers> {
    let mut signals = Signals::new([SIGTERM, SIGINT, SIGUSR1, SIGUSR2, SIGHUP])?;
    let (stop_sender, stop) = watch::channel(false);
    let (command_sender, commands) = mpsc::unbounded_channel();
    thread::spawn(move || {
        for signal in &mut signals {
            match signal {
                SIGUSR1 => _ = command_sender.send(SignalCommand::Hold),
                SIGUSR2 => _ = command_sender.send(SignalCommand::Resume),
                SIGHUP => _ = command_sender.send(SignalCommand::Reload),
                _ if stop_sender.send_replace(true) => process::exit(128 + signal),
                _ => {}
            }
        }
    });
    Ok(SignalReceivers { stop, commands })
}
