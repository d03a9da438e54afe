import java.math.BigDecimal;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Function;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.apache.paimon.data.BinaryRow;
import org.apache.paimon.data.BinaryString;
import org.apache.paimon.data.InternalRow;
import org.apache.paimon.table.FileStoreTable;
import org.apache.paimon.table.source.ReadBuilder;
import org.apache.paimon.table.source.Split;

/** The steps that read a whole table. Java Paimon has no SQL, so the operators are written out. */
record Scans(Meter meter, Workspace workspace) {
    interface Query { Object run(FileStoreTable table) throws Exception; }

    void read(String step, String name, Query query) throws Exception {
        FileStoreTable table = workspace.open(name);
        meter.measure(step, meter.report ? 3 : 1, () -> query.run(table));
    }

    int at(String column) { return workspace.type.getFieldIndex(column); }

    static long cents(InternalRow row, int column) {
        return row.isNullAt(column) ? 0 : row.getDecimal(column, 18, 2).toUnscaledLong();
    }

    static String money(long cents) { return BigDecimal.valueOf(cents, 2).toPlainString(); }

    /** Decodes every column, and touches only those of oracle.CHECKSUM_SQL. */
    Object checksum(FileStoreTable table) throws Exception {
        int premium = at("policy_premium"), name = at("policy_holder_name"), claimed = at("care_claimed");
        int claims = at("dental_claims"), time = at("dental_event_time");
        ReadBuilder builder = table.newReadBuilder();
        List<Split> splits = builder.newScan().plan().splits();
        long[] total = new long[8];
        Pool.parallel(splits.size(), i -> {
            long[] s = new long[8];
            builder.newRead().createReader(splits.get(i)).forEachRemaining(row -> {
                s[0]++;
                s[1] += row.getLong(1);
                s[2] += cents(row, premium);
                if (!row.isNullAt(name)) s[3] += row.getString(name).getSizeInBytes();
                s[4] += cents(row, claimed);
                if (!row.isNullAt(claimed)) s[5]++;
                if (!row.isNullAt(claims)) s[6] += row.getInt(claims);
                if (!row.isNullAt(time)) s[7] += row.getTimestamp(time, 6).toMicros() % 1000003;
            });
            synchronized (total) { Arrays.setAll(total, c -> total[c] + s[c]); }
        });
        return List.of(IntStream.range(0, 8)
                .mapToObj(c -> c == 2 || c == 4 ? money(total[c]) : "" + total[c]).toList());
    }

    Object groupBy(FileStoreTable table) throws Exception {
        int[] columns = {at("policy_premium"), at("company"), at("policy_status")};
        return aggregate(table, columns, row -> List.of(row.getString(1), row.getString(2)));
    }

    Object join(FileStoreTable table, List<BinaryRow> agents) throws Exception {
        Map<Long, List<BinaryString>> regions = new HashMap<>();
        agents.forEach(agent -> regions.put(agent.getLong(0), List.of(agent.getString(1).copy())));
        int[] columns = {at("policy_premium"), at("policy_agent_id")};
        return aggregate(table, columns, row -> regions.get(row.getLong(1)));
    }

    /** count(*) and the sum of the first column, by key. */
    Object aggregate(FileStoreTable table, int[] columns,
            Function<InternalRow, List<BinaryString>> keyOf) throws Exception {
        ReadBuilder builder = table.newReadBuilder().withProjection(columns);
        List<Split> splits = builder.newScan().plan().splits();
        Map<List<BinaryString>, long[]> total = new ConcurrentHashMap<>();
        Pool.parallel(splits.size(), i -> {
            Map<List<BinaryString>, long[]> part = new HashMap<>();
            builder.newRead().createReader(splits.get(i)).forEachRemaining(row -> {
                List<BinaryString> key = keyOf.apply(row);
                long[] sums = part.get(key);
                if (sums == null) part.put(key.stream().map(BinaryString::copy).toList(), sums = new long[2]);
                sums[0]++;
                sums[1] += cents(row, 0);
            });
            part.forEach((key, sums) -> total.merge(key, sums, (a, b) -> new long[] {a[0] + b[0], a[1] + b[1]}));
        });
        return total.entrySet().stream().map(e -> Stream.concat(e.getKey().stream().map(Object::toString),
                Stream.of("" + e.getValue()[0], money(e.getValue()[1]))).toList()).toList();
    }
}
