//! A port, and the connections that it takes, with or without TLS.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tarn_table::{Error, Result};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;
use tonic::transport::server::{Connected, TcpConnectInfo};

use crate::tls::Tls;

pub(crate) struct Listener {
    port: TcpListener,
    address: SocketAddr,
    pub(crate) tls: Option<Arc<Tls>>,
    /// A slow one must not hold up the others.
    handshakes: JoinSet<Option<Socket>>,
}

pub(crate) struct Socket {
    stream: Either<TcpStream, Box<TlsStream<TcpStream>>>,
    peer: SocketAddr,
}

impl Listener {
    pub(crate) fn open(protocol: &str, flag: &str, address: SocketAddr, tls: Option<Tls>) -> Result<Self> {
        let bind = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            let listener = socket.listen(1024)?;
            listener.local_addr().map(|bound| (listener, bound))
        };
        let (port, bound) = bind().map_err(|cause| {
            Error::io(format!("listen on {address}"), cause)
                .with_help(format!("give another address with {flag}"))
        })?;
        tracing::info!("{protocol} on {bound}{}", if tls.is_some() { " with TLS" } else { "" });
        if tls.is_none() && !bound.ip().is_loopback() {
            tracing::warn!(
                "passwords and rows cross the network in the clear; give --tls-cert and --tls-key"
            );
        }
        Ok(Self { port, address: bound, tls: tls.map(Arc::new), handshakes: JoinSet::new() })
    }

    pub(crate) fn url(&self) -> String {
        format!("http{}://{}/", if self.tls.is_some() { "s" } else { "" }, self.address)
    }

    /// Before any handshake.
    pub(crate) async fn next_plain(&self) -> (TcpStream, SocketAddr) {
        next_on(&self.port).await
    }

    pub(crate) async fn next(&mut self) -> Socket {
        loop {
            let (stream, peer) = tokio::select! {
                accepted = next_on(&self.port) => accepted,
                Some(ended) = self.handshakes.join_next() => match ended {
                    Ok(Some(socket)) => return socket,
                    _ => continue,
                },
            };
            let Some(tls) = self.tls.clone() else { return Socket { stream: Either::Left(stream), peer } };
            self.handshakes.spawn(async move {
                Some(Socket { stream: Either::Right(Box::new(tls.accept(stream).await?)), peer })
            });
        }
    }
}

async fn next_on(port: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match port.accept().await {
            Ok((stream, peer)) => {
                drop(stream.set_nodelay(true));
                return (stream, peer);
            }
            Err(cause) if cause.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(cause) => {
                tracing::warn!("cannot accept a connection: {cause}");
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
    }
}

impl axum::serve::Listener for Listener {
    type Io = Socket;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Socket, SocketAddr) {
        let socket = self.next().await;
        let peer = socket.peer;
        (socket, peer)
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.address)
    }
}

impl Connected for Socket {
    type ConnectInfo = TcpConnectInfo;

    fn connect_info(&self) -> TcpConnectInfo {
        TcpConnectInfo { local_addr: None, remote_addr: Some(self.peer) }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(context, parts)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
