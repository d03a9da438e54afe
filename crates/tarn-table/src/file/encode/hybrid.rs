//! Parquet's mix of repeated and bit-packed runs, in which dictionary ids and nulls are written.

/// A shorter run saves less than reading it apart costs.
const MIN_REPEATS: usize = 32;

fn header(mut number: usize, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

fn repeated(id: u16, count: usize, width: usize, out: &mut Vec<u8>) {
    header(count << 1, out);
    out.extend(&id.to_le_bytes()[..width.div_ceil(8)]);
}

/// Eight ids take `width` bytes. Only a page's last run may need padding.
fn packed(ids: &[u16], width: usize, out: &mut Vec<u8>) {
    if ids.is_empty() {
        return;
    }
    header(ids.len().div_ceil(8) << 1 | 1, out);
    let (groups, rest) = ids.as_chunks::<8>();
    let padded = (!rest.is_empty()).then(|| std::array::from_fn(|at| rest.get(at).copied().unwrap_or(0)));
    let word =
        |ids: &[u16]| u128::from(ids.iter().rev().fold(0u64, |word, id| word << width | u64::from(*id)));
    let mut at = out.len();
    out.resize(at + ids.len().div_ceil(8) * width + 16, 0);
    for group in groups.iter().chain(&padded) {
        out[at..at + 16]
            .copy_from_slice(&(word(&group[..4]) | word(&group[4..]) << (4 * width)).to_le_bytes());
        at += width;
    }
    out.truncate(at);
}

/// The width of an id, then the ids.
pub(super) fn write_ids(ids: &[u16], distinct: usize, out: &mut Vec<u8>) {
    let width = distinct.next_power_of_two().ilog2().max(1) as usize;
    out.push(width as u8);
    let (mut written, mut at) = (0, 0);
    while let Some(ahead) = ids.get(at..at + MIN_REPEATS) {
        if ahead.iter().fold(0, |differing, id| differing | (id ^ ahead[0])) != 0 {
            at += MIN_REPEATS;
            continue;
        }
        let count = ids[at..].iter().take_while(|id| **id == ahead[0]).count();
        packed(&ids[written..at], width, out);
        repeated(ahead[0], count, width, out);
        at += count;
        written = at;
    }
    packed(&ids[written..], width, out);
}

/// Which of a page's rows have values, after the length of that. `bits` is needed only if some have and some lack one.
pub(super) fn write_levels(rows: usize, values: usize, bits: &[u8], out: &mut Vec<u8>) {
    let start = out.len();
    out.extend([0; 4]);
    if values == 0 || values == rows {
        repeated((values > 0).into(), rows, 1, out);
    } else {
        header(rows.div_ceil(8) << 1 | 1, out);
        out.extend(&bits[..rows.div_ceil(8)]);
    }
    let length = (out.len() - start - 4) as u32;
    out[start..start + 4].copy_from_slice(&length.to_le_bytes());
}
