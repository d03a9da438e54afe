//! Gives each request its principal.
//!
//! Callers on this machine need no login, and a browser on this machine runs anybody's pages. So a request
//! that a page made, or that was sent to a name which merely resolves here, is refused.

use std::net::{IpAddr, SocketAddr};

use axum::extract::{ConnectInfo, Request};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use tarn_catalog::Principal;
use tarn_table::{Error, ErrorKind};

use super::{Answer, Failure};
use crate::engine::Caller;

pub(super) async fn identify(
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    mut request: Request,
    next: Next,
) -> Answer<Response> {
    let principal = Principal::of_caller(peer.ip())?;
    check_site(request.headers()).map_err(|error| Failure::with_status(StatusCode::FORBIDDEN, error))?;
    request.extensions_mut().insert(Caller::new(principal, "http"));
    // A nested router sees only the end of it.
    let uri = request.uri().clone();
    request.extensions_mut().insert(uri);
    Ok(next.run(request).await)
}

fn check_site(headers: &HeaderMap) -> Result<(), Error> {
    let text = |name| headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).to_lowercase());
    let host = text(header::HOST).unwrap_or_else(|| "localhost".into());
    let name = host.rsplit_once(':').filter(|(_, port)| !port.contains(']')).map_or(&*host, |(name, _)| name);
    let is_local = |address: IpAddr| address.is_loopback() || address.is_unspecified();
    if name != "localhost" && !name.trim_matches(['[', ']']).parse().is_ok_and(is_local) {
        return Err(Error::new(ErrorKind::Denied, format!("this server does not answer to the name {name}"))
            .with_help("call it as localhost or 127.0.0.1"));
    }
    match text(header::ORIGIN) {
        Some(origin) if origin != format!("http://{host}") => {
            Err(Error::new(ErrorKind::Denied, format!("pages of {origin} may not call this server")))
        }
        _ => Ok(()),
    }
}
