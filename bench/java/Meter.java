import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.apache.paimon.shade.jackson2.com.fasterxml.jackson.databind.ObjectMapper;

/** Times steps as measure.py does, and prints one JSON line for each. */
final class Meter {
    interface Work { Object run() throws Exception; }

    /** False while warming up. */
    final boolean report;
    /** The running step adds the latency of each commit or look-up. */
    final List<Double> seconds = new ArrayList<>();

    Meter(boolean report) { this.report = report; }

    static double cpuSeconds() {
        return ProcessHandle.current().info().totalCpuDuration().orElseThrow().toMillis() / 1e3;
    }

    static long statusMb(String field) throws Exception {
        return Files.readAllLines(Path.of("/proc/self/status")).stream().filter(l -> l.startsWith(field))
                .mapToLong(l -> Long.parseLong(l.split("\\s+")[1]) / 1024).sum();
    }

    /** Reports the fastest of up to `runs` runs; no run starts after 6 s. */
    void measure(String step, int runs, Work work) throws Exception {
        Map<String, Object> line = new LinkedHashMap<>(Map.of("step", step));
        seconds.clear();
        if (report) System.gc();
        Files.writeString(Path.of("/proc/self/clear_refs"), "5"); // resets this process's peak RSS
        line.put("start_mb", statusMb("VmRSS"));
        double best = Double.MAX_VALUE, spent = 0;
        for (int run = 1; run <= runs && spent < 6; run++) {
            double cpu = cpuSeconds();
            long start = System.nanoTime();
            line.put("answer", work.run());
            double wall = (System.nanoTime() - start) / 1e9;
            spent += wall;
            line.put("runs", run);
            if (wall < best) {
                best = wall;
                line.put("wall_s", Math.round(wall * 1e3) / 1e3);
                line.put("cpu_s", Math.round((cpuSeconds() - cpu) * 1e3) / 1e3);
            }
        }
        line.put("peak_mb", statusMb("VmHWM"));
        line.put("seconds", seconds);
        if (report) System.out.println(new ObjectMapper().writeValueAsString(line));
    }
}
