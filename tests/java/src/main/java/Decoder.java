import java.math.BigDecimal;
import java.time.LocalDate;
import java.time.LocalDateTime;
import java.time.LocalTime;
import java.util.HexFormat;
import java.util.LinkedHashMap;
import java.util.Map;
import org.apache.paimon.data.BinaryString;
import org.apache.paimon.data.Decimal;
import org.apache.paimon.data.GenericArray;
import org.apache.paimon.data.GenericMap;
import org.apache.paimon.data.GenericRow;
import org.apache.paimon.data.Timestamp;
import org.apache.paimon.shade.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.paimon.types.ArrayType;
import org.apache.paimon.types.DataType;
import org.apache.paimon.types.DecimalType;
import org.apache.paimon.types.MapType;
import org.apache.paimon.types.RowType;

/**
 * JSON to Paimon's values; the inverse of {@link Encoder}.
 *
 * <p>Values are parsed from their text, because Jackson's accessors turn a test's mistake into zero.
 */
final class Decoder {
    private Decoder() {}

    static Object value(JsonNode node, DataType type) {
        if (node.isNull()) {
            return null;
        }
        String text = node.asText();
        return switch (type.getTypeRoot()) {
            case BOOLEAN -> expect(node.isBoolean(), node, type).booleanValue();
            case TINYINT -> Byte.valueOf(text);
            case SMALLINT -> Short.valueOf(text);
            case INTEGER -> Integer.valueOf(text);
            case BIGINT -> Long.valueOf(text);
            case FLOAT -> Float.valueOf(text);
            case DOUBLE -> Double.valueOf(text);
            case DECIMAL -> decimal(node, (DecimalType) type);
            case CHAR, VARCHAR -> BinaryString.fromString(expect(node.isTextual(), node, type).asText());
            case BINARY, VARBINARY -> HexFormat.of().parseHex(expect(node.isTextual(), node, type).asText());
            case DATE -> Math.toIntExact(LocalDate.parse(text).toEpochDay());
            case TIME_WITHOUT_TIME_ZONE -> (int) (LocalTime.parse(text).toNanoOfDay() / 1_000_000);
            case TIMESTAMP_WITHOUT_TIME_ZONE, TIMESTAMP_WITH_LOCAL_TIME_ZONE ->
                    Timestamp.fromLocalDateTime(LocalDateTime.parse(text.replace(' ', 'T')));
            case ARRAY -> array(node, (ArrayType) type);
            case MAP -> map(node, (MapType) type);
            case ROW -> row(node, (RowType) type);
            default -> throw new UnsupportedOperationException("no JSON encoding for " + type);
        };
    }

    /** Absent fields are null. */
    static GenericRow row(JsonNode node, RowType type) {
        var row = new GenericRow(type.getFieldCount());
        expect(node.isObject(), node, type).fields().forEachRemaining(field -> {
            int index = position(type, field.getKey());
            row.setField(index, value(field.getValue(), type.getTypeAt(index)));
        });
        return row;
    }

    static int position(RowType type, String name) {
        int index = type.getFieldIndex(name);
        if (index < 0) {
            throw new IllegalArgumentException("no column " + name + " among " + type.getFieldNames());
        }
        return index;
    }

    private static Decimal decimal(JsonNode node, DecimalType type) {
        BigDecimal exact = new BigDecimal(node.asText()).setScale(type.getScale());
        Decimal decimal = Decimal.fromBigDecimal(exact, type.getPrecision(), type.getScale());
        expect(decimal != null, node, type); // null means overflow
        return decimal;
    }

    private static GenericArray array(JsonNode node, ArrayType type) {
        Object[] items = new Object[expect(node.isArray(), node, type).size()];
        for (int i = 0; i < items.length; i++) {
            items[i] = value(node.get(i), type.getElementType());
        }
        return new GenericArray(items);
    }

    private static GenericMap map(JsonNode node, MapType type) {
        Map<Object, Object> entries = new LinkedHashMap<>();
        for (JsonNode pair : expect(node.isArray(), node, type)) {
            entries.put(value(pair.required(0), type.getKeyType()), value(pair.required(1), type.getValueType()));
        }
        return new GenericMap(entries);
    }

    private static JsonNode expect(boolean fits, JsonNode node, DataType type) {
        if (!fits) {
            throw new IllegalArgumentException(node + " is not a " + type);
        }
        return node;
    }
}
