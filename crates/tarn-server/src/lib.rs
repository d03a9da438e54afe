//! The server: HTTP, Paimon's REST catalog, the PostgreSQL wire protocol and Flight SQL, on one warehouse.
//!
//! Each protocol only translates. What is admitted, for how long it runs and how it is cancelled is decided in
//! `engine`, and what is recorded in `tarn-catalog`, so that protocols cannot differ in it.

mod delivery;
mod engine;
mod flight;
mod http;
mod logging;
mod postgres;
mod rest;
mod settings;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tarn_catalog::Catalog;
use tarn_service::Services;
use tarn_sql::SqlFunction;
use tarn_table::{Error, Result};
use tokio::net::{TcpListener, TcpSocket};
use tokio::time::timeout;

pub use settings::ServerSettings;
pub use tarn_service::{MaintenanceSettings, Queue};

use engine::Engine;

/// DataFusion plans recursively, so every thread that may run a statement needs a stack of this size.
pub const STACK_BYTES: usize = 32 << 20;
/// How long cancelled work is given to end.
const LAST_CALL: Duration = Duration::from_secs(2);

/// Serves until `stop` ends. It then takes no more work, and lets what is running finish for `drain_time`.
pub async fn serve(
    catalog: Catalog,
    functions: &[SqlFunction],
    settings: ServerSettings,
    stop: impl Future<Output = ()>,
) -> Result<()> {
    logging::start(&settings);
    let catalog = catalog.serve(settings.store.as_deref()).await?;
    let store = catalog.service()?.store_name();
    tracing::info!("Warehouse {}, metadata in {store}", catalog.location());
    let http = listen("HTTP", "--http", settings.http)?;
    let postgres = settings.postgres.map(|address| listen("PostgreSQL", "--pg", address)).transpose()?;
    let flight = settings.flight.map(|address| listen("Flight SQL", "--flight", address)).transpose()?;
    let drain_time = settings.drain_time;
    let services = Services::open(&catalog, settings.maintenance.clone()).await?;
    let engine = Arc::new(Engine::new(catalog.clone(), functions, services, settings)?);
    let deliveries = delivery::Deliveries::start(engine.service.clone()).await?;

    engine.tasks.spawn(http::serve(http, engine.clone(), deliveries));
    postgres.map(|listener| engine.tasks.spawn(postgres::serve(listener, engine.clone())));
    flight.map(|listener| engine.tasks.spawn(flight::serve(listener, engine.clone())));
    engine.start_jobs();
    engine.start_services();
    let follower = catalog.clone();
    let follower = tokio::spawn(async move { follower.follow(|error| tracing::warn!("{error}")).await });
    tracing::info!("Ready");

    stop.await;
    tracing::info!("Stopping");
    engine.draining.cancel();
    engine.tasks.close();
    if timeout(drain_time, engine.tasks.wait()).await.is_err() {
        engine.ending.cancel();
        drop(timeout(LAST_CALL, engine.tasks.wait()).await);
    }
    follower.abort();
    engine.service.store_actions().await
}

fn listen(protocol: &str, flag: &str, address: SocketAddr) -> Result<TcpListener> {
    let bind = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        let listener = socket.listen(1024)?;
        listener.local_addr().map(|bound| (listener, bound))
    };
    let (listener, bound) = bind().map_err(|cause| {
        Error::io(format!("listen on {address}"), cause)
            .with_help(format!("give another address with {flag}"))
    })?;
    tracing::info!("{protocol} on {bound}");
    if !bound.ip().is_loopback() {
        tracing::warn!("there are no users, so callers from other machines are refused");
    }
    Ok(listener)
}

/// For tickets, sessions and secrets.
fn random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    ring::rand::SecureRandom::fill(&ring::rand::SystemRandom::new(), &mut bytes)
        .expect("the system has random numbers");
    bytes
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn sha256(bytes: &[u8]) -> ring::digest::Digest {
    ring::digest::digest(&ring::digest::SHA256, bytes)
}

fn locked<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().expect("nothing panics under this lock")
}
