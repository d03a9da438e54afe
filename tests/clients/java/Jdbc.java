import java.math.BigDecimal;
import java.sql.Connection;
import java.sql.DatabaseMetaData;
import java.sql.DriverManager;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Types;
import java.time.LocalDate;
import java.util.ArrayList;
import java.util.List;
import java.util.TimeZone;

/** Uses the server through PostgreSQL's JDBC driver. The arguments are the URL, and a query that never ends. */
public class Jdbc {
    public static void main(String[] arguments) throws Exception {
        TimeZone.setDefault(TimeZone.getTimeZone("GMT+08:00"));
        try (Connection connection = DriverManager.getConnection(arguments[0], "ann", "ann-secret")) {
            metadata(connection.getMetaData());
            statements(connection);
            cursor(connection);
            var endless = connection.createStatement();
            endless.setQueryTimeout(1);
            try {
                endless.executeQuery(arguments[1]);
                throw new AssertionError("it ended");
            } catch (SQLException cancelled) {
                expect("57014", cancelled.getSQLState());
            }
            expect(true, connection.isValid(60));
        }
        System.out.println("done");
    }

    static void metadata(DatabaseMetaData catalog) throws SQLException {
        expect("[tarn]", rows(catalog.getCatalogs(), "TABLE_CAT"));
        expect("[default, dw, pg_catalog]", rows(catalog.getSchemas(), "TABLE_SCHEM"));
        expect(
                "[policy TABLE All policies, numbers VIEW null]",
                rows(catalog.getTables(null, "dw", "%", new String[] {"TABLE", "VIEW"}), "TABLE_NAME", "TABLE_TYPE", "REMARKS"));
        expect(
                "[company 12 NO, no -5 NO, Premium 2 YES, since 91 YES, open -7 YES]",
                rows(catalog.getColumns("tarn", "dw", "policy", "%"), "COLUMN_NAME", "DATA_TYPE", "IS_NULLABLE"));
        expect("[10 2 保费]", rows(catalog.getColumns(null, "dw", "policy", "Prem%"), "COLUMN_SIZE", "DECIMAL_DIGITS", "REMARKS"));
        expect("[company 1, no 2]", rows(catalog.getPrimaryKeys(null, "dw", "policy"), "COLUMN_NAME", "KEY_SEQ"));
        expect("[company, no]", rows(catalog.getIndexInfo(null, "dw", "policy", false, true), "COLUMN_NAME"));
        expect("[]", rows(catalog.getImportedKeys(null, "dw", "policy"), "FK_NAME"));
        expect(true, rows(catalog.getTypeInfo(), "TYPE_NAME").contains("numeric"));
    }

    static void statements(Connection connection) throws SQLException {
        connection.setSchema("dw");
        expect("dw", connection.getSchema());
        expect(Connection.TRANSACTION_READ_COMMITTED, connection.getTransactionIsolation());
        var insert = connection.prepareStatement("INSERT INTO policy VALUES (?, ?, ?, ?, ?)");
        for (int no = 10; no < 18; no++) {
            insert.setString(1, "it's");
            insert.setLong(2, no);
            insert.setBigDecimal(3, BigDecimal.valueOf(-no, 2));
            insert.setDate(4, java.sql.Date.valueOf(LocalDate.of(2026, 3, no)));
            insert.setBoolean(5, true);
            insert.addBatch();
        }
        expect(8, insert.executeBatch().length);

        // From its fifth run, the driver keeps a statement, and asks for binary results.
        var select = connection.prepareStatement("SELECT * FROM policy WHERE company = ? AND no = ?");
        expect(Types.NUMERIC, select.getMetaData().getColumnType(3));
        for (int no = 10; no < 18; no++) {
            select.setString(1, "it's");
            select.setLong(2, no);
            expect("[%d -0.%d 2026-03-%d true]".formatted(no, no, no), rows(select.executeQuery(), "no", "premium", "since", "open"));
        }
        connection.createStatement().execute("ALTER TABLE policy ADD COLUMN extra INT");
        expect("[17 null]", rows(select.executeQuery(), "no", "extra"));

        var at = java.sql.Timestamp.valueOf("2026-03-01 08:00:00.12");
        connection.createStatement().execute("CREATE TABLE times (plain TIMESTAMP, zoned TIMESTAMP_LTZ)");
        var times = connection.prepareStatement("INSERT INTO times VALUES (?, ?)");
        times.setTimestamp(1, at);
        times.setTimestamp(2, at);
        times.execute();
        var both = connection.prepareStatement("SELECT * FROM times WHERE plain = ? AND zoned = ?");
        both.setTimestamp(1, at);
        both.setTimestamp(2, at);
        expect("[%s %s]".formatted(at, at), rows(both.executeQuery(), "plain", "zoned"));

        var zoned = connection.createStatement().executeQuery("SELECT CAST('2026-03-01 08:00:00' AS TIMESTAMP_LTZ)");
        zoned.next();
        expect("2026-03-01T00:00:00Z", zoned.getTimestamp(1).toInstant());
    }

    static void cursor(Connection connection) throws SQLException {
        connection.setAutoCommit(false);
        var statement = connection.createStatement();
        statement.setFetchSize(3000);
        long sum = 0;
        for (var rows = statement.executeQuery("SELECT * FROM generate_series(1, 20000)"); rows.next(); ) {
            sum += rows.getLong(1);
        }
        expect(200010000L, sum);
        connection.commit();
        connection.setAutoCommit(true);
    }

    static String rows(ResultSet result, String... columns) throws SQLException {
        List<String> rows = new ArrayList<>();
        while (result.next()) {
            List<String> values = new ArrayList<>();
            for (String column : columns) {
                values.add(String.valueOf(result.getObject(column)));
            }
            rows.add(String.join(" ", values));
        }
        return rows.toString();
    }

    static void expect(Object wanted, Object found) {
        assert wanted.toString().equals(found.toString()) : "wanted " + wanted + ", found " + found;
    }
}
