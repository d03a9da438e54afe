//! Queries that other statements are carried out with.

use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::{Tokens, tokenize};

/// Builds a query from our own text, quoted names and the user's tokens.
#[derive(Default, Clone)]
pub(crate) struct Sql(pub(crate) Tokens);

impl Sql {
    pub(crate) fn text(mut self, text: &str) -> Self {
        self.0.extend(tokenize(&format!(" {text} ")).expect("our own SQL is valid"));
        self
    }

    pub(crate) fn name(mut self, parts: &[&str]) -> Self {
        for (index, part) in parts.iter().enumerate() {
            self.0.extend((index > 0).then(|| TokenWithSpan::wrap(Token::Period)));
            self.0.push(TokenWithSpan::wrap(Token::make_word(part, Some('`'))));
        }
        self
    }

    pub(crate) fn tokens(mut self, tokens: &Tokens) -> Self {
        self.0.extend_from_slice(tokens);
        self
    }

    pub(crate) fn bracketed(self, tokens: &Tokens) -> Self {
        self.text("(").tokens(tokens).text(")")
    }
}
