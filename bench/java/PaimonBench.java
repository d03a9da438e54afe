import java.nio.file.Path;
import java.util.List;
import org.apache.paimon.data.BinaryRow;
import org.apache.paimon.types.DataTypes;
import org.apache.paimon.types.RowType;

/**
 * The workloads on Java Paimon's table API, two threads. Started by run_java.py.
 *
 * <p>Arguments: WARM_UP_DATA DATA TABLES WRITE_ONLY STEP... Prints one JSON line per step.
 */
public class PaimonBench {
    final Workspace workspace;
    final Writes writes;
    final Scans scans;
    final Lookups lookups;

    PaimonBench(Path data, Path tables, boolean writeOnly, boolean report) throws Exception {
        var meter = new Meter(report);
        workspace = new Workspace(data, tables, writeOnly);
        writes = new Writes(meter, workspace.io);
        scans = new Scans(meter, workspace);
        lookups = new Lookups(meter, workspace);
    }

    public static void main(String[] args) throws Exception {
        Path tables = Path.of(args[2]);
        boolean writeOnly = Boolean.parseBoolean(args[3]);
        List<String> steps = List.of(args).subList(4, args.length);
        try {
            var warmUp = new PaimonBench(Path.of(args[0]), tables.resolve("warm"), writeOnly, false);
            for (String step : "W1 W2 R1 R2 R3 R4 C1 R1c W3 W3read".split(" ")) warmUp.run(step);
            var bench = new PaimonBench(Path.of(args[1]), tables, writeOnly, true);
            for (String step : steps) bench.run(step);
        } catch (Throwable error) {
            error.printStackTrace();
            System.exit(1);
        }
        System.exit(0);
    }

    void run(String step) throws Exception {
        switch (step) {
            case "W1" -> {
                List<BinaryRow> rows = workspace.inputs("base").stream().flatMap(List::stream).toList();
                writes.write(step, workspace.create("main"), List.of(rows), Pool.THREADS);
            }
            case "W2" -> writes.write(step, workspace.open("main"), workspace.inputs("upsert"), Pool.THREADS);
            case "W3" -> writes.write(step, workspace.create("stitch"), workspace.inputs("stitch"), Pool.THREADS);
            case "W4" -> writes.write(step, workspace.create("small"), workspace.inputs("small"), 1);
            case "W4read" -> scans.read(step, "small", scans::checksum);
            case "W3read" -> scans.read(step, "stitch", scans::checksum);
            case "R1", "R1c" -> scans.read(step, "main", scans::checksum);
            case "R2", "R2c" -> scans.read(step, "main", scans::groupBy);
            case "R3", "R3c" -> lookups.byScan(step, workspace.open("main"));
            case "R3q", "R3qc" -> lookups.byLocalQuery(step, workspace.open("main"));
            case "R4" -> {
                RowType agent = RowType.builder()
                        .field("agent_id", DataTypes.BIGINT()).field("region", DataTypes.STRING()).build();
                List<BinaryRow> agents = Workspace.parquet(workspace.data.resolve("agents.parquet"), agent);
                scans.read(step, "main", table -> scans.join(table, agents));
            }
            case "C1" -> writes.compact(step, workspace.open("main"));
            default -> throw new IllegalArgumentException(step);
        }
    }
}
