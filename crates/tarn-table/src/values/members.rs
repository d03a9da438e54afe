//! Members of ROW columns, each named by a path of positions.

use arrow::array::{Array, ArrayRef, AsArray, make_array};
use arrow::buffer::NullBuffer;
use arrow::compute::cast;
use tarn_format::TypeKind;

use super::arrow_type;
use crate::Result;

pub(crate) fn member_kind<'a>(kind: &'a TypeKind, path: &[usize]) -> Option<&'a TypeKind> {
    stored_member(kind, kind, path).map(|(_, kind, _)| kind)
}

/// The names that lead to a member in a file, the type it has there, and its `present` one.
pub(crate) fn stored_member<'a, 'b>(
    mut stored: &'a TypeKind,
    mut present: &'b TypeKind,
    path: &[usize],
) -> Option<(Vec<String>, &'a TypeKind, &'b TypeKind)> {
    let mut names = Vec::new();
    for position in path {
        let (TypeKind::Row(old), TypeKind::Row(new)) = (stored, present) else { return None };
        let new = new.get(*position)?;
        let old = old.iter().find(|old| old.id == new.id)?;
        names.push(old.name.clone());
        (stored, present) = (&old.data_type.kind, &new.data_type.kind);
    }
    Some((names, stored, present))
}

/// A member of type `kind`, as a column of that type would be held. It is null where a row around it is.
pub(crate) fn member_values(mut array: ArrayRef, path: &[usize], kind: &TypeKind) -> Result<ArrayRef> {
    for position in path {
        let member = array.as_struct().column(*position);
        array = make_array(
            member
                .to_data()
                .into_builder()
                .nulls(NullBuffer::union(array.nulls(), member.nulls()))
                .build()?,
        );
    }
    Ok(if kind.is_text() { cast(&array, &arrow_type(kind))? } else { array })
}

/// The members beside those on `path` that cannot be null, and so cannot be left unread.
pub(crate) fn required_siblings(kind: &TypeKind, path: &[usize]) -> Vec<Vec<usize>> {
    let siblings = |depth: usize| {
        let members = if let Some(TypeKind::Row(members)) = member_kind(kind, &path[..depth]) {
            &members[..]
        } else {
            &[]
        };
        let required = (0..members.len())
            .filter(move |position| *position != path[depth] && !members[*position].data_type.nullable);
        required.map(move |position| [&path[..depth], &[position]].concat())
    };
    (0..path.len()).flat_map(siblings).collect()
}
