import static java.nio.charset.StandardCharsets.UTF_8;

import java.time.LocalDate;
import java.time.LocalTime;
import java.time.format.DateTimeFormatter;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.HexFormat;
import java.util.List;
import org.apache.paimon.data.Decimal;
import org.apache.paimon.data.InternalArray;
import org.apache.paimon.data.InternalMap;
import org.apache.paimon.data.InternalRow;
import org.apache.paimon.data.Timestamp;
import org.apache.paimon.shade.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.paimon.shade.jackson2.com.fasterxml.jackson.databind.node.ArrayNode;
import org.apache.paimon.shade.jackson2.com.fasterxml.jackson.databind.node.JsonNodeFactory;
import org.apache.paimon.shade.jackson2.com.fasterxml.jackson.databind.node.ObjectNode;
import org.apache.paimon.types.ArrayType;
import org.apache.paimon.types.DataField;
import org.apache.paimon.types.DataType;
import org.apache.paimon.types.DataTypeChecks;
import org.apache.paimon.types.MapType;
import org.apache.paimon.types.RowType;
import org.apache.paimon.utils.InternalRowUtils;

/** Paimon's values to JSON; the inverse of {@link Decoder}. */
final class Encoder {
    private static final JsonNodeFactory NODES = JsonNodeFactory.instance;
    private static final DateTimeFormatter TIME = DateTimeFormatter.ofPattern("HH:mm:ss.SSSSSS");
    private static final DateTimeFormatter MICROS = DateTimeFormatter.ofPattern("uuuu-MM-dd HH:mm:ss.SSSSSS");
    private static final DateTimeFormatter NANOS = DateTimeFormatter.ofPattern("uuuu-MM-dd HH:mm:ss.SSSSSSSSS");
    // By bytes, as Rust compares strings; Java's own order differs above U+FFFF.
    private static final Comparator<JsonNode> BY_TEXT =
            Comparator.comparing(node -> node.toString().getBytes(UTF_8), Arrays::compareUnsigned);

    private Encoder() {}

    static JsonNode value(Object value, DataType type) {
        if (value == null) {
            return NODES.nullNode();
        }
        return switch (type.getTypeRoot()) {
            case BOOLEAN -> NODES.booleanNode((Boolean) value);
            case TINYINT, SMALLINT, INTEGER, BIGINT -> NODES.numberNode(((Number) value).longValue());
            // Jackson writes NaN and the infinities as strings.
            case FLOAT -> NODES.numberNode((float) value);
            case DOUBLE -> NODES.numberNode((double) value);
            case DECIMAL -> NODES.textNode(((Decimal) value).toBigDecimal().toPlainString());
            case CHAR, VARCHAR -> NODES.textNode(value.toString());
            case BINARY, VARBINARY -> NODES.textNode(HexFormat.of().formatHex((byte[]) value));
            case DATE -> NODES.textNode(LocalDate.ofEpochDay((int) value).toString());
            case TIME_WITHOUT_TIME_ZONE ->
                    NODES.textNode(TIME.format(LocalTime.ofNanoOfDay((int) value * 1_000_000L)));
            case TIMESTAMP_WITHOUT_TIME_ZONE, TIMESTAMP_WITH_LOCAL_TIME_ZONE -> {
                DateTimeFormatter format = DataTypeChecks.getPrecision(type) > 6 ? NANOS : MICROS;
                yield NODES.textNode(format.format(((Timestamp) value).toLocalDateTime()));
            }
            case ARRAY -> array((InternalArray) value, ((ArrayType) type).getElementType());
            case MAP -> map((InternalMap) value, (MapType) type);
            case ROW -> row((InternalRow) value, (RowType) type);
            default -> throw new UnsupportedOperationException("no JSON encoding for " + type);
        };
    }

    private static ArrayNode array(InternalArray array, DataType element) {
        ArrayNode items = NODES.arrayNode();
        for (int i = 0; i < array.size(); i++) {
            items.add(value(InternalRowUtils.get(array, i, element), element));
        }
        return items;
    }

    private static ArrayNode map(InternalMap map, MapType type) {
        ArrayNode keys = array(map.keyArray(), type.getKeyType());
        ArrayNode values = array(map.valueArray(), type.getValueType());
        List<JsonNode> pairs = new ArrayList<>();
        for (int i = 0; i < map.size(); i++) {
            pairs.add(NODES.arrayNode().add(keys.get(i)).add(values.get(i)));
        }
        pairs.sort(BY_TEXT);
        return NODES.arrayNode().addAll(pairs);
    }

    private static ObjectNode row(InternalRow row, RowType type) {
        ObjectNode object = NODES.objectNode();
        for (int i = 0; i < type.getFieldCount(); i++) {
            DataField field = type.getFields().get(i);
            object.set(field.name(), value(InternalRowUtils.get(row, i, field.type()), field.type()));
        }
        return object;
    }
}
