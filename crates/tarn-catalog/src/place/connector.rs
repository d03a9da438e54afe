//! HTTP connections on which a request is sent again when the connection breaks.

use async_trait::async_trait;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
    ReqwestConnector,
};

/// After a reset, the S3 client repeats neither deletes nor conditional writes, and MinIO closes the connection
/// on which it refused a condition. Both are safe to repeat here: a writer that is refused looks whether the file
/// is its own.
#[derive(Debug)]
pub(super) struct RepeatingConnector;

impl HttpConnector for RepeatingConnector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(Repeating(ReqwestConnector::default().connect(options)?)))
    }
}

#[derive(Debug)]
struct Repeating(HttpClient);

#[async_trait]
impl HttpService for Repeating {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        self.0.execute(request).await.map_err(|error| match error.kind() {
            // The client always retries this kind.
            HttpErrorKind::Interrupted | HttpErrorKind::Unknown => {
                HttpError::new(HttpErrorKind::Request, error)
            }
            _ => error,
        })
    }
}
