//! Turns what Flink and Spark users type into what DataFusion understands.

use std::collections::HashSet;
use std::ops::ControlFlow;

use datafusion::arrow::datatypes::{Field, FieldRef};
use datafusion::logical_expr::planner::TypePlanner;
use datafusion::sql::sqlparser::ast::{
    self, AccessExpr, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, ObjectName, SelectItem,
    TypedString, Value, VisitMut, VisitorMut, visit_relations_mut,
};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use tarn_table::{TypeKind, arrow_type};

use super::Spellings;
use crate::parse::scalar_type;

/// The schema that files named by path appear in.
pub(super) const FILES: &str = "$files";

/// Casts to the types that DataFusion lacks or defines otherwise: a plain TIMESTAMP has six digits.
#[derive(Debug)]
pub(super) struct PaimonTypes;

impl TypePlanner for PaimonTypes {
    fn plan_type_field(&self, sql_type: &ast::DataType) -> datafusion::error::Result<Option<FieldRef>> {
        let ours = |kind: &TypeKind| {
            matches!(sql_type, ast::DataType::Custom(..))
                || matches!(
                    kind,
                    TypeKind::Timestamp(_)
                        | TypeKind::TimestampLtz(_)
                        | TypeKind::Binary(_)
                        | TypeKind::VarBinary(_)
                )
        };
        Ok(scalar_type(&sql_type.to_string())
            .filter(ours)
            .map(|kind| Field::new("", arrow_type(&kind), true).into()))
    }
}

/// `MAP[k, v]` and `array(a, b)`, which the parser would take for a subscript and a subquery.
pub(super) fn rewrite_tokens(tokens: &mut [TokenWithSpan]) {
    let mut tokens: Vec<&mut Token> = tokens
        .iter_mut()
        .map(|token| &mut token.token)
        .filter(|token| !matches!(token, Token::Whitespace(_)))
        .collect();
    let keyword = |token: Option<&&mut Token>| {
        if let Some(Token::Word(word)) = token.map(|token| &**token) {
            word.keyword
        } else {
            Keyword::NoKeyword
        }
    };
    let mut opened_map = Vec::new();
    for at in 1..tokens.len() {
        match (keyword(tokens.get(at - 1)), &*tokens[at]) {
            (Keyword::ARRAY, Token::LParen)
                if !matches!(keyword(tokens.get(at + 1)), Keyword::SELECT | Keyword::WITH) =>
            {
                *tokens[at - 1] = Token::make_word("make_array", None)
            }
            (Keyword::MAP, Token::LBracket) => {
                (*tokens[at - 1], *tokens[at]) = (Token::make_word("make_map", None), Token::LParen);
                opened_map.push(true);
            }
            (_, Token::LBracket) => opened_map.push(false),
            (_, Token::RBracket) if opened_map.pop() == Some(true) => *tokens[at] = Token::RParen,
            _ => {}
        }
    }
}

/// Moves each `FROM 'path'` into the [`FILES`] schema, and returns the paths.
pub(super) fn name_files(query: &mut ast::Query) -> Vec<String> {
    let mut paths = Vec::new();
    let _: ControlFlow<()> = visit_relations_mut(query, |name| {
        if let [part] = &name.0[..]
            && let Some(path) = part
                .as_ident()
                .filter(|ident| ident.quote_style == Some('\''))
                .map(|ident| ident.value.clone())
        {
            *name = ObjectName::from(vec![Ident::with_quote('"', FILES), Ident::with_quote('"', &path)]);
            paths.push(path);
        }
        ControlFlow::Continue(())
    });
    paths
}

pub(super) fn rewrite_query(query: &mut ast::Query, spellings: &Spellings) {
    let _ = query.visit(&mut Rewriter(spellings));
}

struct Rewriter<'a>(&'a Spellings);

impl Rewriter<'_> {
    fn respell_member(&self, ident: &mut Ident) {
        if let Some(member) = self.0.member(&ident.value) {
            *ident = Ident::with_quote('"', member);
        }
    }
}

impl VisitorMut for Rewriter<'_> {
    type Break = ();

    /// DataFusion refuses two results of one name, as in `SELECT id, NULL, NULL`, and a cast keeps the name.
    fn pre_visit_select(&mut self, select: &mut ast::Select) -> ControlFlow<()> {
        let mut seen = HashSet::new();
        for (position, item) in select.projection.iter_mut().enumerate() {
            let SelectItem::UnnamedExpr(expr) = item else { continue };
            let mut named = &*expr;
            while let Expr::Cast { expr: inner, .. } | Expr::Nested(inner) = named {
                named = inner;
            }
            let name = if let Expr::TypedString(TypedString { value, .. }) = named {
                value.to_string()
            } else {
                named.to_string()
            };
            if !seen.insert(name) {
                *item = SelectItem::ExprWithAlias {
                    expr: expr.clone(),
                    alias: Ident::new(format!("_c{position}")),
                };
            }
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        match expr {
            Expr::CompoundIdentifier(parts) => {
                let members = parts
                    .iter()
                    .position(|part| self.0.is_nested_column(&part.value))
                    .map_or(parts.len(), |column| column + 1);
                parts[members..].iter_mut().for_each(|member| self.respell_member(member));
            }
            Expr::CompoundFieldAccess { access_chain, .. } => {
                for access in
                    access_chain.iter_mut().skip_while(|access| matches!(access, AccessExpr::Dot(_)))
                {
                    if let AccessExpr::Dot(Expr::Identifier(member)) = access {
                        self.respell_member(member);
                    }
                }
            }
            // Unlike 0.1, a number with an exponent is a DOUBLE.
            Expr::Value(literal)
                if let Value::Number(digits, _) = &literal.value
                    && digits.contains(['e', 'E']) =>
            {
                let value = Value::SingleQuotedString(digits.clone()).with_empty_span();
                *expr = Expr::TypedString(TypedString {
                    data_type: ast::DataType::DoublePrecision,
                    value,
                    uses_odbc_syntax: false,
                });
            }
            Expr::Function(function) if is_map_of_pairs(function) => {
                function.name = ObjectName::from(Ident::new("make_map"))
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }
}

/// Spark's `map(k, v, ...)`, as against DataFusion's `map(keys, values)`.
fn is_map_of_pairs(function: &ast::Function) -> bool {
    let FunctionArguments::List(list) = &function.args else { return false };
    let starts_with_literal =
        matches!(list.args.first(), Some(FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::Value(_)))));
    function.name.to_string() == "map" && (list.args.len() > 2 || starts_with_literal)
}
