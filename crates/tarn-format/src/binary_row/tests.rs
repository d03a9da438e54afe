use super::*;

fn text(value: &str) -> (Datum, TypeKind) {
    (Datum::Bytes(value.into()), TypeKind::STRING)
}

/// Bytes, hashes and buckets as Java Paimon computes them.
#[test]
fn rows_and_hashes_match_java() {
    use {Datum as D, TypeKind as T};
    let vectors = [
        (vec![(D::Int(1), T::Int)], "0100000000000000", 1465514398, 5),
        (vec![(D::Int(1), T::BigInt)], "0100000000000000", 1465514398, 5),
        (vec![(D::Int(-1), T::Int)], "ffffffff00000000", 1133687267, 6),
        (vec![(D::Int(1234567890123), T::BigInt)], "cb04fb711f010000", -1873221036, 1),
        (vec![text("")], "0000000000000080", 302122119, 5),
        (vec![text("tarn")], "7461726e00000084", 1553860267, 1),
        (vec![text("eight888")], "08000000100000006569676874383838", 217642644, 2),
        (vec![(D::Decimal(-1234), T::Decimal(10, 2))], "2efbffffffffffff", 808378434, 3),
        (
            vec![(D::Decimal(-1234), T::Decimal(20, 2))],
            "0200000010000000fb2e0000000000000000000000000000",
            809605724,
            4,
        ),
        (vec![(D::Int(19782), T::Date)], "464d000000000000", -1849898870, 1),
        (vec![(D::Timestamp(1_709_208_000_123_000_000), T::Timestamp(3))], "7b56bcf48d010000", -116458724, 4),
        (
            vec![(D::Timestamp(1_709_208_000_123_456_000), T::Timestamp(6))],
            "40f50600100000007b56bcf48d010000",
            -1248183603,
            2,
        ),
        (
            vec![(D::Int(42), T::Int), text("lakehouse")],
            "2a0000000000000009000000180000006c616b65686f75736500000000000000",
            1592290568,
            1,
        ),
    ];
    for (values, hex, hash, bucket) in vectors {
        let mut writer = RowWriter::new(values.len());
        for (field, (value, kind)) in values.iter().enumerate() {
            writer.put(field, Some(value), kind);
        }
        let written: String = writer.bytes()[8..].iter().map(|byte| format!("{byte:02x}")).collect();
        assert_eq!(written, hex);
        assert_eq!(writer.hash(), hash, "{values:?}");
        assert_eq!(bucket_of(hash, NonZeroU32::new(7).unwrap()), bucket);
        let read = writer.to_row().decode(values.iter().map(|(_, kind)| kind)).unwrap();
        assert_eq!(read, values.into_iter().map(|(value, _)| Some(value)).collect::<Vec<_>>());
    }
}

#[test]
fn extremes_and_nulls_round_trip() {
    let wide = TypeKind::Decimal(38, 0);
    let mut values: Vec<_> = [0, -1, 127, 128, -128, -129, 10i128.pow(38) - 1, 1 - 10i128.pow(38)]
        .map(|n| (Some(Datum::Decimal(n)), wide.clone()))
        .into();
    values.push((Some(Datum::Timestamp(-1)), TypeKind::Timestamp(9)));
    values.push((Some(Datum::Int(-128)), TypeKind::TinyInt));
    values.extend(std::iter::repeat_n((None, wide), 60));
    let row = BinaryRow::encode(values.iter().map(|(value, kind)| (value.as_ref(), kind)));
    let read = row.decode(values.iter().map(|(_, kind)| kind)).unwrap();
    assert_eq!(read, values.into_iter().map(|(value, _)| value).collect::<Vec<_>>());
}

#[test]
fn a_cut_row_is_an_error() {
    let (value, kind) = text("sixteen bytes ok");
    let whole = BinaryRow::encode([(Some(&value), &kind)].into_iter());
    for length in 0..whole.0.len() {
        assert!(BinaryRow(whole.0[..length].to_vec()).get(0, &kind).is_err(), "{length}");
    }
}
