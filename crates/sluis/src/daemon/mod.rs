//! The daemon: runs the dispatcher, the background tasks and the HTTP server, and handles signals.

pub mod logging;
mod reload;
pub mod signals;
mod systemd;

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use sd_notify::NotifyState;
use sluis_core::{
    limits::hold::{HoldCause, HoldScope},
    review::roles::Principal,
};
use sluis_engine::{
    admin::{Admin, AdminError, Gateway},
    dispatch,
    maintenance::{Alerter, Purger, Sampler},
    reconcile::Reconciler,
    runtime::{
        active_config::ActiveConfig, context::TaskContext, handle::RuntimeHandle,
        supervisor::Supervisor,
    },
    sales::OrderScheduler,
    sources::{RecordFetcher, RecordMapper, SourceLister},
};
use tokio::{
    net::TcpListener,
    sync::mpsc,
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    daemon::{
        reload::{ReloadError, load_replacement_config},
        signals::{SignalCommand, SignalReceivers},
    },
    database::Ledger,
    error::{CliError, CliResult},
};
use sluis_config::LoadedConfig;

const RETRY_DELAY: Duration = Duration::from_millis(250);
const DATABASE_CHECK_INTERVAL: Duration = Duration::from_secs(2);
/// How long to wait for open HTTP requests after the dispatcher has drained.
const SERVER_SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Daemon {
    config_path: PathBuf,
    /// The configuration at startup. A reload compares against it to detect changes that require a
    /// restart.
    config: LoadedConfig,
    pub ledger: Ledger,
    pub runtime: RuntimeHandle,
    pub address: SocketAddr,
}

impl Daemon {
    pub async fn prepare(
        config_path: &Path,
        config: LoadedConfig,
    ) -> CliResult<(Self, TcpListener)> {
        let to_listen_error =
            |error| CliError::failed(format!("cannot listen on {}: {error}", config.listen));
        let listener = TcpListener::bind(config.listen).await.map_err(to_listen_error)?;
        let ledger = Ledger::connect_and_migrate(&config).await?;
        let runtime = RuntimeHandle::new(ActiveConfig::new(&ledger.store, &config.engine).await?);
        ledger.store.retry_render_failures().await?;
        Ok((
            Self {
                config_path: config_path.into(),
                config,
                ledger,
                runtime,
                address: listener.local_addr()?,
            },
            listener,
        ))
    }

    /// Runs until a stop signal, and returns once the in-flight requests are recorded.
    pub async fn run(&self, listener: TcpListener, mut signals: SignalReceivers) -> CliResult {
        let store = &self.ledger.store;
        let runtime = &self.runtime;
        tracing::info!(address = %self.address, version = env!("CARGO_PKG_VERSION"), "listening");
        let server = sluis_server::serve(
            listener,
            Gateway::new(store.clone()),
            runtime.clone(),
            self.config.client_timeout,
        );
        // If the server or the supervisor fails, its guard shuts down the rest of the daemon, so
        // that the dispatcher still records its in-flight requests.
        let server_guard = runtime.shutdown.clone().drop_guard();
        let server = AbortOnDropHandle::new(tokio::spawn(async move {
            let _guard = server_guard;
            server.await
        }));
        let run_supervisor = async {
            let _guard = runtime.shutdown.drop_guard_ref();
            self.start_background_tasks().run_until(runtime.shutdown.cancelled()).await
        };
        let run_dispatchers = dispatch::run_dispatchers(store.clone(), runtime.clone());
        let handle_stop = async {
            tokio::select! {
                _ = signals.stop.wait_for(|stop| *stop) => runtime.shutdown.cancel(),
                () = runtime.shutdown.cancelled() => {}

            }
            systemd::notify_state(NotifyState::Stopping);
            tracing::info!("stopping");
            std::future::pending().await
        };
        let (is_recorded, supervisor_result) = tokio::select! {
            results = async { tokio::join!(run_dispatchers, run_supervisor) } => results,
            never = handle_stop => never,
            never = self.handle_signals(&mut signals.commands) => never,
            never = self.supervise_database() => never,
            never = systemd::run_watchdog(runtime) => never,
        };
        let server_result = timeout(SERVER_SHUTDOWN_TIMEOUT, server).await.unwrap_or(Ok(()));
        store.close().await;
        supervisor_result.and(server_result)?;
        if !is_recorded {
            return Err(CliError::failed(
                "some outcomes were not recorded; the next start will look them up",
            ));
        }
        tracing::info!("stopped");
        Ok(())
    }

    fn start_background_tasks(&self) -> Supervisor {
        let context = TaskContext::new(self.ledger.store.clone(), self.runtime.clone());
        let mut supervisor = Supervisor::new(context);
        supervisor.spawn::<RecordMapper>();
        supervisor.spawn::<RecordFetcher>();
        supervisor.spawn::<SourceLister>();
        supervisor.spawn::<OrderScheduler>();
        supervisor.spawn::<Reconciler>();
        supervisor.spawn::<Sampler>();
        supervisor.spawn::<Purger>();
        supervisor.spawn::<Alerter>();
        supervisor
    }

    async fn handle_signals<Never>(
        &self,
        commands: &mut mpsc::UnboundedReceiver<SignalCommand>,
    ) -> Never {
        while let Some(command) = commands.recv().await {
            // A hold must not be lost while the database is unavailable, so writes stay blocked
            // until it is stored.
            while let Err(error) = self.handle_command(command).await {
                tracing::error!(?command, %error, "cannot handle the signal; retrying");
                sleep(RETRY_DELAY).await;
            }
            self.runtime.set_hold_pending(false);
        }
        std::future::pending().await
    }

    async fn handle_command(&self, command: SignalCommand) -> Result<(), AdminError> {
        let active_config = self.runtime.get_active_config();
        let principal = Principal::with_every_role("a signal");
        let admin = Admin {
            store: &self.ledger.store,
            config: &active_config.config,
            principal: &principal,
        };
        match command {
            SignalCommand::Hold => {
                self.runtime.set_hold_pending(true);
                admin.pause_scope(HoldScope::Everything, "SIGUSR1").await?;
                tracing::warn!("all writes are held; SIGUSR2 or `sluis resume` resumes them");
            }
            SignalCommand::Resume => {
                let resumed_holds = admin
                    .resume_matching_holds(|hold| {
                        hold.scope == HoldScope::Everything && hold.cause == HoldCause::Paused
                    })
                    .await?;
                tracing::info!(holds = resumed_holds.len(), "SIGUSR2");
            }
            SignalCommand::Reload => match self.reload().await {
                Ok(()) => tracing::info!("reloaded"),
                Err(errors) => {
                    tracing::error!(
                        problems = errors.to_string(),
                        "reload failed; keeping the previous configuration"
                    )
                }
            },
        }
        Ok(())
    }

    async fn reload(&self) -> Result<(), ReloadError> {
        let new = load_replacement_config(&self.config_path, &self.config)?;
        let store = &self.ledger.store;
        let active_config = ActiveConfig::new(store, &new.engine).await?;
        self.runtime.active_config.send_replace(active_config.into());
        if let Err(error) = store.retry_render_failures().await {
            tracing::warn!(%error, "cannot requeue the actions with a template error");
        }
        Ok(())
    }

    async fn supervise_database<Never>(&self) -> Never {
        let Some(managed) = &self.ledger.managed else {
            return std::future::pending().await;
        };
        loop {
            sleep(DATABASE_CHECK_INTERVAL).await;
            let managed = managed.clone();
            if self.runtime.is_dispatching() {
                continue;
            }
            match tokio::task::spawn_blocking(move || managed.ensure_running()).await {
                Ok(Ok(_)) => {}
                Ok(Err(error)) => {
                    tracing::error!(%error, "cannot restart the managed PostgreSQL server")
                }
                Err(error) => {
                    tracing::error!(%error, "the check of the managed PostgreSQL server panicked")
                }
            }
        }
    }
}
