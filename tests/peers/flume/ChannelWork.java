import java.lang.management.ManagementFactory;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import org.apache.flume.Context;
import org.apache.flume.Event;
import org.apache.flume.Transaction;
import org.apache.flume.channel.file.FileChannel;
import org.apache.flume.conf.Configurables;
import org.apache.flume.event.EventBuilder;

/**
 * Gives Flume's FileChannel the work of benches/peers/src/work.rs, with its defaults but for the
 * capacity. Arguments: a directory, the seconds for each part, and the number of runs. It prints a
 * line for each figure of each run, after one run to warm the compiler up.
 */
public class ChannelWork {
  static final FileChannel channel = new FileChannel();
  static final ExecutorService threads = Executors.newCachedThreadPool();
  static final long[] nextPut = new long[16];
  static final long[] nextTaken = new long[16];
  static long nanos;

  public static void main(String[] args) {
    try {
      Context context = new Context();
      context.put("dataDirs", args[0] + "/data");
      context.put("checkpointDir", args[0] + "/checkpoint");
      context.put("capacity", "5000000");
      channel.setName("c1");
      Configurables.configure(channel, context);
      channel.start();
      nanos = (long) (Double.parseDouble(args[1]) * 1e9);
      for (int run = 0; run <= Integer.parseInt(args[2]); run++) {
        run(run == 0 ? "warm-up-" : "");
      }
      for (String line : Files.readAllLines(Path.of("/proc/self/status"))) {
        if (line.startsWith("VmHWM:")) {
          System.out.println("peak " + Long.parseLong(line.replaceAll("\\D", "")) / 1024.0);
        }
      }
    } catch (Throwable failure) {
      failure.printStackTrace();
      System.exit(1);
    }
    System.exit(0);
  }

  static void run(String prefix) throws Exception {
    for (int batch : new int[] {1, 100, 1000}) {
      long queued = time(prefix + "put-1x" + batch, () -> put(0, batch));
      empty(queued - time(prefix + "take-1x" + batch, () -> take(batch, queued, nanos)));
    }
    empty(time(prefix + "put-16x1", () -> {
      List<Future<Long>> producers = new ArrayList<>();
      for (int id = 0; id < 16; id++) {
        int producer = id;
        producers.add(threads.submit(() -> put(producer, 1)));
      }
      long events = 0;
      for (Future<Long> producer : producers) events += producer.get();
      return events;
    }));
    time(prefix + "together", () -> {
      Future<Long> producer = threads.submit(() -> put(0, 100));
      long taken = take(100, Long.MAX_VALUE, nanos);
      return taken + take(100, producer.get() - taken, 60_000_000_000L);
    });
    empty(0);
  }

  static long time(String name, Callable<Long> work) throws Exception {
    var system = (com.sun.management.OperatingSystemMXBean) ManagementFactory.getOperatingSystemMXBean();
    long cpu = system.getProcessCpuTime();
    long start = System.nanoTime();
    long events = work.call();
    double took = System.nanoTime() - start;
    System.out.println(name + " " + events * 1e9 / took);
    System.out.println(name + "-cpu " + (system.getProcessCpuTime() - cpu) / took);
    return events;
  }

  static long put(int producer, int batch) {
    byte[] body = new byte[256];
    Arrays.fill(body, (byte) 'x');
    body[8] = (byte) producer;
    long events = 0;
    for (long start = System.nanoTime(); System.nanoTime() - start < nanos; events += batch) {
      Transaction transaction = channel.getTransaction();
      transaction.begin();
      for (int n = 0; n < batch; n++) {
        ByteBuffer.wrap(body).putLong(nextPut[producer]++);
        channel.put(EventBuilder.withBody(body));
      }
      transaction.commit();
      transaction.close();
    }
    return events;
  }

  static long take(int batch, long most, long nanos) {
    long events = 0;
    for (long start = System.nanoTime(); events < most && System.nanoTime() - start < nanos; ) {
      Transaction transaction = channel.getTransaction();
      transaction.begin();
      Event event;
      for (int n = 0; n < batch && (event = channel.take()) != null; n++, events++) {
        byte[] body = event.getBody();
        if (body.length != 256 || ByteBuffer.wrap(body).getLong() != nextTaken[body[8]]++) {
          throw new AssertionError("an event is wrong or out of order");
        }
      }
      transaction.commit();
      transaction.close();
    }
    return events;
  }

  static void empty(long queued) {
    take(1000, queued, 60_000_000_000L);
    if (!Arrays.equals(nextPut, nextTaken)) throw new AssertionError("events were lost");
  }
}
