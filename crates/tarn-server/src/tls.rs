//! The server's certificate. A renewed one is taken up by the next connection.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, crypto};
use tarn_table::{Error, Result};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use crate::locked;

const HANDSHAKE_TIME: Duration = Duration::from_secs(10);

type Times = [Option<SystemTime>; 2];

pub(crate) struct Tls {
    /// The certificate chain, and its key.
    files: [PathBuf; 2],
    protocol: &'static str,
    loaded: Mutex<(Times, TlsAcceptor)>,
}

fn times(files: &[PathBuf; 2]) -> Times {
    files.each_ref().map(|file| file.metadata().and_then(|file| file.modified()).ok())
}

fn load([chain, key]: &[PathBuf; 2], protocol: &str) -> Result<TlsAcceptor> {
    let read = |file: &Path| {
        let bytes =
            std::fs::read(file).map_err(|cause| Error::io(format!("read {}", file.display()), cause))?;
        Ok::<_, Error>(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
    };
    let lacks = |file: &Path, what: &str| {
        Error::invalid(format!("{} holds no {what}", file.display()))
            .with_help("give a PEM file, without a passphrase")
    };
    let certificates =
        CertificateDer::pem_slice_iter(&read(chain)?).collect::<std::result::Result<Vec<_>, _>>();
    let certificates =
        certificates.ok().filter(|found| !found.is_empty()).ok_or_else(|| lacks(chain, "certificate"))?;
    let private = PrivateKeyDer::from_pem_slice(&read(key)?).map_err(|_| lacks(key, "private key"))?;
    let builder = ServerConfig::builder_with_provider(Arc::new(crypto::aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions();
    let mut config = builder
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(certificates, private))
        .map_err(|cause| {
            Error::invalid(format!("cannot use {} with {}: {cause}", chain.display(), key.display()))
                .with_help("give the server's certificate first, and its own key")
        })?;
    config.alpn_protocols = vec![protocol.into()];
    Ok(Arc::new(config).into())
}

impl Tls {
    /// `protocol` is as ALPN names it.
    pub(crate) fn new(files: [PathBuf; 2], protocol: &'static str) -> Result<Self> {
        Ok(Self { loaded: Mutex::new((times(&files), load(&files, protocol)?)), files, protocol })
    }

    fn acceptor(&self) -> TlsAcceptor {
        let (now, mut loaded) = (times(&self.files), locked(&self.loaded));
        if std::mem::replace(&mut loaded.0, now) != now {
            match load(&self.files, self.protocol) {
                Ok(acceptor) => loaded.1 = acceptor,
                Err(error) => tracing::warn!("the old certificate stays in use: {}", error.message()),
            }
        }
        loaded.1.clone()
    }

    /// `None` if the client fails or stalls.
    pub(crate) async fn accept(&self, socket: TcpStream) -> Option<TlsStream<TcpStream>> {
        tokio::time::timeout(HANDSHAKE_TIME, self.acceptor().accept(socket)).await.ok()?.ok()
    }
}
