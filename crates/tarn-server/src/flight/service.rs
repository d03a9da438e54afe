//! Flight SQL's calls. Every result, of a statement or of metadata, is fetched by the same kind of ticket.

use arrow::datatypes::Schema;
use arrow::ipc::writer::IpcWriteOptions;
use arrow_flight::decode::{FlightDataDecoder, FlightRecordBatchStream};
use arrow_flight::encode::FlightDataEncoderBuilder;
use arrow_flight::error::FlightError;
use arrow_flight::flight_service_server::FlightService;
use arrow_flight::sql::server::{FlightSqlService, PeekableFlightDataStream};
use arrow_flight::sql::{
    ActionClosePreparedStatementRequest, ActionCreatePreparedStatementRequest,
    ActionCreatePreparedStatementResult, Command, CommandGetCatalogs, CommandGetDbSchemas,
    CommandGetPrimaryKeys, CommandGetSqlInfo, CommandGetTableTypes, CommandGetTables,
    CommandPreparedStatementQuery, CommandPreparedStatementUpdate, CommandStatementIngest,
    CommandStatementQuery, CommandStatementUpdate, DoPutPreparedStatementResult, ProstMessageExt, SqlInfo,
    TicketStatementQuery,
};
use arrow_flight::{
    Action, FlightData, FlightDescriptor, FlightEndpoint, FlightInfo, HandshakeRequest, HandshakeResponse,
    IpcMessage, SchemaAsIpc, Ticket,
};
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use prost::Message;
use tarn_catalog::Login;
use tarn_table::Error;
use tonic::{Request, Response, Status, Streaming};

use super::ingest::broken;
use super::statements::{Handle, rows_of};
use super::{Call, Flight, status};
use crate::engine::{Answer, Batches};

type Outcome<T> = Result<T, Status>;
type Info = Outcome<Response<FlightInfo>>;
type Asked = Request<FlightDescriptor>;
type Upload = Request<PeekableFlightDataStream>;

/// Without a first message that only says what the upload is for.
fn messages(upload: Upload) -> BoxStream<'static, Result<FlightData, FlightError>> {
    upload
        .into_inner()
        .try_filter(|message| std::future::ready(!message.data_header.is_empty()))
        .map_err(Into::into)
        .boxed()
}

impl Flight {
    fn info(&self, call: &Call, answer: Answer, asked: Asked) -> Info {
        let info = FlightInfo::new().with_descriptor(asked.into_inner());
        let info = match answer {
            Answer::Done { rows, .. } => {
                info.with_total_records(rows as i64).try_with_schema(&Schema::empty())
            }
            Answer::Rows(batches) => {
                let (schema, statement_handle) = (batches.schema.clone(), self.results.park(call, batches));
                let ticket = Ticket::new(TicketStatementQuery { statement_handle }.as_any().encode_to_vec());
                info.with_endpoint(FlightEndpoint::new().with_ticket(ticket)).try_with_schema(&schema)
            }
        };
        info.map(Response::new).map_err(|cause| status(cause.into()))
    }

    async fn statement_info(&self, handle: Handle, asked: Asked) -> Info {
        let call = Call::of(&asked)?;
        let answer = match self.run(&call, &handle).await.map_err(status)? {
            Answer::Rows(batches) => Answer::Rows(batches.plain()),
            done => done,
        };
        self.info(&call, answer, asked)
    }

    async fn metadata_info(&self, command: Command, asked: Asked) -> Info {
        let (call, name) = (Call::of(&asked)?, command.type_url().to_owned());
        let batch = self
            .metadata(&call.caller, command)
            .await
            .inspect_err(|error| call.caller.audit_if_refused(&name, error))
            .map_err(status)?;
        self.info(&call, Answer::Rows(Batches::of(batch.schema(), vec![batch])), asked)
    }

    async fn update(&self, handle: Handle, upload: Upload) -> Outcome<i64> {
        let (call, values) =
            (Call::of(&upload)?, FlightRecordBatchStream::new_from_flight_data(messages(upload)));
        Ok(self.run_for_each(&call, handle, values.map_err(broken)).await.map_err(status)? as i64)
    }
}

#[tonic::async_trait]
impl FlightSqlService for Flight {
    type FlightService = Self;

    /// Clients that were given a user begin with this, and need a token back.
    async fn do_handshake(
        &self,
        request: Request<Streaming<HandshakeRequest>>,
    ) -> Outcome<Response<BoxStream<'static, Outcome<HandshakeResponse>>>> {
        let login =
            request.extensions().get::<Login>().ok_or_else(|| Status::internal("the call has no login"))?;
        let key = format!("Bearer {}", self.guard.new_key(login.clone()));
        let mut response = Response::new(stream::iter([Ok(HandshakeResponse::default())]).boxed());
        response.metadata_mut().insert("authorization", key.parse().expect("it is ASCII"));
        Ok(response)
    }

    async fn get_flight_info_statement(&self, query: CommandStatementQuery, asked: Asked) -> Info {
        self.statement_info(Handle::of(query.query), asked).await
    }

    async fn get_flight_info_prepared_statement(
        &self,
        query: CommandPreparedStatementQuery,
        asked: Asked,
    ) -> Info {
        self.statement_info(Handle::decode(&query.prepared_statement_handle).map_err(status)?, asked).await
    }

    async fn get_flight_info_catalogs(&self, query: CommandGetCatalogs, asked: Asked) -> Info {
        self.metadata_info(Command::CommandGetCatalogs(query), asked).await
    }

    async fn get_flight_info_schemas(&self, query: CommandGetDbSchemas, asked: Asked) -> Info {
        self.metadata_info(Command::CommandGetDbSchemas(query), asked).await
    }

    async fn get_flight_info_tables(&self, query: CommandGetTables, asked: Asked) -> Info {
        self.metadata_info(Command::CommandGetTables(query), asked).await
    }

    async fn get_flight_info_table_types(&self, query: CommandGetTableTypes, asked: Asked) -> Info {
        self.metadata_info(Command::CommandGetTableTypes(query), asked).await
    }

    async fn get_flight_info_sql_info(&self, query: CommandGetSqlInfo, asked: Asked) -> Info {
        self.metadata_info(Command::CommandGetSqlInfo(query), asked).await
    }

    async fn get_flight_info_primary_keys(&self, query: CommandGetPrimaryKeys, asked: Asked) -> Info {
        self.metadata_info(Command::CommandGetPrimaryKeys(query), asked).await
    }

    async fn do_get_statement(
        &self,
        ticket: TicketStatementQuery,
        request: Request<Ticket>,
    ) -> Outcome<Response<<Self as FlightService>::DoGetStream>> {
        let Batches { schema, stream, .. } =
            self.results.take(&Call::of(&request)?, &ticket.statement_handle).map_err(status)?;
        let messages = FlightDataEncoderBuilder::new()
            .with_schema(schema)
            .build(stream.map_err(|error| status(error).into()));
        Ok(Response::new(messages.map_err(Status::from).boxed()))
    }

    async fn do_put_statement_update(&self, update: CommandStatementUpdate, upload: Upload) -> Outcome<i64> {
        self.update(Handle::of(update.query), upload).await
    }

    async fn do_put_prepared_statement_update(
        &self,
        update: CommandPreparedStatementUpdate,
        upload: Upload,
    ) -> Outcome<i64> {
        self.update(Handle::decode(&update.prepared_statement_handle).map_err(status)?, upload).await
    }

    async fn do_put_statement_ingest(&self, command: CommandStatementIngest, upload: Upload) -> Outcome<i64> {
        let call = Call::of(&upload)?;
        Ok(self.ingest(&call, command, FlightDataDecoder::new(messages(upload))).await.map_err(status)?
            as i64)
    }

    async fn do_put_prepared_statement_query(
        &self,
        query: CommandPreparedStatementQuery,
        upload: Upload,
    ) -> Outcome<DoPutPreparedStatementResult> {
        Call::of(&upload)?;
        let (mut handle, mut rows) =
            (Handle::decode(&query.prepared_statement_handle).map_err(status)?, Vec::new());
        let mut batches = FlightRecordBatchStream::new_from_flight_data(messages(upload));
        while let Some(batch) = batches.try_next().await? {
            rows.extend(rows_of(&batch).take(2));
            if rows.len() > 1 {
                return Err(status(
                    Error::unsupported("a query takes one row of parameters")
                        .with_help("run it once for each"),
                ));
            }
        }
        handle.values = rows.pop().transpose().map_err(status)?.unwrap_or_default();
        Ok(DoPutPreparedStatementResult { prepared_statement_handle: Some(handle.encode()) })
    }

    async fn do_action_create_prepared_statement(
        &self,
        statement: ActionCreatePreparedStatementRequest,
        request: Request<Action>,
    ) -> Outcome<ActionCreatePreparedStatementResult> {
        let mut prepared = ActionCreatePreparedStatementResult::default();
        if let Some(schema) = self.columns(&Call::of(&request)?, &statement.query).await.map_err(status)? {
            let encoded = IpcMessage::try_from(SchemaAsIpc::new(&schema, &IpcWriteOptions::default()));
            prepared.dataset_schema = encoded.map_err(|cause| status(cause.into()))?.0;
        }
        prepared.prepared_statement_handle = Handle::of(statement.query).encode();
        Ok(prepared)
    }

    async fn do_action_close_prepared_statement(
        &self,
        _: ActionClosePreparedStatementRequest,
        request: Request<Action>,
    ) -> Outcome<()> {
        Call::of(&request).map(drop)
    }

    async fn register_sql_info(&self, _: i32, _: &SqlInfo) {}
}
