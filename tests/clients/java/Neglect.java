import java.util.Map;
import org.apache.paimon.catalog.CatalogContext;
import org.apache.paimon.catalog.CatalogFactory;
import org.apache.paimon.catalog.Identifier;
import org.apache.paimon.data.GenericRow;
import org.apache.paimon.options.Options;
import org.apache.paimon.schema.Schema;
import org.apache.paimon.types.DataTypes;

/** Usage: WAREHOUSE COMMITS. Writes default.t as a write-only Flink job would, with nobody to maintain it. */
public class Neglect {
    public static void main(String[] arguments) throws Exception {
        var catalog = CatalogFactory.createCatalog(CatalogContext.create(new Options(Map.of("warehouse", arguments[0]))));
        var name = Identifier.create("default", "t");
        var options = Map.of("bucket", "1", "write-only", "true", "snapshot.time-retained", "1 s");
        var schema = Schema.newBuilder().column("id", DataTypes.INT()).column("v", DataTypes.INT());
        catalog.createDatabase("default", true);
        catalog.createTable(name, schema.primaryKey("id").options(options).build(), false);
        var builder = catalog.getTable(name).newStreamWriteBuilder();
        try (var write = builder.newWrite(); var commit = builder.newCommit()) {
            for (int n = 0; n < Integer.parseInt(arguments[1]); n++) {
                write.write(GenericRow.of(n % 100, n));
                commit.commit(n, write.prepareCommit(false, n));
            }
        }
        System.exit(0);
    }
}
