//! An object store that fails at a chosen request. It is in memory, or in the [`test_bucket`] if there is one.

use std::fmt;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use futures::stream::{BoxStream, StreamExt, TryStreamExt};
use object_store::aws::AmazonS3Builder;
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    ObjectStoreExt, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};

use crate::test_bucket;

#[derive(Debug, Clone, Copy)]
pub struct Fault {
    /// The request takes effect, and only its answer is lost.
    pub after_effect: bool,
    /// Every later request fails too, as if the process had died.
    pub crash: bool,
}

impl Fault {
    pub const ALL: [Self; 4] = [
        Self { after_effect: false, crash: true },
        Self { after_effect: true, crash: true },
        Self { after_effect: false, crash: false },
        Self { after_effect: true, crash: false },
    ];
}

#[derive(Debug, Default)]
struct State {
    /// How many requests still succeed, and what happens then.
    planned: Option<(usize, Fault)>,
    struck: Option<Fault>,
}

#[derive(Debug, Clone)]
pub struct FaultyStore {
    files: Arc<dyn ObjectStore>,
    state: Arc<Mutex<State>>,
}

impl Default for FaultyStore {
    fn default() -> Self {
        let in_bucket = test_bucket().map(|url| {
            let client =
                AmazonS3Builder::from_env().with_allow_http(true).with_url(&url).build().expect("a client");
            Arc::new(PrefixStore::new(client, url.rsplit('/').next().unwrap_or_default()))
                as Arc<dyn ObjectStore>
        });
        Self { files: in_bucket.unwrap_or_else(|| Arc::new(InMemory::new())), state: Arc::default() }
    }
}

impl FaultyStore {
    fn state(&self) -> std::sync::MutexGuard<'_, State> {
        self.state.lock().expect("nothing panics under this lock")
    }

    /// Lets `request` requests through, and fails the next.
    pub fn fail_at(&self, request: usize, fault: Fault) {
        self.state().planned = Some((request, fault));
    }

    /// Makes requests work again, and says whether the fault struck.
    pub fn restart(&self) -> bool {
        std::mem::take(&mut *self.state()).struck.is_some()
    }

    /// An independent copy of the files.
    pub async fn fork(&self) -> Self {
        let fork = Self::default();
        let copy = |file: ObjectMeta| {
            let (from, to) = (&self.files, &fork.files);
            async move {
                to.put(&file.location, from.get(&file.location).await?.bytes().await?.into()).await.map(drop)
            }
        };
        self.files.list(None).try_for_each_concurrent(8, copy).await.expect("copying the files");
        fork
    }

    async fn request<T>(&self, request: impl Future<Output = Result<T>>) -> Result<T> {
        let fault = {
            let mut state = self.state();
            match (state.planned.take(), state.struck) {
                (Some((0, fault)), _) => Some(*state.struck.insert(fault)),
                (Some((left, fault)), _) => {
                    state.planned = Some((left - 1, fault));
                    None
                }
                (None, struck) => {
                    struck.filter(|fault| fault.crash).map(|fault| Fault { after_effect: false, ..fault })
                }
            }
        };
        let Some(fault) = fault else { return request.await };
        if fault.after_effect {
            drop(request.await);
        }
        Err(Error::Generic { store: "faulty", source: "injected fault".into() })
    }
}

impl fmt::Display for FaultyStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("FaultyStore")
    }
}

#[async_trait]
impl ObjectStore for FaultyStore {
    async fn put_opts(&self, location: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        self.request(self.files.put_opts(location, payload, options)).await
    }

    async fn put_multipart_opts(
        &self,
        location: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.request(self.files.put_multipart_opts(location, options)).await
    }

    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        self.request(self.files.get_opts(location, options)).await
    }

    fn delete_stream(&self, locations: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let store = self.clone();
        let delete = move |location: Result<Path>| {
            let store = store.clone();
            async move {
                let location = location?;
                store.request(store.files.delete(&location)).await.map(|()| location)
            }
        };
        locations.then(delete).boxed()
    }

    /// Never fails, so that tests can look at what is stored.
    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.files.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.request(self.files.list_with_delimiter(prefix)).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.request(self.files.copy_opts(from, to, options)).await
    }
}
