import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.paimon.catalog.Catalog;
import org.apache.paimon.catalog.CatalogContext;
import org.apache.paimon.catalog.CatalogFactory;
import org.apache.paimon.catalog.Identifier;
import org.apache.paimon.catalog.PropertyChange;
import org.apache.paimon.data.BinaryString;
import org.apache.paimon.data.GenericRow;
import org.apache.paimon.options.Options;
import org.apache.paimon.schema.Schema;
import org.apache.paimon.schema.SchemaChange;
import org.apache.paimon.table.Instant;
import org.apache.paimon.table.Table;
import org.apache.paimon.types.DataField;
import org.apache.paimon.types.DataTypes;
import org.apache.paimon.view.ViewChange;
import org.apache.paimon.view.ViewImpl;

/** Uses the server through Java Paimon's REST catalog. The argument is the server's URL. */
public class Rest {
    static final Identifier T = Identifier.create("dw", "t");
    static final Schema SCHEMA = Schema.newBuilder()
            .column("id", DataTypes.INT())
            .column("day", DataTypes.STRING())
            .column("name", DataTypes.STRING())
            .primaryKey("id", "day")
            .partitionKeys("day")
            .option("bucket", "1")
            .build();
    static Catalog catalog;

    interface Call {
        void run() throws Exception;
    }

    public static void main(String[] arguments) throws Exception {
        var options = Map.of("metastore", "rest", "uri", arguments[0], "warehouse", "tarn", "token.provider", "bear", "token", arguments[1], "cache-enabled", "false");
        catalog = CatalogFactory.createCatalog(CatalogContext.create(Options.fromMap(options)));
        expect("[7]", ids(Identifier.create("default", "ours")));
        tables();
        history();
        partitions();
        changes();
        views();
        System.out.println("done");
        System.exit(0);
    }

    static void tables() throws Exception {
        catalog.createDatabase("dw", false, Map.of("a", "1"));
        refused(Catalog.DatabaseAlreadyExistException.class, () -> catalog.createDatabase("dw", false));
        catalog.alterDatabase("dw", List.of(PropertyChange.setProperty("a", "2")), false);
        expect("2", catalog.getDatabase("dw").options().get("a"));
        refused(Catalog.TableNotExistException.class, () -> catalog.getTable(T));
        for (String name : List.of("t", "u1", "u2")) {
            catalog.createTable(Identifier.create("dw", name), SCHEMA, false);
        }
        refused(Catalog.TableAlreadyExistException.class, () -> catalog.createTable(T, SCHEMA, false));
        refused(Catalog.DatabaseNotEmptyException.class, () -> catalog.dropDatabase("dw", false, false));
        var page = catalog.listTablesPaged("dw", 1, null, "u%", null);
        expect("[u1]", page.getElements());
        expect("[u2]", catalog.listTablesPaged("dw", 1, page.getNextPageToken(), "u%", null).getElements());
        expect(3, catalog.listTableDetailsPaged("dw", null, null, null, null).getElements().size());
        expect("t", catalog.getTableById(catalog.getTable(T).uuid()).name());
        expect(false, catalog.loadSnapshot(T).isPresent());
        write(T, 1, "a/b");
        write(T, 2, "c");
        expect(2, catalog.loadSnapshot(T).get().recordCount());
    }

    static void history() throws Exception {
        catalog.createTag(T, "v1", 1L, "1 d", false);
        refused(Catalog.TagAlreadyExistException.class, () -> catalog.createTag(T, "v1", 1L, null, false));
        expect(1, catalog.getTag(T, "v1").snapshot().id());
        expect("[v1]", catalog.listTagsPaged(T, null, null, null).getElements());
        refused(Catalog.TagNotExistException.class, () -> catalog.createBranch(T, "fix", "missing"));
        catalog.createBranch(T, "fix", "v1");
        expect("[fix]", catalog.listBranches(T));
        var branch = new Identifier("dw", "t", "fix");
        write(branch, 3, "d");
        expect("[1, 3] [1, 2]", ids(branch) + " " + ids(T));
        catalog.fastForward(T, "fix");
        catalog.dropBranch(T, "fix");
        write(T, 4, "d");
        expect("[1, 3, 4]", ids(T));
        catalog.rollbackTo(T, Instant.snapshot(2L));
        catalog.deleteTag(T, "v1");
        expect("[1, 3]", ids(T));
    }

    static void partitions() throws Exception {
        catalog.markDonePartitions(T, List.of(Map.of("day", "a/b")));
        expect("[{day=a/b} true, {day=d} false]", catalog.listPartitions(T).stream().map(one -> one.spec() + " " + one.done()).toList());
        catalog.dropPartitions(T, List.of(Map.of("day", "d")));
        expect("[1]", ids(T));
    }

    static void changes() throws Exception {
        var first = SchemaChange.Move.first("extra");
        catalog.alterTable(
                T,
                List.of(
                        SchemaChange.addColumn("extra", DataTypes.INT(), "a comment", first),
                        SchemaChange.updateColumnType("extra", DataTypes.BIGINT()),
                        SchemaChange.renameColumn("name", "label"),
                        SchemaChange.setOption("snapshot.num-retained.min", "3")),
                false);
        expect("[extra, id, day, label]", catalog.getTable(T).rowType().getFieldNames());
        refused(RuntimeException.class, () -> catalog.alterTable(T, SchemaChange.dropColumn("missing"), true));
        catalog.renameTable(T, Identifier.create("dw", "renamed"), false);
    }

    static void views() throws Exception {
        expect("[`id` INT]", catalog.getView(Identifier.create("default", "seen")).rowType().getFields());
        var name = Identifier.create("dw", "v");
        var fields = List.of(new DataField(0, "n", DataTypes.BIGINT()));
        catalog.createView(name, new ViewImpl(name, fields, "SELECT count(*) FROM renamed", Map.of(), null, Map.of()), false);
        refused(Catalog.TableNotExistException.class, () -> catalog.getTable(name));
        catalog.alterView(name, List.of(ViewChange.addDialect("spark", "SELECT 1")), false);
        expect("SELECT 1", catalog.getView(name).query("spark"));
        catalog.renameView(name, Identifier.create("dw", "w"), false);
        expect("[w]", catalog.listViews("dw"));
    }

    static void write(Identifier name, int id, String day) throws Exception {
        var builder = catalog.getTable(name).newBatchWriteBuilder();
        try (var writer = builder.newWrite(); var commit = builder.newCommit()) {
            writer.write(GenericRow.of(id, BinaryString.fromString(day), BinaryString.fromString("one")));
            commit.commit(writer.prepareCommit());
        }
    }

    static String ids(Identifier name) throws Exception {
        Table table = catalog.getTable(name);
        var builder = table.newReadBuilder();
        List<Integer> ids = new ArrayList<>();
        builder.newRead().createReader(builder.newScan().plan()).forEachRemaining(row -> ids.add(row.getInt(0)));
        return ids.stream().sorted().toList().toString();
    }

    static void refused(Class<? extends Exception> wanted, Call call) {
        try {
            call.run();
        } catch (Exception found) {
            assert wanted.isInstance(found) : found;
            return;
        }
        throw new AssertionError("no " + wanted.getSimpleName());
    }

    static void expect(Object wanted, Object found) {
        assert wanted.toString().equals(found.toString()) : "wanted " + wanted + ", found " + found;
    }
}
