import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import org.apache.paimon.catalog.Catalog;
import org.apache.paimon.catalog.CatalogContext;
import org.apache.paimon.catalog.CatalogFactory;
import org.apache.paimon.catalog.Identifier;
import org.apache.paimon.data.BinaryRow;
import org.apache.paimon.data.serializer.InternalRowSerializer;
import org.apache.paimon.disk.IOManager;
import org.apache.paimon.format.FileFormat;
import org.apache.paimon.format.FormatReaderContext;
import org.apache.paimon.fs.local.LocalFileIO;
import org.apache.paimon.options.Options;
import org.apache.paimon.schema.Schema;
import org.apache.paimon.table.FileStoreTable;
import org.apache.paimon.types.DataTypeJsonParser;
import org.apache.paimon.types.RowType;

/** The workload's input files, and the Paimon tables made from them. */
final class Workspace {
    static final int BUCKETS = 4;
    static final Identifier NAME = Identifier.create("default", "policies");

    final Path data, tables;
    final boolean writeOnly;
    final RowType type;
    final Map<String, List<String>> groups = new LinkedHashMap<>();
    final IOManager io;

    Workspace(Path data, Path tables, boolean writeOnly) throws Exception {
        this.data = data;
        this.tables = tables;
        this.writeOnly = writeOnly;
        this.io = IOManager.create(tables.resolve("scratch").toString());
        RowType.Builder fields = RowType.builder();
        for (String line : Files.readAllLines(data.resolve("schema.tsv"))) {
            String[] part = line.split("\t");
            fields.field(part[0], DataTypeJsonParser.parseAtomicTypeSQLString(part[1]));
            groups.computeIfAbsent(part[2], g -> new ArrayList<>()).add(part[0]);
        }
        this.type = fields.build();
    }

    Catalog catalog(String name) {
        var warehouse = new Options(Map.of("warehouse", tables.resolve(name).toString()));
        return CatalogFactory.createCatalog(CatalogContext.create(warehouse));
    }

    FileStoreTable open(String name) throws Exception {
        return (FileStoreTable) catalog(name).getTable(NAME);
    }

    FileStoreTable create(String name) throws Exception {
        Schema.Builder schema = Schema.newBuilder().primaryKey(groups.get("key"))
                .option("bucket", "" + BUCKETS).option("write-only", "" + writeOnly)
                .option("file.format", "parquet").option("file.compression", "zstd")
                .option("file.compression.zstd-level", "1")
                .option("write-buffer-size", "1536 mb"); // W1 fits: one sorted run per bucket
        type.getFields().forEach(field -> schema.column(field.name(), field.type()));
        if (name.equals("stitch")) {
            schema.option("merge-engine", "partial-update");
            groups.forEach((group, columns) -> {
                if (!group.equals("key")) schema.option("fields." + columns.get(0) + ".sequence-group",
                        String.join(",", columns.subList(1, columns.size())));
            });
        }
        Catalog catalog = catalog(name);
        catalog.createDatabase("default", true);
        catalog.dropTable(NAME, true);
        catalog.createTable(NAME, schema.build(), false);
        return open(name);
    }

    /** Columns missing from the file come back null. */
    static List<BinaryRow> parquet(Path file, RowType type) throws Exception {
        List<BinaryRow> rows = new ArrayList<>();
        var serializer = new InternalRowSerializer(type);
        var path = new org.apache.paimon.fs.Path(file.toString());
        var context = new FormatReaderContext(LocalFileIO.create(), path, Files.size(file), null, null);
        FileFormat.fromIdentifier("parquet", new Options()).createReaderFactory(type, type, null)
                .createReader(context)
                .forEachRemaining(row -> rows.add(serializer.toBinaryRow(row).copy()));
        return rows;
    }

    List<List<BinaryRow>> inputs(String folder) throws Exception {
        List<Path> files;
        try (Stream<Path> list = Files.list(data.resolve(folder))) { files = list.sorted().toList(); }
        List<List<BinaryRow>> inputs = new ArrayList<>(Collections.nCopies(files.size(), null));
        Pool.parallel(files.size(), i -> inputs.set(i, parquet(files.get(i), type)));
        return inputs;
    }
}
