import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.time.LocalDateTime;
import java.time.format.DateTimeFormatter;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.paimon.catalog.Catalog;
import org.apache.paimon.catalog.FileSystemCatalog;
import org.apache.paimon.catalog.Identifier;
import org.apache.paimon.data.BinaryRow;
import org.apache.paimon.data.GenericRow;
import org.apache.paimon.disk.IOManager;
import org.apache.paimon.fs.local.LocalFileIO;
import org.apache.paimon.options.ExpireConfig;
import org.apache.paimon.predicate.PredicateBuilder;
import org.apache.paimon.schema.Schema;
import org.apache.paimon.shade.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.paimon.shade.jackson2.com.fasterxml.jackson.databind.node.ArrayNode;
import org.apache.paimon.shade.jackson2.com.fasterxml.jackson.databind.node.JsonNodeFactory;
import org.apache.paimon.shade.jackson2.com.fasterxml.jackson.databind.node.ObjectNode;
import org.apache.paimon.table.BucketMode;
import org.apache.paimon.table.FileStoreTable;
import org.apache.paimon.table.FileStoreTableFactory;
import org.apache.paimon.table.sink.BatchTableCommit;
import org.apache.paimon.table.sink.BatchTableWrite;
import org.apache.paimon.table.sink.BatchWriteBuilder;
import org.apache.paimon.table.source.ReadBuilder;
import org.apache.paimon.tag.Tag;
import org.apache.paimon.types.DataField;
import org.apache.paimon.types.DataType;
import org.apache.paimon.types.DataTypeJsonParser;
import org.apache.paimon.types.RowKind;
import org.apache.paimon.utils.Pair;

/** The operations on one table. Each opens it afresh, so none sees a stale cache. */
final class TableFolder {
    private interface Change {
        void apply(BatchTableWrite write) throws Exception;
    }

    private record Bucket(BinaryRow partition, int number) {}

    private final Path folder;

    TableFolder(String folder) {
        this.folder = Path.of(folder).toAbsolutePath().normalize();
    }

    void create(JsonNode schema) throws Exception {
        String parent = folder.getParent().getFileName().toString();
        if (!parent.endsWith(".db")) {
            throw new IllegalArgumentException(folder + " is not <warehouse>/<db>.db/<table>");
        }
        String database = parent.substring(0, parent.length() - ".db".length());

        List<DataField> fields = new ArrayList<>();
        for (JsonNode field : schema.required("fields")) {
            fields.add(DataTypeJsonParser.parseDataField(field));
        }
        Map<String, String> options = stringMap(schema.path("options"));
        List<String> partitionKeys = strings(schema.path("partitionKeys"));
        List<String> primaryKeys = strings(schema.path("primaryKeys"));

        // Not through CatalogFactory, which in 0.9.0 percent-encodes the warehouse's path.
        Path warehouse = folder.getParent().getParent();
        try (Catalog catalog = new FileSystemCatalog(LocalFileIO.create(), paimonPath(warehouse))) {
            catalog.createDatabase(database, true);
            catalog.createTable(
                    Identifier.create(database, folder.getFileName().toString()),
                    new Schema(fields, partitionKeys, primaryKeys, options, null),
                    false);
        }
    }

    ArrayNode read(JsonNode filter, JsonNode options) throws Exception {
        FileStoreTable table = open(options);
        ReadBuilder builder = table.newReadBuilder();
        if (filter.isMissingNode() || filter.isNull()) {
            return Scans.batch(builder);
        }

        String column = filter.required("column").asText();
        int index = Decoder.position(table.rowType(), column);
        DataType type = table.rowType().getTypeAt(index);
        Object value = Decoder.value(filter.required("equals"), type);
        var where = new PredicateBuilder(table.rowType());
        builder = builder.withFilter(value == null ? where.isNull(index) : where.equal(index, value));

        // Paimon prunes with a pushed filter, but still returns other rows of the files it keeps.
        JsonNode wanted = Encoder.value(value, type);
        ArrayNode matching = JsonNodeFactory.instance.arrayNode();
        for (JsonNode row : Scans.batch(builder)) {
            if (row.get(column).equals(wanted)) {
                matching.add(row);
            }
        }
        return matching;
    }

    ArrayNode changelog(JsonNode options) throws Exception {
        return Scans.stream(open(options));
    }

    void write(JsonNode rows) throws Exception {
        FileStoreTable table = open();
        // Decoded first, so that a bad row leaves no files behind.
        List<GenericRow> changes = new ArrayList<>();
        for (JsonNode row : rows) {
            ObjectNode columns = row.deepCopy();
            JsonNode kind = columns.remove("_kind");
            GenericRow change = Decoder.row(columns, table.rowType());
            change.setRowKind(kind == null ? RowKind.INSERT : RowKind.fromShortString(kind.asText()));
            changes.add(change);
        }
        var assigner = table.bucketMode() == BucketMode.HASH_DYNAMIC ? Buckets.assigner(table) : null;
        commit(table, write -> {
            for (GenericRow change : changes) {
                if (assigner == null) {
                    write.write(change);
                } else {
                    write.write(change, assigner.applyAsInt(change));
                }
            }
        });
    }

    void compact() throws Exception {
        FileStoreTable table = open().copy(Map.of("write-only", "false"));
        if (table.bucketMode() == BucketMode.BUCKET_UNAWARE) {
            // Their compaction classes have different names in different releases.
            throw new UnsupportedOperationException("cannot compact an append table without buckets");
        }
        // Not a batch scan, which hides the level 0 of some tables.
        List<Bucket> buckets = table.newSnapshotReader().read().dataSplits().stream()
                .map(split -> new Bucket(split.partition(), split.bucket()))
                .distinct()
                .toList();
        commit(table, write -> {
            for (Bucket bucket : buckets) {
                write.compact(bucket.partition(), bucket.number(), true);
            }
        });
    }

    void expire(int retain) {
        if (retain < 1) {
            throw new IllegalArgumentException("retain must be at least 1");
        }
        ExpireConfig config = ExpireConfig.builder()
                .snapshotRetainMin(retain)
                .snapshotRetainMax(retain)
                .snapshotTimeRetain(Duration.ZERO)
                .snapshotMaxDeletes(Integer.MAX_VALUE)
                .build();
        open().newExpireSnapshots().config(config).expire();
    }

    ArrayNode tags() {
        ArrayNode tags = JsonNodeFactory.instance.arrayNode();
        open().tagManager().tagObjects().stream().sorted(Comparator.comparing(Pair::getRight)).forEach(named -> {
            Tag tag = named.getLeft();
            LocalDateTime created = tag.getTagCreateTime();
            Duration retained = tag.getTagTimeRetained();
            tags.addObject()
                    .put("name", named.getRight())
                    .put("snapshot", tag.id())
                    .put("createTime", created == null ? null : DateTimeFormatter.ISO_DATE_TIME.format(created))
                    .put("retainedMillis", retained == null ? null : retained.toMillis());
        });
        return tags;
    }

    void createTag(String name, JsonNode retainMillis) {
        if (retainMillis.isMissingNode() || retainMillis.isNull()) {
            open().createTag(name);
        } else {
            open().createTag(name, Duration.ofMillis(Long.parseLong(retainMillis.asText())));
        }
    }

    private FileStoreTable open(JsonNode dynamicOptions) {
        Map<String, String> options = stringMap(dynamicOptions);
        // As a mere option, a branch would be read with the main branch's schema.
        String branch = options.remove("branch");
        return (branch == null ? open() : open().switchToBranch(branch)).copy(options);
    }

    private FileStoreTable open() {
        return FileStoreTableFactory.create(LocalFileIO.create(), paimonPath(folder));
    }

    private static void commit(FileStoreTable table, Change change) throws Exception {
        BatchWriteBuilder builder = table.newBatchWriteBuilder();
        Path scratch = Files.createTempDirectory("paimon-tool");
        try (IOManager io = IOManager.create(scratch.toString());
                BatchTableWrite write = builder.newWrite();
                BatchTableCommit commit = builder.newCommit()) {
            write.withIOManager(io);
            change.apply(write);
            commit.commit(write.prepareCommit());
        } finally {
            LocalFileIO.create().deleteDirectoryQuietly(paimonPath(scratch));
        }
    }

    private static org.apache.paimon.fs.Path paimonPath(Path path) {
        return new org.apache.paimon.fs.Path(path.toString());
    }

    private static Map<String, String> stringMap(JsonNode object) {
        Map<String, String> map = new HashMap<>();
        object.fields().forEachRemaining(field -> map.put(field.getKey(), field.getValue().asText()));
        return map;
    }

    private static List<String> strings(JsonNode array) {
        List<String> strings = new ArrayList<>();
        array.forEach(item -> strings.add(item.asText()));
        return strings;
    }
}
