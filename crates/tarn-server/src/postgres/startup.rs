//! From a new socket to an open connection.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use pgwire::messages::response::{GssEncResponse, SslResponse};
use pgwire::messages::startup::{
    Authentication, BackendKeyData, NegotiateProtocolVersion, SecretKey, Startup,
};
use pgwire::messages::{
    PgWireBackendMessage as Backend, PgWireFrontendMessage as Frontend, ProtocolVersion,
    SslNegotiationMetaMessage as Negotiation,
};
use tarn_catalog::Principal;
use tarn_table::{Error, ErrorKind, Result};
use tokio::net::TcpStream;
use tokio::sync::mpsc;

use super::connection::Connection;
use super::settings::Settings;
use super::wire::{Incoming, Outgoing};
use super::{Backends, DATABASE};
use crate::engine::{Caller, Engine};
use crate::locked;

const PATIENCE: Duration = Duration::from_secs(30);
const MAX_CONNECTIONS: usize = 2000;

pub(super) async fn greet(socket: TcpStream, peer: SocketAddr, engine: Arc<Engine>, backends: Arc<Backends>) {
    drop(socket.set_nodelay(true));
    let (reader, writer) = socket.into_split();
    let (mut incoming, mut out) = (Incoming::new(reader), Outgoing::new(writer));
    let greeting = tokio::time::timeout(PATIENCE, read_startup(&mut incoming, &mut out, &backends));
    let outcome = match engine.draining.run_until_cancelled(greeting).await {
        Some(Ok(Ok(Some(startup)))) => converse(startup, peer, incoming, &mut out, &engine, &backends).await,
        Some(Ok(Err(error))) => Err(error),
        _ => Ok(()),
    };
    if let Err(error) = outcome {
        out.push_error("FATAL", &error);
        drop(tokio::time::timeout(Duration::from_secs(1), out.flush()).await);
    }
}

/// `None` if the client has left, or only came to cancel another connection's statement.
async fn read_startup(
    incoming: &mut Incoming,
    out: &mut Outgoing,
    backends: &Backends,
) -> Result<Option<Startup>> {
    incoming.context = pgwire::messages::DecodeContext::new(ProtocolVersion::PROTOCOL3_0);
    loop {
        match incoming.next().await? {
            Some(Frontend::SslNegotiation(Negotiation::PostgresSsl(_))) => {
                out.push(Backend::SslResponse(SslResponse::Refuse))
            }
            Some(Frontend::SslNegotiation(Negotiation::PostgresGss(_))) => {
                out.push(Backend::GssEncResponse(GssEncResponse::Refuse))
            }
            Some(Frontend::SslNegotiation(_)) => incoming.context.awaiting_frontend_ssl = false,
            Some(Frontend::Startup(startup)) => {
                incoming.context.awaiting_frontend_startup = false;
                return Ok(Some(startup));
            }
            Some(Frontend::CancelRequest(request)) => {
                request
                    .secret_key
                    .as_i32()
                    .into_iter()
                    .for_each(|secret| backends.cancel((request.pid, secret)));
                return Ok(None);
            }
            _ => return Ok(None),
        }
        out.flush().await?;
    }
}

async fn converse(
    startup: Startup,
    peer: SocketAddr,
    mut incoming: Incoming,
    out: &mut Outgoing,
    engine: &Arc<Engine>,
    backends: &Arc<Backends>,
) -> Result<()> {
    let caller = Caller::new(Principal::of_caller(peer.ip())?, "postgres");
    if locked(&backends.0).len() >= MAX_CONNECTIONS {
        return Err(Error::new(
            ErrorKind::Busy,
            format!("the server has {MAX_CONNECTIONS} connections already"),
        ));
    }
    let given = |name: &str| startup.parameters.get(name).map(String::as_str);
    // Told no database, a client sends its user's name.
    let is_warehouse = |name: &str| [Some(DATABASE), Some("postgres"), given("user")].contains(&Some(name));
    let session = match engine.new_session(given("database"), None).await {
        Err(_) if given("database").is_some_and(is_warehouse) => engine.new_session(None, None).await?,
        opened => opened?,
    };
    let database = ("search_path".into(), session.lock().await.database().to_owned());
    let initial = [database].into_iter().chain(startup_settings(&startup)).collect();
    let (backend, settings) = (backends.add(), Settings::new(initial, &mut *session.lock().await).await?);

    let extensions: Vec<String> =
        startup.parameters.keys().filter(|name| name.starts_with("_pq_.")).cloned().collect();
    if startup.protocol_number_minor > 0 || !extensions.is_empty() {
        out.push(Backend::NegotiateProtocolVersion(NegotiateProtocolVersion::new(3 << 16, extensions)));
    }
    out.push(Backend::Authentication(Authentication::Ok));
    out.push(Backend::BackendKeyData(BackendKeyData::new(backend.key.0, SecretKey::I32(backend.key.1))));

    // Reading on while a statement runs is how its client is found to have gone.
    let (sender, messages) = mpsc::channel(4);
    let reading = async move {
        while let Some(message) = incoming.next().await?
            && sender.send(message).await.is_ok()
        {}
        Ok(())
    };
    let mut connection = Connection::new(engine, caller, session, settings, backend, out);
    connection.extended.is_jdbc = super::jdbc::is_the_client(&startup.parameters);
    tokio::select! {
        biased;
        outcome = connection.answer_all(messages) => outcome,
        outcome = reading => outcome,
    }
}

/// The parameters themselves, and each `-c name=value` in `options`.
fn startup_settings(startup: &Startup) -> Vec<(String, String)> {
    let options =
        startup.parameters.get("options").into_iter().flat_map(|options| options.split_whitespace());
    let options =
        options.filter_map(|option| option.trim_start_matches("-c").trim_start_matches("--").split_once('='));
    let parameters = startup.parameters.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    parameters.chain(options).map(|(name, value)| (name.to_lowercase(), value.into())).collect()
}
