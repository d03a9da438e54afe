//! Checks a row filter or a mask against its table, so that a mistake is the administrator's to see and not a user's.

use datafusion::arrow::compute::can_cast_types;
use datafusion::arrow::datatypes::DataType;
use datafusion::sql::sqlparser::tokenizer::Token;
use tarn_catalog::{Column, Restriction, RowPolicy};
use tarn_table::{Error, Result, same_name};

use super::changes::column_of;
use crate::Session;
use crate::parse::{NewPolicy, tokenize};
use crate::provider::Relation;
use crate::query::Order;
use crate::zone::Zone;

impl Session {
    /// For a table that does not exist yet. If it turns out not to fit, its users' queries fail.
    pub(super) fn unchecked_policy(&self, given: NewPolicy) -> Result<RowPolicy> {
        let mut policy = RowPolicy::default();
        (policy.name, policy.table, policy.masked) = (
            given.name,
            (&self.table_name(&given.table)?).into(),
            given.masked.as_deref().map(Column::named),
        );
        (policy.to, policy.except, policy.expression) = (given.to, given.except, given.expression);
        Ok(policy)
    }

    pub(super) async fn checked_policy(&self, given: NewPolicy) -> Result<RowPolicy> {
        let (name, masked) = (self.table_name(&given.table)?, given.masked.clone());
        let (table, mut policy, mut restriction) =
            (self.catalog.table(&name).await?, self.unchecked_policy(given)?, Restriction::default());
        let words = tokenize(&policy.expression)?;
        let is_named = |name: &str| {
            words
                .iter()
                .any(|token| matches!(&token.token, Token::Word(word) if same_name(&word.value, name)))
        };
        policy.uses =
            table.schema().fields.iter().filter(|field| is_named(&field.name)).map(Into::into).collect();
        policy.masked = masked.as_deref().map(|name| column_of(&table, name)).transpose()?;
        match &masked {
            Some(column) => restriction.masks.push((column.clone(), policy.expression.clone())),
            None => restriction.filters.push(policy.expression.clone()),
        }
        let (stored, unplanned) =
            (Relation::table(&table, table.scan(), Order::Any, &Zone::utc()), |error: Error| {
                error.within(format!("in the {}", policy.kind()))
            });
        let planned =
            self.plan_restricted(&name, stored, &restriction, Order::Any).await.map_err(unplanned)?;
        let result = planned.run().await.map_err(unplanned)?.schema();
        if let Some(column) = masked.map(|name| table.column(&name)).transpose()? {
            let (field, stored) = (&table.schema().fields[column], table.arrow_schema());
            let (given, wanted) = (result.field(column).data_type(), stored.field(column).data_type());
            let is_text = matches!(given, DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View);
            if !can_cast_types(given, wanted) || is_text && !field.data_type.kind.is_text() {
                return Err(Error::invalid(format!(
                    "the mask gives {given}, but column {} is {}",
                    field.name, field.data_type.kind
                ))
                .with_help("give a value of the column's type, or NULL"));
            }
        }
        Ok(policy)
    }
}
