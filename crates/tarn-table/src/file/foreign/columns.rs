//! How the types of a table's files, written over the years, relate to each other and to the table's.

use tarn_format::{DataType, Field, TypeKind};

use crate::{Error, Result, same_name};

/// Whether every value of the stored type fits the declared one, and Java Paimon reads it rightly.
pub(super) fn reads_as(stored: &TypeKind, declared: &TypeKind, is_orc: bool) -> bool {
    use TypeKind::*;
    let member = |stored: &DataType, declared: &DataType| {
        declared.nullable && reads_as(&stored.kind, &declared.kind, is_orc)
    };
    match (stored, declared) {
        (TinyInt, SmallInt)
        | (TinyInt | SmallInt, Int)
        | (TinyInt | SmallInt | Int, BigInt)
        | (Float, Double) => true,
        (Decimal(digits, scale), Decimal(more, same)) => digits <= more && scale == same,

        (Timestamp(_), TimestampLtz(_)) if is_orc => false,
        (Timestamp(from) | TimestampLtz(from), Timestamp(to) | TimestampLtz(to)) => from == to,
        (Array(stored), Array(declared)) => member(stored, declared),
        (Map(stored_key, stored), Map(key, declared)) => {
            reads_as(&stored_key.kind, &key.kind, is_orc) && member(stored, declared)
        }
        (Row(stored), Row(declared)) => declared.iter().all(|field| {
            stored.iter().any(|own| own.name == field.name && member(&own.data_type, &field.data_type))
        }),
        _ => stored == declared,
    }
}

pub(super) fn unite<'a>(known: &mut Vec<Field>, more: impl Iterator<Item = &'a Field>) -> Result<()> {
    for field in more {
        match known.iter_mut().find(|known| same_name(&known.name, &field.name)) {
            None => known.push(field.clone()),
            Some(known) if known.data_type == field.data_type => {}
            Some(known) => {
                let (ours, theirs) = (&known.data_type.kind, &field.data_type.kind);
                known.data_type.kind = common(ours, theirs).ok_or_else(|| {
                    Error::invalid(format!(
                        "column {} is {theirs} here, and {ours} in other files",
                        field.name
                    ))
                })?;
            }
        }
    }
    Ok(())
}

/// The narrowest type that holds the values of both.
fn common(a: &TypeKind, b: &TypeKind) -> Option<TypeKind> {
    use TypeKind::*;
    let member = |a: &DataType, b: &DataType| Some(Box::new(common(&a.kind, &b.kind)?.nullable()));
    Some(match (a, b) {
        (Array(a), Array(b)) => Array(member(a, b)?),
        (Map(a_key, a), Map(b_key, b)) => Map(member(a_key, b_key)?, member(a, b)?),
        (Row(a), Row(b)) => {
            let mut members = a.clone();
            unite(&mut members, b.iter()).ok()?;
            Row(members)
        }
        (VarBinary(_), VarChar(_)) | (VarChar(_), VarBinary(_)) => TypeKind::STRING,
        (Timestamp(a) | TimestampLtz(a), Timestamp(b)) | (Timestamp(a), TimestampLtz(b)) => {
            Timestamp(*a.max(b))
        }
        (Decimal(..), _) | (_, Decimal(..)) => {
            let (a, b) = (a.exact_digits()?, b.exact_digits()?);
            let (whole, scale) = (a.0.max(b.0), a.1.max(b.1));
            (whole + scale <= 38).then_some(Decimal(whole + scale, scale))?
        }
        _ if a.is_nested() || b.is_nested() => return None,
        _ if crate::values::widens(a, b) => b.clone(),
        _ => crate::values::widens(b, a).then(|| a.clone())?,
    })
}
