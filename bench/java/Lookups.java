import java.util.ArrayList;
import java.util.List;
import java.util.function.Consumer;
import org.apache.paimon.data.BinaryRow;
import org.apache.paimon.data.InternalRow;
import org.apache.paimon.predicate.PredicateBuilder;
import org.apache.paimon.table.FileStoreTable;
import org.apache.paimon.table.query.LocalTableQuery;
import org.apache.paimon.table.sink.FixedBucketRowKeyExtractor;
import org.apache.paimon.table.source.DataSplit;
import org.apache.paimon.table.source.ReadBuilder;
import org.apache.paimon.table.source.Split;

/** The steps that read rows by key. */
record Lookups(Meter meter, Workspace workspace) {
    static final int LOOKUP_BUDGET_S = 20;

    interface Lookup { void run(BinaryRow key, Consumer<InternalRow> found) throws Exception; }

    List<BinaryRow> keys() throws Exception {
        return Workspace.parquet(workspace.data.resolve("lookups.parquet"), workspace.type);
    }

    void byScan(String step, FileStoreTable table) throws Exception {
        PredicateBuilder where = new PredicateBuilder(workspace.type);
        lookUp(step, 1, (key, found) -> {
            ReadBuilder builder = table.newReadBuilder().withFilter(
                    PredicateBuilder.and(where.equal(0, key.getString(0)), where.equal(1, key.getLong(1))));
            builder.newRead().executeFilter().createReader(builder.newScan().plan()).forEachRemaining(found);
        });
    }

    /** The lookup-join path: the first touch of a data file builds a local lookup file for it. */
    void byLocalQuery(String step, FileStoreTable table) throws Exception {
        try (LocalTableQuery query = table.newLocalTableQuery().withIOManager(workspace.io)) {
            for (Split split : table.newReadBuilder().newScan().plan().splits()) {
                DataSplit files = (DataSplit) split;
                query.refreshFiles(files.partition(), files.bucket(), List.of(), files.dataFiles());
            }
            var keys = new FixedBucketRowKeyExtractor(table.schema());
            Lookup lookup = (key, found) -> {
                keys.setRecord(key);
                found.accept(query.lookup(keys.partition(), keys.bucket(), keys.trimmedPrimaryKey()));
            };
            List<BinaryRow> all = keys();
            meter.measure(step + "-build", 1, () -> {
                for (BinaryRow key : all) lookup.run(key, row -> {});
                return null;
            });
            lookUp(step, 10_000, lookup);
        }
    }

    void lookUp(String step, int warmUps, Lookup lookup) throws Exception {
        List<BinaryRow> keys = keys();
        for (int i = 0; i < warmUps; i++) lookup.run(keys.get(i % keys.size()), row -> {});
        int premium = workspace.type.getFieldIndex("policy_premium");
        meter.measure(step, 1, () -> {
            List<List<String>> found = new ArrayList<>();
            long deadline = System.nanoTime() + (meter.report ? LOOKUP_BUDGET_S : 2) * 1_000_000_000L;
            for (BinaryRow key : keys) {
                long start = System.nanoTime();
                lookup.run(key, row ->
                        found.add(List.of("" + row.getLong(1), Scans.money(Scans.cents(row, premium)))));
                meter.seconds.add((System.nanoTime() - start) / 1e9);
                if (System.nanoTime() > deadline) break;
            }
            return found;
        });
    }
}
