//! A SQL session on a server. Results come as Arrow, and are printed as local ones are.

use std::io::{self, BufWriter};

use arrow::buffer::Buffer;
use arrow::ipc::reader::StreamDecoder;
use percent_encoding::percent_decode;
use reqwest::{Method, Response, header};
use serde_json::{Value, json};
use tarn_sql::{OutputFormat, RowWriter, Statement};
use tarn_table::{Error, Result};

use super::{Remote, texts};
use crate::say;

pub(crate) struct RemoteSession {
    remote: Remote,
    id: String,
    pub(crate) database: String,
}

impl RemoteSession {
    pub(crate) async fn open(remote: Remote, time_zone: Option<&str>) -> Result<Self> {
        let opened = remote
            .json(remote.request(Method::POST, &["sessions"]).json(&json!({"time_zone": time_zone})))
            .await?;
        Ok(Self {
            id: opened["id"].as_str().unwrap_or_default().into(),
            remote,
            database: tarn_catalog::DEFAULT_DATABASE.into(),
        })
    }

    /// The server forgets an idle session anyway.
    pub(crate) async fn close(&self) {
        drop(self.remote.send(self.remote.request(Method::DELETE, &["sessions", &self.id])).await);
    }

    /// Each database and table, or none if they cannot be listed.
    pub(crate) async fn tables(&self) -> Vec<(String, String)> {
        let listed =
            self.remote.json(self.remote.request(Method::GET, &["tables"])).await.unwrap_or_default();
        let name =
            |table: &Value| Some((table["database"].as_str()?.into(), table["table"].as_str()?.into()));
        listed["tables"].as_array().into_iter().flatten().filter_map(name).collect()
    }

    /// Returns the number of rows in the result, if there is one.
    pub(crate) async fn execute(
        &mut self,
        statement: Statement,
        format: OutputFormat,
    ) -> Result<Option<usize>> {
        let request = json!({"sql": statement.text(), "session": self.id, "format": "arrow"});
        let response = self.remote.send(self.remote.request(Method::POST, &["sql"]).json(&request)).await?;
        if response.headers().get(header::CONTENT_TYPE).is_some_and(|kind| kind == "application/json") {
            let done: Value = response.json().await.map_err(|cause| self.remote.failure(cause))?;
            texts(&done["warnings"]).for_each(|warning| say(format!("warning: {warning}")));
            say(done["message"].as_str().unwrap_or_default());
            self.database = done["database"].as_str().unwrap_or_default().into();
            return Ok(None);
        }
        for warning in response.headers().get_all("tarn-warning") {
            say(format!("warning: {}", percent_decode(warning.as_bytes()).decode_utf8_lossy()));
        }
        let mut count = 0;
        crate::sql::unless_closed(self.print(response, format, &mut count).await).map(|()| Some(count))
    }

    async fn print(&self, mut response: Response, format: OutputFormat, count: &mut usize) -> Result<()> {
        let (mut decoder, mut writer) = (StreamDecoder::new(), None);
        loop {
            let mut bytes = match response.chunk().await {
                Ok(Some(chunk)) => Buffer::from(chunk),
                Ok(None) => break,
                Err(cause) => {
                    return Err(self
                        .cause_of_break(&response)
                        .await
                        .unwrap_or_else(|| self.remote.failure(cause)));
                }
            };
            while !bytes.is_empty() {
                let batch = decoder.decode(&mut bytes)?;
                if let Some(schema) = decoder.schema().filter(|_| writer.is_none()) {
                    writer = Some(RowWriter::new(BufWriter::new(io::stdout()), format, schema)?);
                }
                if let Some((batch, writer)) = batch.zip(writer.as_mut()) {
                    *count += batch.num_rows();
                    writer.write(&batch)?;
                }
            }
        }
        decoder.finish()?;
        writer.map_or(Ok(()), RowWriter::finish)
    }

    async fn cause_of_break(&self, response: &Response) -> Option<Error> {
        let id = response.headers().get("tarn-query-id")?.to_str().ok()?;
        let query = self.remote.json(self.remote.request(Method::GET, &["queries", id])).await.ok()?;
        query["error"].as_str().map(Error::invalid)
    }
}
