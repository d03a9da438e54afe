//! Answers a look-up by primary key straight from the table: planning it would take longer than reading it.
//!
//! Whatever is not plainly such a look-up, and whatever is wrong with one, is left to the planner.

use datafusion::arrow::compute::kernels::cast_utils::Parser;
use datafusion::arrow::datatypes::{Date32Type, Schema};
use futures::{StreamExt, stream};
use tarn_table::{Comparison, Datum, Predicate, Result, Scan, Table, TypeKind};

use super::rename;
use crate::parse::{Constant, PointQuery};
use crate::{Rows, Session, Statement};

impl Session {
    /// `None` unless the statement asks for one row by its whole key. [`Session::run`] tries this first.
    pub async fn look_up(&self, statement: &Statement) -> Result<Option<Rows>> {
        let Some(point) = statement.as_point_query() else { return Ok(None) };
        let Some(scan) = self.plain_table(&point).await.and_then(|table| scan(&table, &point)) else {
            return Ok(None);
        };
        let fields: Vec<_> =
            scan.schema()?.fields().iter().map(|field| field.as_ref().clone().with_nullable(true)).collect();
        let schema = self.zone.label_columns(&Schema::new(fields));
        let named = schema.clone();
        Ok(Some(Rows::new(
            schema,
            stream::iter(scan.look_up().await?).map(move |batch| rename(&batch, &named)).boxed(),
        )))
    }

    /// A stored table that nothing of this session hides.
    async fn plain_table(&self, point: &PointQuery) -> Option<Table> {
        let name = self.table_name(&point.table).ok()?;
        let own = name.table().to_lowercase();
        let is_hidden = self.memory_tables.contains_key(&own)
            || self.temporary_views.contains_key(&own)
            || self.state.table_functions().contains_key(&own);
        if is_hidden || own.contains('$') || name.database().eq_ignore_ascii_case("sys") {
            return None;
        }
        self.catalog.table_for_look_ups(&name).await.ok()
    }
}

fn integer(n: i64, kind: &TypeKind) -> Option<Datum> {
    let fits = match kind {
        TypeKind::TinyInt => i8::try_from(n).is_ok(),
        TypeKind::SmallInt => i16::try_from(n).is_ok(),
        TypeKind::Int => i32::try_from(n).is_ok(),
        kind => *kind == TypeKind::BigInt,
    };
    fits.then_some(Datum::Int(n))
}

fn scan(table: &Table, point: &PointQuery) -> Option<Scan> {
    let fields = &table.schema().fields;
    let is = |(name, constant): &(String, Constant)| {
        let column = table.column(name).ok()?;
        let value = match (constant, &fields[column].data_type.kind) {
            (Constant::Text(text), kind) if kind.is_text() => Datum::Bytes(text.clone().into()),
            (Constant::Text(text) | Constant::Date(text), TypeKind::Date) if text.len() == 10 => {
                Datum::Int(Date32Type::parse(text)?.into())
            }
            (Constant::Integer(n), kind) => integer(*n, kind)?,
            // Drivers send parameters of no stated type as text.
            (Constant::Text(text), kind) => integer(text.parse().ok()?, kind)?,
            _ => return None,
        };
        Some((&fields[column].name, Predicate::Compare(column, Comparison::Equal, value)))
    };
    let (named, tests): (Vec<_>, Vec<_>) = point.equal.iter().map(is).collect::<Option<_>>()?;
    let key = &table.schema().primary_keys;
    if key.is_empty() || !key.iter().all(|column| named.contains(&column)) {
        return None;
    }
    let scan = table.scan().filter(Predicate::And(tests));
    let Some(names) = &point.columns else { return Some(scan) };
    let columns: Vec<usize> = names.iter().map(|name| table.column(name).ok()).collect::<Option<_>>()?;
    let repeats = columns.iter().enumerate().any(|(position, column)| columns[..position].contains(column));
    (!repeats).then(|| scan.project(columns))
}
