//! Ranger's masks and Hive's expressions, as Tarn's.

use datafusion::sql::sqlparser::tokenizer::Token;
use tarn_table::{Error, Result, TypeKind};

use super::export::Mask;
use crate::command::show::identifier;
use crate::parse::{text_of, tokenize};

/// In Hive, double quotes hold text.
pub(super) fn from_hive(expression: &str) -> Result<String> {
    if ["${{", "{USER}", "\\"].iter().any(|mark| expression.contains(mark)) {
        return Err(Error::unsupported("its expression has a macro or a backslash"));
    }
    let mut tokens = tokenize(expression)?;
    for token in &mut tokens {
        if let Token::Word(word) = &token.token
            && word.quote_style == Some('"')
        {
            token.token = Token::SingleQuotedString(word.value.clone());
        }
    }
    Ok(format!("({})", text_of(&tokens)))
}

/// `None` if it leaves the value as it is. `kind` is known if the table exists. Where Hive would put made-up digits or dates, this gives NULL.
pub(super) fn mask(mask: &Mask, column: &str, kind: Option<&TypeKind>) -> Result<Option<String>> {
    let column = identifier(column);
    let hide =
        |text: &str, class: &str, mark: char| format!("regexp_replace({text}, '{class}', '{mark}', 'g')");
    Ok(Some(match mask.data_mask_type.as_str() {
        _ if !mask.condition_expr.is_empty() => return Err(Error::unsupported("its mask has a condition")),
        "MASK_NONE" => return Ok(None),
        "MASK_NULL" => "NULL".into(),
        "CUSTOM" => from_hive(&mask.value_expr.replace("{col}", &column))?,
        "MASK_DATE_SHOW_YEAR" if matches!(kind, None | Some(TypeKind::Date | TypeKind::Timestamp(_))) => {
            format!("date_trunc('year', CAST({column} AS TIMESTAMP))")
        }
        "MASK_DATE_SHOW_YEAR" => "NULL".into(),
        "MASK" | "MASK_SHOW_LAST_4" | "MASK_SHOW_FIRST_4" | "MASK_HASH"
            if kind.is_some_and(|kind| !kind.is_text()) =>
        {
            "NULL".into()
        }
        "MASK" => hide(&hide(&hide(&column, r"[\p{L}&&\P{Lu}]", 'x'), r"\p{Lu}", 'X'), r"\p{N}", 'n'),
        "MASK_SHOW_LAST_4" => {
            format!("{} || right({column}, 4)", hide(&format!("left({column}, -4)"), r"[\p{L}\p{N}]", 'x'))
        }
        "MASK_SHOW_FIRST_4" => {
            format!("left({column}, 4) || {}", hide(&format!("right({column}, -4)"), r"[\p{L}\p{N}]", 'x'))
        }
        "MASK_HASH" => format!("encode(sha256({column}), 'hex')"),
        other => return Err(Error::unsupported(format!("its mask is of the type {other}"))),
    }))
}
