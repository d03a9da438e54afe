//! Fills the catalog with the warehouse's databases, tables and views.

use std::collections::HashSet;

use rusqlite::{Connection, Params, Result, params};
use serde_json::json;
use tarn_table::arrow_field;

use super::functions::{Facts, quote, register};
use super::{Asker, SCHEMA};
use crate::engine::Relation;
use crate::postgres::types::{Column, TYPES};
use crate::postgres::{DATABASE, SERVER_VERSION};
use crate::sha256;

const FIRST_OWN_OID: u32 = 16_384;
const SYSTEM_CLASSES: [(&str, i64); 6] = [
    ("pg_class", 1259),
    ("pg_type", 1247),
    ("pg_proc", 1255),
    ("pg_namespace", 2615),
    ("pg_constraint", 2606),
    ("pg_attribute", 1249),
];

struct Filler<'a> {
    database: &'a Connection,
    facts: Facts,
    oids: HashSet<i64>,
}

pub(super) fn fill(
    database: &Connection,
    asker: &Asker,
    databases: &[String],
    relations: &[Relation],
) -> Result<()> {
    database.execute_batch(SCHEMA)?;
    let mut filler = Filler { database, facts: Facts::default(), oids: HashSet::new() };
    filler.add_fixed(asker)?;
    for name in databases {
        let oid = filler.new_oid(name);
        filler.insert("pg_namespace (oid, nspname)", params![oid, name])?;
        filler.insert("schemata (schema_name)", [name])?;
        filler.facts.add_name("namespace", oid, name);
        for relation in relations.iter().filter(|relation| relation.name.database() == name) {
            filler.add_relation(relation, oid, *name == asker.database)?;
        }
    }
    register(database, filler.facts)?;
    database.execute_batch("PRAGMA query_only = ON")
}

impl Filler<'_> {
    fn insert(&self, into: &str, values: impl Params) -> Result<()> {
        let places = vec!["?"; into.split(',').count()].join(", ");
        self.database
            .prepare_cached(&format!("INSERT INTO {into} VALUES ({places})"))?
            .execute(values)
            .map(drop)
    }

    /// From the name, because clients carry an id from one query to the next.
    fn new_oid(&mut self, name: &str) -> i64 {
        let hash = u32::from_be_bytes(sha256(name.as_bytes()).as_ref()[..4].try_into().expect("four bytes"));
        (i64::from(FIRST_OWN_OID + (hash >> 2))..).find(|oid| self.oids.insert(*oid)).expect("one is free")
    }

    fn add_fixed(&mut self, asker: &Asker) -> Result<()> {
        self.insert("pg_database (datname)", [DATABASE])?;
        self.insert("pg_roles (rolname)", [&asker.user])?;
        self.insert("pg_namespace (oid, nspname)", params![11, "pg_catalog"])?;
        for (name, value) in asker
            .settings
            .iter()
            .map(|(name, value)| (*name, value.as_str()))
            .chain([("max_index_keys", "32")])
        {
            self.insert("pg_settings (name, setting)", [name, value])?;
            self.facts.add("setting", name, value.to_owned());
        }
        for of in &TYPES {
            let into = "pg_type (oid, typname, typlen, typarray, typelem, typinput)";
            self.insert(
                into,
                params![of.oid, of.name, of.length, of.array_oid, 0, format!("{}in", of.name)],
            )?;
            self.facts.add_name("type", of.oid.into(), of.name);
            self.facts.add_name("type", of.oid.into(), of.sql_name);
            if of.array_oid != 0 {
                self.insert(into, params![of.array_oid, format!("_{}", of.name), -1, 0, of.oid, "array_in"])?;
                self.facts.add_name("type", of.array_oid.into(), &format!("{}[]", of.sql_name));
            }
        }
        for (name, oid) in SYSTEM_CLASSES {
            self.facts.add_name("class", oid, &format!("pg_catalog.{name}"));
            self.facts.add_name("class", oid, name);
        }
        self.facts.add("user", "", asker.user.clone());
        self.facts.add("schema", "", asker.database.clone());
        self.facts.add("process", "", asker.process);
        self.facts.add(
            "version",
            "",
            format!("PostgreSQL {SERVER_VERSION} (Tarn {})", env!("CARGO_PKG_VERSION")),
        );
        Ok(())
    }

    fn add_comment(&mut self, oid: i64, column: usize, comment: Option<&String>) -> Result<()> {
        let Some(comment) = comment else { return Ok(()) };
        self.facts.add("comment", format!("{oid} {column}"), comment.clone());
        self.insert("pg_description (objoid, objsubid, description)", params![oid, column, comment])
    }

    fn add_class(
        &mut self,
        name: &str,
        namespace: i64,
        kind: &str,
        relation: &Relation,
        is_visible: bool,
    ) -> Result<i64> {
        let (database, has_index) =
            (relation.name.database(), kind == "r" && !relation.primary_key.is_empty());
        let oid = self.new_oid(&format!("{database}.{name}.{kind}"));
        let values = params![oid, name, namespace, kind, relation.fields.len(), has_index];
        self.insert("pg_class (oid, relname, relnamespace, relkind, relnatts, relhasindex)", values)?;
        self.facts.add("visible", oid, is_visible);
        self.facts.add_name("class", oid, &format!("{}.{}", quote(database), quote(name)));
        if is_visible {
            self.facts.add_name("class", oid, &quote(name));
        }
        Ok(oid)
    }

    fn add_relation(&mut self, relation: &Relation, namespace: i64, is_visible: bool) -> Result<()> {
        let (database, name) = (relation.name.database(), relation.name.table());
        let (kind, table_type) =
            if relation.view_query.is_some() { ("v", "VIEW") } else { ("r", "BASE TABLE") };
        let oid = self.add_class(name, namespace, kind, relation, is_visible)?;
        self.insert("tables (table_schema, table_name, table_type)", [database, name, table_type])?;
        self.add_comment(oid, 0, relation.comment.as_ref())?;
        self.facts.add("view", oid, relation.view_query.clone());
        for (number, field) in (1..).zip(&relation.fields) {
            let Column { kind, modifier, .. } = Column::of(&arrow_field(field));
            let (is_required, default) = (!field.data_type.nullable, &field.default_value);
            self.insert(
                "pg_attribute (attrelid, attnum, attname, atttypid, attlen, atttypmod, attnotnull, atthasdef)",
                params![oid, number, field.name, kind.oid(), kind.length(), modifier, is_required, default.is_some()],
            )?;
            if default.is_some() {
                self.insert("pg_attrdef (adrelid, adnum, adbin)", params![oid, number, default])?;
            }
            self.add_comment(oid, number, field.description.as_ref())?;
            let (of, nullable) = (kind.facts(), if is_required { "NO" } else { "YES" });
            let (precision, scale) =
                (modifier > 0).then(|| ((modifier - 4) >> 16, (modifier - 4) & 0xffff)).unzip();
            self.insert(
                "columns (table_schema, table_name, column_name, ordinal_position, column_default, is_nullable, data_type,
                    udt_name, numeric_precision, numeric_scale)",
                params![database, name, field.name, number, default, nullable, of.sql_name, of.name, precision, scale],
            )?;
        }
        if relation.primary_key.is_empty() {
            Ok(())
        } else {
            self.add_key(relation, oid, namespace, is_visible)
        }
    }

    /// As an index and a constraint, which share one id.
    fn add_key(&mut self, relation: &Relation, table: i64, namespace: i64, is_visible: bool) -> Result<()> {
        let (database, table_name, key) =
            (relation.name.database(), relation.name.table(), &relation.primary_key);
        let name = format!("{table_name}_pkey");
        let oid = self.add_class(&name, namespace, "i", relation, is_visible)?;
        let number = |column: &String| {
            relation.fields.iter().position(|field| field.name == *column).map(|position| position + 1)
        };
        let (numbers, zeros) = (
            json!(Vec::from_iter(key.iter().map(number))).to_string(),
            json!(vec![0; key.len()]).to_string(),
        );
        self.insert(
            "pg_index (indexrelid, indrelid, indnatts, indnkeyatts, indkey, indoption, indclass)",
            params![oid, table, key.len(), key.len(), numbers, zeros, zeros],
        )?;
        self.insert(
            "pg_constraint (oid, conname, connamespace, conrelid, conindid, conkey)",
            params![oid, name, namespace, table, oid, numbers],
        )?;
        self.insert(
            "table_constraints (constraint_schema, constraint_name, table_schema, table_name)",
            [database, &name, database, table_name],
        )?;
        for (position, column) in (1..).zip(key) {
            self.facts.add("index", format!("{oid} {position}"), quote(column));
            self.insert(
                "key_column_usage (constraint_schema, constraint_name, table_schema, table_name, column_name, ordinal_position)",
                params![database, name, database, table_name, column, position],
            )?;
        }
        let columns = Vec::from_iter(key.iter().map(|column| quote(column))).join(", ");
        self.facts.add("constraint", oid, format!("PRIMARY KEY ({columns})"));
        let definition = format!(
            "CREATE UNIQUE INDEX {} ON {}.{} USING lsm ({columns})",
            quote(&name),
            quote(database),
            quote(table_name)
        );
        self.facts.add("index", format!("{oid} 0"), definition);
        Ok(())
    }
}
