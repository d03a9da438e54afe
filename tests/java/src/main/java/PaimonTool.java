import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.FileDescriptor;
import java.io.FileOutputStream;
import java.io.InputStreamReader;
import java.io.OutputStream;
import java.nio.file.Path;
import java.util.TimeZone;
import org.apache.paimon.shade.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.paimon.shade.jackson2.com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.paimon.shade.jackson2.com.fasterxml.jackson.databind.node.ObjectNode;

/**
 * Serves Java Paimon to the Rust tests: one JSON request a line on stdin, one answer a line on
 * stdout. The protocol is in tests/java/README.md.
 *
 * <p>Uses only the API that Paimon 0.9.0 and the newest release share.
 */
public final class PaimonTool {
    private static final ObjectMapper JSON = new ObjectMapper();
    private static final String UTF8_LOCALE = "C.UTF-8";

    private PaimonTool() {}

    public static void main(String[] args) throws Exception {
        boolean utf8FileNames = "UTF-8".equals(System.getProperty("sun.jnu.encoding"));
        if (!utf8FileNames && !UTF8_LOCALE.equals(System.getenv("LC_ALL"))) {
            System.exit(runInUtf8Locale());
        }
        TimeZone.setDefault(TimeZone.getTimeZone("UTC")); // Paimon's ORC code shifts times by it

        OutputStream out = new FileOutputStream(FileDescriptor.out);
        System.setOut(System.err); // a library that prints must not corrupt the answers
        var in = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        for (String line = in.readLine(); line != null; line = in.readLine()) {
            out.write((answer(line) + "\n").getBytes(UTF_8));
        }
        System.exit(0); // a failed request can leave Paimon's threads running
    }

    /** A JVM fixes the encoding of file names when it starts, and partition folders need UTF-8. */
    private static int runInUtf8Locale() throws Exception {
        String java = Path.of(System.getProperty("java.home"), "bin", "java").toString();
        var child = new ProcessBuilder(java, "-cp", System.getProperty("java.class.path"), "PaimonTool");
        child.environment().put("LC_ALL", UTF8_LOCALE);
        return child.inheritIO().start().waitFor();
    }

    private static ObjectNode answer(String line) {
        ObjectNode answer = JSON.createObjectNode().put("ok", true);
        try {
            JsonNode request = JSON.readTree(line);
            String op = request.required("op").asText();
            var table = new TableFolder(request.required("table").asText());
            switch (op) {
                case "read" -> answer.set("rows", table.read(request.path("filter"), request.path("options")));
                case "changelog" -> answer.set("rows", table.changelog(request.path("options")));
                case "write" -> table.write(request.required("rows"));
                case "compact" -> table.compact();
                case "expire" -> table.expire(request.required("retain").asInt());
                case "tags" -> answer.set("tags", table.tags());
                case "create_tag" -> table.createTag(request.required("name").asText(), request.path("retain_millis"));
                case "create" -> table.create(request.required("schema"));
                default -> throw new IllegalArgumentException("unknown op: " + op);
            }
            return answer;
        } catch (Throwable error) { // an old reader may fail with an Error, and that is an answer too
            return JSON.createObjectNode().put("ok", false).put("error", describe(error));
        }
    }

    private static String describe(Throwable error) {
        Throwable root = error;
        while (root.getCause() != null) {
            root = root.getCause();
        }
        String text = root == error ? error.toString() : error + "; root cause: " + root;
        // The place says more than the message when Paimon trips over bytes it did not expect.
        StackTraceElement[] stack = root.getStackTrace();
        return stack.length == 0 ? text : text + " at " + stack[0];
    }
}
