//! An in-memory object store that fails at a chosen request.

use std::fmt;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use futures::stream::{BoxStream, StreamExt};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    ObjectStoreExt, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};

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

#[derive(Debug, Clone, Default)]
pub struct FaultyStore {
    files: Arc<InMemory>,
    state: Arc<Mutex<State>>,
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
    pub fn fork(&self) -> Self {
        Self { files: Arc::new(self.files.fork()), state: Arc::default() }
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
