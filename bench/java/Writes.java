import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.paimon.data.BinaryRow;
import org.apache.paimon.disk.IOManager;
import org.apache.paimon.table.FileStoreTable;
import org.apache.paimon.table.sink.BatchTableCommit;
import org.apache.paimon.table.sink.BatchTableWrite;
import org.apache.paimon.table.sink.BatchWriteBuilder;
import org.apache.paimon.table.sink.CommitMessage;
import org.apache.paimon.table.sink.StreamTableCommit;
import org.apache.paimon.table.sink.StreamTableWrite;
import org.apache.paimon.table.sink.StreamWriteBuilder;

/** The steps that change a table. */
record Writes(Meter meter, IOManager io) {
    /** Long-lived writers own disjoint buckets, as in Flink. The last commit awaits compaction. */
    void write(String step, FileStoreTable table, List<List<BinaryRow>> commits, int writers) throws Exception {
        meter.measure(step, 1, () -> {
            StreamWriteBuilder builder = table.newStreamWriteBuilder();
            List<StreamTableWrite> writes = new ArrayList<>();
            for (int w = 0; w < writers; w++) writes.add((StreamTableWrite) builder.newWrite().withIOManager(io));
            try (StreamTableCommit commit = builder.newCommit()) {
                for (int i = 0; i < commits.size(); i++) {
                    int id = i;
                    long start = System.nanoTime();
                    List<CommitMessage> messages = new CopyOnWriteArrayList<>();
                    Pool.parallel(writers, w -> {
                        StreamTableWrite write = writes.get(w);
                        for (BinaryRow row : commits.get(id)) {
                            int bucket = write.getBucket(row);
                            if (bucket % writers == w) write.write(row, bucket);
                        }
                        messages.addAll(write.prepareCommit(id == commits.size() - 1, id));
                    });
                    commit.commit(id, messages);
                    meter.seconds.add((System.nanoTime() - start) / 1e9);
                }
            }
            for (StreamTableWrite write : writes) write.close();
            return null;
        });
    }

    void compact(String step, FileStoreTable table) throws Exception {
        BatchWriteBuilder builder = table.copy(Map.of("write-only", "false")).newBatchWriteBuilder();
        meter.measure(step, 1, () -> {
            List<CommitMessage> messages = new CopyOnWriteArrayList<>();
            Pool.parallel(Workspace.BUCKETS, bucket -> {
                try (BatchTableWrite write = builder.newWrite()) {
                    write.withIOManager(io).compact(BinaryRow.EMPTY_ROW, bucket, true);
                    messages.addAll(write.prepareCommit());
                }
            });
            try (BatchTableCommit commit = builder.newCommit()) { commit.commit(messages); }
            return null;
        });
    }
}
