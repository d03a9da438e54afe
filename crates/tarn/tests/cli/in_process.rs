//! A session in the test's own process, for tests that set its clock or cut its work off.

use tarn_sql::{Session, cell_text};

/// DataFusion's planner needs more stack than a test thread has.
pub(crate) fn run<F: Future<Output = ()> + Send + 'static>(test: F) {
    let threads =
        tokio::runtime::Builder::new_multi_thread().thread_stack_size(32 << 20).enable_all().build().unwrap();
    if let Err(failure) = threads.block_on(threads.spawn(test)) {
        std::panic::resume_unwind(failure.into_panic());
    }
}

/// Those of the script's last statement, each with its values split by spaces.
pub(crate) async fn rows(session: &mut Session, script: &str) -> Vec<String> {
    let batches = session.query(script).await.unwrap_or_else(|error| panic!("{script}\n{error}"));
    let cell =
        |column: &arrow::array::ArrayRef, row| cell_text(column, row).unwrap().unwrap_or("NULL".into());
    let of_batch = |batch: &arrow::array::RecordBatch| {
        Vec::from_iter(
            (0..batch.num_rows())
                .map(|row| Vec::from_iter(batch.columns().iter().map(|column| cell(column, row))).join(" ")),
        )
    };
    batches.iter().flat_map(of_batch).collect()
}

pub(crate) async fn sorted_rows(session: &mut Session, script: &str) -> Vec<String> {
    let mut rows = rows(session, script).await;
    rows.sort();
    rows
}
