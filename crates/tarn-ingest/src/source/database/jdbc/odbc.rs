//! Any database that has an ODBC driver. Each value is fetched whole, as text, so that none is cut or rounded.

use std::sync::Arc;

use futures::stream::{self, BoxStream, StreamExt};
use odbc_api::{ConnectionOptions, Cursor, ResultSetMetadata};
use tarn_table::{Error, ErrorKind, Result};
use tokio::sync::mpsc::{Sender, channel};

use crate::source::database::rows::{Cell, Row};

pub(super) fn connection_string(text: &str, user: Option<String>, password: Option<String>) -> String {
    let login = [("UID", user), ("PWD", password)].into_iter();
    let login = login
        .filter_map(|(key, value)| Some(format!(";{key}={}", odbc_api::escape_attribute_value(&value?))));
    format!("{}{}", text.trim_end_matches(';'), String::from_iter(login))
}

pub(super) fn rows(connection: String, sql: String) -> BoxStream<'static, Result<Row>> {
    let (sender, mut receiver) = channel(1024);
    let reading = tokio::task::spawn_blocking(move || fetch(&connection, &sql, &sender));
    let failure =
        stream::once(reading).filter_map(|outcome| {
            let cause = outcome.map_or_else(
                |cause| Some(cause.to_string()),
                |fetched| fetched.err().map(|cause| cause.to_string()),
            );
            std::future::ready(cause.map(|cause| {
                Err(Error::new(ErrorKind::Storage, format!("ODBC: {}", cause.replace('\n', " "))))
            }))
        });
    stream::poll_fn(move |context| receiver.poll_recv(context)).map(Ok).chain(failure).boxed()
}

fn fetch(connection: &str, sql: &str, sender: &Sender<Row>) -> std::result::Result<(), odbc_api::Error> {
    let options = ConnectionOptions { login_timeout_sec: Some(10), ..ConnectionOptions::default() };
    let connection = odbc_api::environment()?.connect_with_connection_string(connection, options)?;
    let Some(mut cursor) = connection.execute(sql, (), None)? else { return Ok(()) };
    let columns = cursor
        .column_names()?
        .map(|name| Ok((name?, "")))
        .collect::<std::result::Result<Vec<_>, odbc_api::Error>>()?;
    let (columns, mut units) = (Arc::new(columns), Vec::new());
    while let Some(mut row) = cursor.next_row()? {
        let mut cells = Vec::new();
        for position in 1..=columns.len() as u16 {
            // Narrow text would be in the locale's encoding.
            let is_present = row.get_wide_text(position, &mut units)?;
            cells.push(if is_present {
                Cell::Text(String::from_utf16_lossy(&units).into())
            } else {
                Cell::Null
            });
        }
        if sender.blocking_send(Row { columns: columns.clone(), cells }).is_err() {
            break;
        }
    }
    Ok(())
}
