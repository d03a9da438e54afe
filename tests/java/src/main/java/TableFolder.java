import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.paimon.catalog.Catalog;
import org.apache.paimon.catalog.FileSystemCatalog;
import org.apache.paimon.catalog.Identifier;
import org.apache.paimon.data.BinaryRow;
import org.apache.paimon.data.GenericRow;
import org.apache.paimon.data.InternalRow;
import org.apache.paimon.disk.IOManager;
import org.apache.paimon.fs.local.LocalFileIO;
import org.apache.paimon.options.ExpireConfig;
import org.apache.paimon.predicate.PredicateBuilder;
import org.apache.paimon.reader.RecordReader;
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
import org.apache.paimon.types.DataField;
import org.apache.paimon.types.DataType;
import org.apache.paimon.types.DataTypeJsonParser;
import org.apache.paimon.types.RowKind;
import org.apache.paimon.types.RowType;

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
        Map<String, String> options = new HashMap<>();
        schema.path("options").fields()
                .forEachRemaining(option -> options.put(option.getKey(), option.getValue().asText()));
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

    ArrayNode read(JsonNode filter) throws Exception {
        FileStoreTable table = open();
        ReadBuilder builder = table.newReadBuilder();
        if (filter.isMissingNode() || filter.isNull()) {
            return rows(builder);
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
        for (JsonNode row : rows(builder)) {
            if (row.get(column).equals(wanted)) {
                matching.add(row);
            }
        }
        return matching;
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
        commit(table, write -> {
            for (GenericRow change : changes) {
                write.write(change);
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

    private FileStoreTable open() {
        return FileStoreTableFactory.create(LocalFileIO.create(), paimonPath(folder));
    }

    private static ArrayNode rows(ReadBuilder builder) throws Exception {
        RowType type = builder.readType();
        ArrayNode rows = JsonNodeFactory.instance.arrayNode();
        try (RecordReader<InternalRow> reader = builder.newRead().createReader(builder.newScan().plan())) {
            for (var batch = reader.readBatch(); batch != null; batch = reader.readBatch()) {
                for (InternalRow row = batch.next(); row != null; row = batch.next()) {
                    rows.add(Encoder.value(row, type));
                }
                batch.releaseBatch();
            }
        }
        return rows;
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

    private static List<String> strings(JsonNode array) {
        List<String> strings = new ArrayList<>();
        array.forEach(item -> strings.add(item.asText()));
        return strings;
    }
}
