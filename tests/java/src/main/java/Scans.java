import java.io.IOException;
import java.util.function.Consumer;
import org.apache.paimon.data.InternalRow;
import org.apache.paimon.reader.RecordReader;
import org.apache.paimon.shade.jackson2.com.fasterxml.jackson.databind.node.ArrayNode;
import org.apache.paimon.shade.jackson2.com.fasterxml.jackson.databind.node.JsonNodeFactory;
import org.apache.paimon.shade.jackson2.com.fasterxml.jackson.databind.node.ObjectNode;
import org.apache.paimon.table.FileStoreTable;
import org.apache.paimon.table.source.ReadBuilder;
import org.apache.paimon.table.source.StreamTableScan;
import org.apache.paimon.table.source.TableScan;
import org.apache.paimon.types.RowType;

/** What Paimon's batch and streaming readers return, as JSON. */
final class Scans {
    private Scans() {}

    static ArrayNode batch(ReadBuilder builder) throws IOException {
        RowType type = builder.readType();
        ArrayNode rows = JsonNodeFactory.instance.arrayNode();
        read(builder, builder.newScan().plan(), row -> rows.add(Encoder.value(row, type)));
        return rows;
    }

    static ArrayNode stream(FileStoreTable table) throws IOException {
        ArrayNode rows = JsonNodeFactory.instance.arrayNode();
        Long earliest = table.snapshotManager().earliestSnapshotId();
        if (earliest == null) {
            return rows;
        }
        ReadBuilder builder = table.newReadBuilder();
        RowType type = builder.readType();
        StreamTableScan scan = builder.newStreamScan();
        scan.restore(earliest);
        // A plan skips the snapshots that have no changes, so it is empty only past the latest.
        for (var plan = scan.plan(); !plan.splits().isEmpty(); plan = scan.plan()) {
            long snapshot = scan.checkpoint() - 1;
            read(builder, plan, row -> rows.addObject()
                    .put("_snapshot", snapshot)
                    .put("_kind", row.getRowKind().shortString())
                    .setAll((ObjectNode) Encoder.value(row, type)));
        }
        return rows;
    }

    private static void read(ReadBuilder builder, TableScan.Plan plan, Consumer<InternalRow> action)
            throws IOException {
        try (RecordReader<InternalRow> reader = builder.newRead().createReader(plan)) {
            for (var batch = reader.readBatch(); batch != null; batch = reader.readBatch()) {
                for (InternalRow row = batch.next(); row != null; row = batch.next()) {
                    action.accept(row);
                }
                batch.releaseBatch();
            }
        }
    }
}
