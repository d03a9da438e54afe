//! Refuses a statement whose tree would be too deep to plan.
//!
//! Planning recurses, and a stack that overflows ends the process with everybody's work in it. The parser
//! bounds brackets, but builds a chain such as `a + b + c` in a loop, so this looks at the tokens first.

use std::collections::HashMap;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use tarn_table::{Error, ErrorKind, Result};

use super::{Statement, is_blank};

const MAX_BRACKETS: usize = 40;
const MAX_OPERATORS: usize = 1000;
const MAX_RELATIONS: usize = 200;
/// Some keywords, such as INTERVAL, make the parser recurse without counting.
const MAX_WORDS: usize = 100;
const MAX_STEPS: usize = 2000;

/// What lies inside one pair of brackets.
#[derive(Default)]
struct Level {
    /// Since the last comma.
    operators: usize,
    /// The most operators in a row within any brackets of this item, and of any item so far.
    inner: usize,
    deepest: usize,
    /// Tells the FROM of a query from that of a function such as `extract`.
    is_query: bool,
    is_in_from: bool,
    /// The word after the last `WITH` or comma, which before any SELECT names a `WITH` query.
    name: String,
    /// How many tables are read in here, with each `WITH` query written out.
    reads: usize,
}

impl Level {
    fn end_item(&mut self) {
        self.deepest =
            self.deepest.max(std::mem::take(&mut self.operators) + std::mem::take(&mut self.inner));
    }
}

fn too_deep(what: String, help: &str) -> Result<()> {
    Err(Error::new(ErrorKind::TooLarge, format!("the statement has more than {what}")).with_help(help))
}

impl Statement {
    /// A server's sessions make this check of every query that they plan.
    pub fn check_nesting(&self) -> Result<()> {
        check_nesting(&self.tokens)
    }
}

pub(crate) fn check_nesting(tokens: &[TokenWithSpan]) -> Result<()> {
    use Keyword::*;
    let (mut outer, mut level, mut relations) = (Vec::<Level>::new(), Level::default(), 0);
    let (mut previous, mut words, mut angles) = (&Token::EOF, 0, 0usize);
    let mut named: HashMap<String, usize> = HashMap::new();
    for token in tokens.iter().filter(|token| !is_blank(token)) {
        let follows =
            |keywords: &[Keyword]| matches!(previous, Token::Word(word) if keywords.contains(&word.keyword));
        words = if matches!(&token.token, Token::Word(word) if ![WHEN, AND, OR].contains(&word.keyword)) {
            words + 1
        } else {
            0
        };
        angles = match token.token {
            Token::Lt if follows(&[STRUCT, ARRAY, MAP, ROW, MULTISET]) => angles + 1,
            Token::Gt => angles.saturating_sub(1),
            Token::ShiftRight => angles.saturating_sub(2),
            _ => angles,
        };
        if let Token::Word(word) = &token.token {
            if follows(&[FROM, JOIN]) || level.is_in_from && matches!(previous, Token::Comma | Token::LParen)
            {
                level.reads += named.get(&word.value.to_lowercase()).copied().unwrap_or(1);
            } else if follows(&[WITH, RECURSIVE]) || *previous == Token::Comma {
                level.name = word.value.to_lowercase();
            }
        }
        match &token.token {
            Token::VerticalBarRightAngleBracket => relations += 1,
            Token::LParen | Token::LBracket | Token::LBrace => {
                level.operators += usize::from(token.token == Token::LBracket);
                outer.push(std::mem::take(&mut level));
            }
            Token::RParen | Token::RBracket | Token::RBrace => {
                level.end_item();
                let (inner, reads) = (level.deepest, level.reads);
                level = outer.pop().unwrap_or(level);
                (level.inner, level.reads) = (level.inner.max(inner), level.reads + reads);
                named.extend((reads > 0 && !level.is_query).then(|| (level.name.clone(), reads)));
            }
            Token::Comma => {
                relations += usize::from(level.is_in_from);
                level.end_item();
            }
            Token::Word(word) => match word.keyword {
                FROM if follows(&[DISTINCT]) => {}
                FROM if !level.is_query && !matches!(previous, Token::LParen | Token::EOF) => {}
                SELECT => (level.is_query, level.is_in_from) = (true, false),
                FROM | JOIN | UNION | EXCEPT | INTERSECT | MINUS | LATERAL | PIVOT | UNPIVOT => {
                    relations += 1;
                    level.is_in_from |= word.keyword == FROM;
                }
                WHERE | GROUP | ORDER | WINDOW | SET => level.is_in_from = false,
                AND | OR | XOR | IS | IN | LIKE | ILIKE | RLIKE | REGEXP | SIMILAR | BETWEEN | AT
                | COLLATE | DIV | NOTNULL | OPERATOR | OVERLAPS | MEMBER => level.operators += 1,
                _ => {}
            },
            Token::Number(..) | Token::SingleQuotedString(_) | Token::Placeholder(_) | Token::Period => {}
            _ => level.operators += 1,
        }
        previous = &token.token;
        if words > MAX_WORDS {
            return too_deep(format!("{MAX_WORDS} words in a row"), "look for a missing comma or operator");
        }
        if outer.len() + angles > MAX_BRACKETS {
            return too_deep(
                format!("{MAX_BRACKETS} brackets inside each other"),
                "move the inner parts to views",
            );
        }
        if level.operators + level.inner > MAX_OPERATORS {
            return too_deep(
                format!("{MAX_OPERATORS} operators in one expression"),
                "use IN (...), or join a table of the values",
            );
        }
        if level.reads > MAX_STEPS {
            return too_many_steps();
        }
        if relations > MAX_RELATIONS {
            return too_deep(format!("{MAX_RELATIONS} tables, joins and unions"), "split it into several");
        }
    }
    Ok(())
}

/// A view or a `WITH` query is planned anew for each use, so a short text can be a vast plan. Optimizing that
/// could not be cancelled.
pub(crate) fn check_plan_size(plan: &LogicalPlan) -> Result<()> {
    let mut steps = 0;
    drop(plan.apply_with_subqueries(|_| {
        steps += 1;
        Ok(if steps > MAX_STEPS { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    }));
    if steps > MAX_STEPS { too_many_steps() } else { Ok(()) }
}

fn too_many_steps() -> Result<()> {
    too_deep(
        format!("{MAX_STEPS} steps, with its views and WITH queries written out"),
        "store a part in a table",
    )
}
