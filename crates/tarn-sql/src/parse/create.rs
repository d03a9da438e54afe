//! `CREATE TABLE` and `CREATE DATABASE`.

use datafusion::sql::sqlparser::tokenizer::Token;
use tarn_table::{Error, Field, Result, TableDefinition};

use super::Command;
use super::cursor::Cursor;
use super::types::data_type;

pub(super) fn create_table(cursor: &mut Cursor) -> Result<Command> {
    let if_absent = cursor.take_words("IF NOT EXISTS");
    let name = cursor.name()?;
    let mut definition = TableDefinition::default();
    if *cursor.peek(0) == Token::LParen {
        cursor.list(|cursor| element(cursor, &mut definition))?;
    }
    while clause(cursor, &mut definition)? {}
    match definition.options.remove("connector") {
        Some(connector) if connector != "paimon" => {
            return Err(Error::unsupported(format!("'connector' = '{connector}' is not supported"))
                .with_help("load files and change streams with tarn ingest"));
        }
        _ => {}
    }
    let rows = cursor.take_words("AS").then(|| cursor.query());
    Ok(Command::CreateTable { name, if_absent, definition, rows })
}

pub(super) fn create_database(cursor: &mut Cursor) -> Result<Command> {
    let (if_absent, name) = (cursor.take_words("IF NOT EXISTS"), cursor.identifier()?);
    let mut database = tarn_catalog::Database::default();
    loop {
        if cursor.take_words("LOCATION") {
            database.location = Some(cursor.string()?);
        } else if cursor.take_words("COMMENT") {
            database.options.insert("comment".into(), cursor.string()?);
        } else if cursor.take_words("WITH DBPROPERTIES") || cursor.take_words("WITH") {
            database.options.extend(cursor.list(option)?);
        } else {
            database.location = database.options.remove("location").or(database.location);
            return Ok(Command::CreateDatabase { name, if_absent, database });
        }
    }
}

fn set_primary_key(
    cursor: &mut Cursor,
    definition: &mut TableDefinition,
    columns: Vec<String>,
) -> Result<()> {
    cursor.take_words("NOT ENFORCED");
    if !std::mem::replace(&mut definition.primary_key, columns).is_empty() {
        return Err(Error::invalid("the table has two primary keys")
            .with_help("list the columns of one, as in PRIMARY KEY (a, b)"));
    }
    Ok(())
}

fn element(cursor: &mut Cursor, definition: &mut TableDefinition) -> Result<()> {
    if cursor.is_word(2, "PRIMARY") && cursor.take_words("CONSTRAINT") {
        cursor.identifier()?;
    }
    if cursor.take_words("PRIMARY KEY") {
        let columns = cursor.list(Cursor::identifier)?;
        return set_primary_key(cursor, definition, columns);
    }
    if cursor.take_words("WATERMARK FOR") || cursor.is_word(1, "AS") {
        return Err(Error::unsupported("watermarks and computed columns are not supported")
            .with_help("order rows by event time with 'sequence.field' or sequence groups"));
    }
    let name = cursor.identifier()?;
    column(cursor, definition, name)
}

fn column(cursor: &mut Cursor, definition: &mut TableDefinition, name: String) -> Result<()> {
    let data_type = data_type(cursor, 0).map_err(|error| error.within(format!("column {name}")))?;
    let mut field = Field::new(0, name, data_type);
    loop {
        if cursor.take_words("PRIMARY KEY") {
            set_primary_key(cursor, definition, vec![field.name.clone()])?;
        } else if !column_attribute(cursor, &mut field)? {
            definition.columns.push(field);
            return Ok(());
        }
    }
}

/// False if none starts here.
pub(super) fn column_attribute(cursor: &mut Cursor, field: &mut Field) -> Result<bool> {
    if cursor.take_words("NOT NULL") {
        field.data_type.nullable = false;
    } else if cursor.take_words("COMMENT") {
        field.description = Some(cursor.string()?);
    } else if cursor.take_words("DEFAULT") {
        field.default_value = cursor.default_value()?;
    } else if cursor.is_word(0, "METADATA|UNIQUE|CHECK|REFERENCES") {
        return Err(Error::unsupported(format!(
            "column {}: {} is not supported",
            field.name,
            cursor.peek(0)
        )));
    } else {
        return Ok(false);
    }
    Ok(true)
}

/// False if none starts here.
fn clause(cursor: &mut Cursor, definition: &mut TableDefinition) -> Result<bool> {
    if cursor.take_words("USING") {
        cursor.expect_words("PAIMON")?;
    } else if cursor.take_words("COMMENT") {
        definition.comment = Some(cursor.string()?);
    } else if cursor.take_words("LOCATION") {
        definition.options.insert("path".into(), cursor.string()?);
    } else if cursor.take_words("PARTITIONED BY") {
        definition.partition_by = cursor.list(|cursor| {
            let name = cursor.identifier()?;
            // Hive declares partition columns here.
            if matches!(cursor.peek(0), Token::Word(_)) {
                column(cursor, definition, name.clone())?;
            }
            Ok(name)
        })?;
    } else if cursor.take_words("WITH|TBLPROPERTIES|OPTIONS") {
        for (key, value) in cursor.list(option)? {
            if definition.options.insert(key.clone(), value).is_some() {
                return Err(Error::invalid(format!("option '{key}' is given twice")));
            }
        }
    } else {
        return Ok(false);
    }
    Ok(true)
}

pub(super) fn option_key(cursor: &mut Cursor) -> Result<String> {
    cursor.string().or_else(|error| cursor.name().map(|parts| parts.join(".")).map_err(|_| error))
}

pub(super) fn option(cursor: &mut Cursor) -> Result<(String, String)> {
    let key = option_key(cursor)?;
    cursor.take(Token::Eq);
    let value = cursor.literal()?.ok_or_else(|| Error::invalid(format!("option '{key}' cannot be NULL")))?;
    Ok((key, value))
}
