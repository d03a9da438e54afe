import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.stream.IntStream;

/** The threads that the workloads run on. */
final class Pool {
    static final int THREADS = 2;
    private static final ExecutorService POOL = Executors.newFixedThreadPool(THREADS);

    interface Task { void run(int index) throws Exception; }

    static void parallel(int count, Task task) throws Exception {
        List<Callable<Void>> tasks = IntStream.range(0, count)
                .<Callable<Void>>mapToObj(i -> () -> { task.run(i); return null; }).toList();
        for (Future<Void> done : POOL.invokeAll(tasks)) done.get();
    }
}
