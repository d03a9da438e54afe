//! Prepared statements and portals. A statement is planned each time it runs, with its values in place.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use pgwire::messages::data::{NoData, ParameterDescription};
use pgwire::messages::extendedquery::{
    Bind, BindComplete, CloseComplete, Parse, ParseComplete, PortalSuspended,
};
use pgwire::messages::response::EmptyQueryResponse;
use pgwire::messages::{PgWireBackendMessage as Backend, PgWireFrontendMessage as Frontend};
use tarn_sql::Parameter;
use tarn_table::{Error, ErrorKind, Result};

use super::connection::{Connection, Outcome, Routed};
use super::control::Control;
use super::cursor::push_tag;
use super::parameters;
use super::types::{Column, PgType};
use crate::engine::split;
use crate::locked;

const MAX_NAMED: usize = 10_000;
const STATEMENT: u8 = b'S';

#[derive(Default)]
pub(super) struct Extended {
    pub(super) statements: HashMap<String, Arc<Prepared>>,
    portals: HashMap<String, Portal>,
    pub(super) is_jdbc: bool,
}

pub(super) struct Prepared {
    /// `None` for an empty one.
    routed: Option<Routed>,
    /// 0 where the client named none.
    types: Vec<u32>,
    /// As the client was last told, if it has asked. Unless it asks again, it will decode results so.
    columns: Mutex<Option<Option<Vec<Column>>>>,
}

struct Portal {
    prepared: Arc<Prepared>,
    parameters: Vec<Parameter>,
    formats: Vec<i16>,
    outcome: Option<Outcome>,
}

impl Extended {
    pub(super) fn close_portals(&mut self) {
        self.portals.clear();
    }

    pub(super) fn has_open_cursor(&self) -> bool {
        self.portals
            .values()
            .any(|portal| matches!(&portal.outcome, Some(Outcome::Rows(cursor)) if !cursor.has_ended))
    }

    fn statement(&self, name: &str) -> Result<Arc<Prepared>> {
        self.statements
            .get(name)
            .cloned()
            .ok_or_else(|| Error::invalid(format!("there is no prepared statement \"{name}\"")))
    }

    fn take_portal(&mut self, name: &str) -> Result<Portal> {
        self.portals.remove(name).ok_or_else(|| Error::invalid(format!("there is no portal \"{name}\"")))
    }

    fn check_room(&self) -> Result<()> {
        if self.statements.len() + self.portals.len() < MAX_NAMED {
            return Ok(());
        }
        Err(Error::new(ErrorKind::TooLarge, format!("the connection has {MAX_NAMED} statements and portals"))
            .with_help("close some"))
    }

    fn parse(&mut self, message: Parse) -> Result<()> {
        self.check_room()?;
        let mut statements = split(&message.query)?;
        if statements.len() > 1 {
            return Err(
                Error::invalid("a prepared statement must be one statement").with_help("send each by itself")
            );
        }
        let (statement, mut types) = (statements.pop(), message.type_oids);
        types.resize(
            types.len().max(statement.as_ref().map_or(0, |statement| statement.parameter_count())),
            0,
        );
        let prepared = Prepared { routed: statement.map(Routed::of), types, columns: Mutex::default() };
        self.statements.insert(message.name.unwrap_or_default(), Arc::new(prepared));
        Ok(())
    }

    fn bind(&mut self, message: Bind, zone: &str) -> Result<()> {
        self.check_room()?;
        let prepared = self.statement(&message.statement_name.unwrap_or_default())?;
        if message.parameters.len() != prepared.types.len() {
            let (wanted, given) = (prepared.types.len(), message.parameters.len());
            return Err(Error::invalid(format!("the statement has {wanted} parameters, but {given} values")));
        }
        let decode =
            |(position, (bytes, oid)): (usize, (&Option<bytes::Bytes>, &u32))| {
                let is_binary = super::cursor::is_binary(&message.parameter_format_codes, position);
                parameters::decode(*oid, is_binary, bytes.as_deref())
                    .and_then(|value| {
                        if self.is_jdbc && *oid == 0 { super::jdbc::typed(value, zone) } else { Ok(value) }
                    })
                    .map_err(|error| error.within(format!("parameter {}", position + 1)))
            };
        let parameters =
            message.parameters.iter().zip(&prepared.types).enumerate().map(decode).collect::<Result<_>>()?;
        let portal =
            Portal { prepared, parameters, formats: message.result_column_format_codes, outcome: None };
        self.portals.insert(message.portal_name.unwrap_or_default(), portal);
        Ok(())
    }
}

impl Prepared {
    /// Whether it gives rows, and changes nothing.
    fn only_reads(&self) -> bool {
        const READS: [&str; 10] =
            ["select", "with", "values", "from", "(", "explain", "show", "describe", "desc", "preview"];
        match &self.routed {
            Some(Routed::Engine(statement)) => READS.contains(&statement.first_word().as_str()),
            routed => matches!(routed, Some(Routed::Catalog(_) | Routed::Control(Control::Show(_)))),
        }
    }

    fn is_call(&self) -> bool {
        matches!(&self.routed, Some(Routed::Engine(statement)) if statement.changes_and_gives_rows())
    }
}

impl Connection<'_> {
    pub(super) async fn answer_extended(&mut self, message: Frontend) -> Result<()> {
        match message {
            Frontend::Parse(parse) => self
                .extended
                .parse(parse)
                .map(|()| self.out.push(Backend::ParseComplete(ParseComplete::new()))),
            Frontend::Bind(bind) => {
                let session = self.session.lock().await;
                self.extended
                    .bind(bind, session.time_zone())
                    .map(|()| self.out.push(Backend::BindComplete(BindComplete::new())))
            }
            Frontend::Describe(describe) if describe.target_type == STATEMENT => {
                self.describe_statement(&describe.name.unwrap_or_default()).await
            }
            Frontend::Describe(describe) => self.describe_portal(describe.name.unwrap_or_default()).await,
            Frontend::Execute(execute) => {
                let limit = usize::try_from(execute.max_rows).ok().filter(|limit| *limit > 0);
                self.run_portal(execute.name.unwrap_or_default(), limit.unwrap_or(usize::MAX)).await
            }
            Frontend::Close(close) => {
                match (close.target_type, close.name.unwrap_or_default()) {
                    (STATEMENT, name) => drop(self.extended.statements.remove(&name)),
                    (_, name) => drop(self.extended.portals.remove(&name)),
                }
                self.out.push(Backend::CloseComplete(CloseComplete::new()));
                Ok(())
            }
            _ => Err(Error::unsupported("this message of the protocol is not supported")),
        }
    }

    /// The columns are those that the query has with any values of the stated types.
    async fn describe_statement(&mut self, name: &str) -> Result<()> {
        let prepared = self.extended.statement(name)?;
        let types =
            prepared.types.iter().map(|oid| if *oid == 0 { PgType::Text.oid() } else { *oid }).collect();
        self.out.push(Backend::ParameterDescription(ParameterDescription::new(types)));
        let mut columns = None;
        if let Some(routed) = prepared.routed.as_ref().filter(|_| prepared.only_reads()) {
            let samples: Vec<_> = prepared.types.iter().map(|oid| parameters::sample(*oid)).collect();
            if let Routed::Engine(statement) = routed {
                let schema =
                    self.engine.columns(&self.caller(), &self.session, statement.bind(&samples)?).await?;
                columns = Some(schema.fields().iter().map(|field| Column::of(field)).collect());
            } else if let Outcome::Rows(cursor) = self.execute(routed, &samples).await? {
                columns = Some(cursor.columns);
            }
        }
        match locked(&prepared.columns).insert(columns) {
            Some(columns) => super::cursor::describe(columns, &[], self.out),
            None => self.out.push(Backend::NoData(NoData::new())),
        }
        Ok(())
    }

    /// A result's columns are known only once it has begun, so this begins it.
    async fn describe_portal(&mut self, name: String) -> Result<()> {
        let mut portal = self.extended.take_portal(&name)?;
        if portal.outcome.is_none() && (portal.prepared.only_reads() || portal.prepared.is_call()) {
            *locked(&portal.prepared.columns) = None;
            portal.outcome = self.begin(&mut portal).await?;
        }
        match &mut portal.outcome {
            Some(Outcome::Rows(cursor)) => {
                *locked(&portal.prepared.columns) = Some(Some(cursor.columns.clone()));
                cursor.describe(self.out);
            }
            _ => self.out.push(Backend::NoData(NoData::new())),
        }
        self.extended.portals.insert(name, portal);
        Ok(())
    }

    async fn begin(&mut self, portal: &mut Portal) -> Result<Option<Outcome>> {
        let Some(routed) = &portal.prepared.routed else { return Ok(None) };
        let mut outcome = self.execute(routed, &portal.parameters).await?;
        if let Outcome::Rows(cursor) = &mut outcome {
            cursor.formats = portal.formats.clone();
            match &*locked(&portal.prepared.columns) {
                Some(Some(told)) => cursor.keep_to(told)?,
                // A procedure's columns cannot be told before it runs.
                Some(None) => outcome = Outcome::Tag("CALL".into()),
                None => {}
            }
        }
        Ok(Some(outcome))
    }

    async fn run_portal(&mut self, name: String, limit: usize) -> Result<()> {
        let mut portal = self.extended.take_portal(&name)?;
        if portal.outcome.is_none() {
            portal.outcome = self.begin(&mut portal).await?;
        }
        match &mut portal.outcome {
            None => self.out.push(Backend::EmptyQueryResponse(EmptyQueryResponse::new())),
            Some(Outcome::Tag(tag)) => push_tag(self.out, tag.clone()),
            Some(Outcome::Rows(cursor)) => {
                cursor.send(self.out, limit).await?;
                if !cursor.has_ended {
                    self.out.push(Backend::PortalSuspended(PortalSuspended::new()));
                }
            }
        }
        self.extended.portals.insert(name, portal);
        Ok(())
    }
}
