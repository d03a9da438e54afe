import java.lang.reflect.Constructor;
import java.util.ArrayList;
import java.util.List;
import java.util.function.ToIntFunction;
import org.apache.paimon.CoreOptions;
import org.apache.paimon.data.InternalRow;
import org.apache.paimon.index.HashBucketAssigner;
import org.apache.paimon.table.FileStoreTable;
import org.apache.paimon.table.sink.RowPartitionKeyExtractor;

/** Chooses the buckets of a dynamic-bucket table, as a Flink job with one assigner does. */
final class Buckets {
    private Buckets() {}

    /** Starts from the table's hash index. Paimon's writer, not the assigner, then updates that index. */
    static ToIntFunction<InternalRow> assigner(FileStoreTable table) throws ReflectiveOperationException {
        CoreOptions options = table.coreOptions();
        int channels = 1;
        int assigners = 1;
        int assignerId = 0;
        List<Object> arguments = new ArrayList<>(List.of(
                table.snapshotManager(),
                "paimon-tool",
                table.store().newIndexFileHandler(),
                channels,
                assigners,
                assignerId,
                options.dynamicBucketTargetRowNum()));
        Constructor<?> constructor = HashBucketAssigner.class.getConstructors()[0];
        if (constructor.getParameterCount() > arguments.size()) { // 0.9.0 has no limit on buckets
            arguments.add(CoreOptions.class.getMethod("dynamicBucketMaxBuckets").invoke(options));
        }
        var assigner = (HashBucketAssigner) constructor.newInstance(arguments.toArray());
        var keys = new RowPartitionKeyExtractor(table.schema());
        return row -> assigner.assign(keys.partition(row), keys.trimmedPrimaryKey(row).hashCode());
    }
}
