import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.stream.Collectors;
import org.apache.paimon.catalog.CatalogContext;
import org.apache.paimon.catalog.CatalogFactory;
import org.apache.paimon.catalog.Identifier;
import org.apache.paimon.data.BinaryRow;
import org.apache.paimon.data.BinaryString;
import org.apache.paimon.data.GenericRow;
import org.apache.paimon.io.DataFileMeta;
import org.apache.paimon.options.Options;
import org.apache.paimon.schema.Schema;
import org.apache.paimon.table.sink.CommitMessageImpl;
import org.apache.paimon.types.DataTypes;

/** Usage: CSV WAREHOUSE. Commits each version's rows, and prints the bytes appended and compacted, then the digest. */
public final class Amplification {
    static final int BUCKETS = 4;
    static final Set<String> seen = new HashSet<>();

    /** A file that only changes its level is not written again. */
    static long newBytes(List<DataFileMeta> files) {
        return files.stream().filter(file -> seen.add(file.fileName())).mapToLong(DataFileMeta::fileSize).sum();
    }

    public static void main(String[] arguments) throws Exception {
        var catalog = CatalogFactory.createCatalog(CatalogContext.create(new Options(Map.of("warehouse", arguments[1]))));
        var name = Identifier.create("default", "t");
        catalog.createDatabase("default", true);
        catalog.createTable(name, Schema.newBuilder().column("id", DataTypes.BIGINT()).column("version", DataTypes.BIGINT())
                .column("status", DataTypes.STRING()).column("amount", DataTypes.BIGINT()).column("note", DataTypes.STRING())
                .primaryKey("id").option("bucket", "" + BUCKETS).build(), false);
        var table = catalog.getTable(name);
        Map<Long, List<String[]>> commits = Files.readAllLines(Path.of(arguments[0])).stream().map(line -> line.split(","))
                .collect(Collectors.groupingBy(row -> Long.valueOf(row[1]), TreeMap::new, Collectors.toList()));
        long appended = 0, compacted = 0;
        var builder = table.newStreamWriteBuilder();
        try (var write = builder.newWrite(); var commit = builder.newCommit()) {
            for (long version : commits.keySet()) {
                for (String[] row : commits.get(version)) {
                    write.write(GenericRow.of(Long.valueOf(row[0]), version, BinaryString.fromString(row[2]),
                            Long.valueOf(row[3]), BinaryString.fromString(row[4])));
                }
                for (int bucket = 0; version == 0 && bucket < BUCKETS; bucket++) write.compact(BinaryRow.EMPTY_ROW, bucket, true);
                var messages = write.prepareCommit(true, version);
                for (var message : messages) {
                    appended += newBytes(((CommitMessageImpl) message).newFilesIncrement().newFiles());
                    compacted += newBytes(((CommitMessageImpl) message).compactIncrement().compactAfter());
                }
                commit.commit(version, messages);
                if (version == 0) appended = compacted = 0;
            }
        }
        long[] digest = new long[3];
        var reads = table.newReadBuilder();
        reads.newRead().createReader(reads.newScan().plan()).forEachRemaining(row -> {
            digest[0]++;
            digest[1] += row.getLong(1);
            digest[2] += row.getLong(3);
        });
        System.out.printf("%d %d %d %d %d%n", appended, compacted, digest[0], digest[1], digest[2]);
        System.exit(0);
    }
}
