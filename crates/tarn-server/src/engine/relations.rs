//! Tables and views, as the protocols' own catalogs list them.

use futures::{StreamExt, stream};
use tarn_catalog::{TableName, View};
use tarn_sql::{Outcome, Statement};
use tarn_table::{Field, Result, TypeKind, paimon_type};

use super::{Caller, Engine};

pub(crate) struct Relation {
    pub(crate) name: TableName,
    /// `None` for a table.
    pub(crate) view_query: Option<String>,
    pub(crate) fields: Vec<Field>,
    pub(crate) primary_key: Vec<String>,
    pub(crate) comment: Option<String>,
}

impl Engine {
    /// Sorted. One that is damaged is listed with no columns, so that it does not hide the others.
    pub(crate) async fn relations(&self, caller: &Caller, with_columns: bool) -> Result<Vec<Relation>> {
        let mut names = Vec::new();
        for database in caller.catalog.databases().await? {
            let (tables, views) =
                futures::join!(caller.catalog.tables(&database), caller.catalog.views(&database));
            for (listed, is_view) in [(tables, false), (views, true)] {
                let valid = listed
                    .unwrap_or_default()
                    .into_iter()
                    .filter_map(|name| TableName::new(&database, &name).ok());
                names.extend(valid.map(|name| (name, is_view)));
            }
        }
        names.sort();
        let describe = |(name, is_view): (TableName, bool)| async move {
            let view_query = is_view.then(String::new);
            let mut relation =
                Relation { name, view_query, fields: Vec::new(), primary_key: Vec::new(), comment: None };
            if with_columns {
                drop(self.describe(caller, &mut relation).await);
            }
            relation
        };
        Ok(stream::iter(names).map(describe).buffered(16).collect().await)
    }

    async fn describe(&self, caller: &Caller, relation: &mut Relation) -> Result<()> {
        if relation.view_query.is_none() {
            let schema = caller.catalog.table_schema(&relation.name).await?;
            (relation.fields, relation.primary_key, relation.comment) =
                (schema.fields, schema.primary_keys, schema.comment);
        } else if let Some((name, view)) = caller.catalog.view(&relation.name).await? {
            (relation.view_query, relation.comment) = (Some(view.query.clone()), view.comment.clone());
            relation.fields = self.view_fields(caller, &name, &view).await?;
        }
        Ok(())
    }

    /// As its maker gave them, or else as its query gives them now.
    pub(crate) async fn view_fields(
        &self,
        caller: &Caller,
        name: &TableName,
        view: &View,
    ) -> Result<Vec<Field>> {
        if !view.fields.is_empty() {
            return Ok(view.fields.clone());
        }
        // Names hold no backticks.
        let query =
            Statement::split(&format!("SELECT * FROM `{}`.`{}` LIMIT 0", name.database(), name.table()))?
                .remove(0);
        let Outcome::Rows(rows) = self.blank_session.fork_for(caller.principal()).run(query).await? else {
            return Ok(Vec::new());
        };
        let field = |(id, field): (i32, &arrow::datatypes::FieldRef)| {
            Field::new(
                id,
                field.name(),
                paimon_type(field.data_type()).unwrap_or(TypeKind::STRING).nullable(),
            )
        };
        Ok((0..).zip(rows.schema().fields()).map(field).collect())
    }
}
