//! Remembers how lower-cased names were spelt.

use std::collections::{HashMap, HashSet};

use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

/// All keys are in lower case.
#[derive(Default)]
pub(super) struct Spellings {
    aliases: HashMap<String, String>,
    words: HashMap<String, String>,
    /// Each table's name and columns.
    tables: Vec<(String, HashMap<String, String>)>,
    /// Members of ROW columns keep their case, so it is the query that is respelt.
    members: HashMap<String, String>,
    nested_columns: HashSet<String>,
}

impl Spellings {
    pub(super) fn lower(tokens: &mut [TokenWithSpan]) -> Self {
        let mut spellings = Self::default();
        // An alias follows AS, and a type too; but a type is not followed by a comma or a clause.
        let (mut after_as, mut alias) = (false, None);
        for token in tokens.iter_mut().filter(|token| !matches!(token.token, Token::Whitespace(_))) {
            if let Some((lower, written)) =
                alias.take().filter(|_| !matches!(token.token, Token::RParen | Token::LParen))
            {
                spellings.aliases.entry(lower).or_insert(written);
            }
            let follows_as = std::mem::take(&mut after_as);
            let Token::Word(word) = &mut token.token else { continue };
            after_as = word.keyword == Keyword::AS;
            let lower = word.value.to_lowercase();
            let written = std::mem::replace(&mut word.value, lower.clone());
            alias = follows_as.then(|| (lower.clone(), written.clone()));
            spellings.words.entry(lower).or_insert(written);
        }
        spellings.aliases.extend(alias);
        spellings
    }

    pub(super) fn add_table(&mut self, table: &str, schema: &Schema) {
        let columns = schema.fields().iter().map(|field| (field.name().to_lowercase(), field.name().clone()));
        self.tables.push((table.to_lowercase(), columns.collect()));
        for field in schema.fields().iter().filter(|field| field.data_type().is_nested()) {
            self.nested_columns.insert(field.name().to_lowercase());
            self.add_members(field.data_type());
        }
    }

    fn add_members(&mut self, of: &DataType) {
        match of {
            DataType::List(inner) | DataType::Map(inner, _) => self.add_members(inner.data_type()),
            DataType::Struct(members) => {
                for member in members {
                    self.members.entry(member.name().to_lowercase()).or_insert_with(|| member.name().clone());
                    self.add_members(member.data_type());
                }
            }
            _ => {}
        }
    }

    /// As the query spelt it.
    pub(super) fn word<'a>(&'a self, lower: &'a str) -> &'a str {
        self.words.get(lower).map_or(lower, String::as_str)
    }

    /// A result column: as its table spells it, or its alias, or any table, or the query.
    pub(super) fn column<'a>(&'a self, table: Option<&str>, lower: &'a str) -> &'a str {
        let among = |wanted: Option<&str>| {
            self.tables
                .iter()
                .filter(|(name, _)| wanted.is_none_or(|wanted| wanted == name))
                .find_map(|(_, columns)| columns.get(lower))
        };
        let spelt = table
            .and_then(|table| among(Some(table)))
            .or_else(|| self.aliases.get(lower))
            .or_else(|| among(None));
        spelt.map_or_else(|| self.word(lower), String::as_str)
    }

    pub(super) fn is_nested_column(&self, lower: &str) -> bool {
        self.nested_columns.contains(lower)
    }

    pub(super) fn member(&self, lower: &str) -> Option<&str> {
        self.members.get(lower).map(String::as_str)
    }
}
