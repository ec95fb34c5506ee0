import java.io.FileInputStream;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import org.apache.flume.Event;
import org.apache.flume.api.RpcClient;
import org.apache.flume.api.RpcClientFactory;
import org.apache.flume.event.EventBuilder;

/** Sends the sample events through Flume's SDK, once for each file of client properties. */
public class Send {
  public static void main(String[] files) throws Exception {
    try {
      for (String file : files) {
        Properties properties = new Properties();
        properties.load(new FileInputStream(file));
        RpcClient client = RpcClientFactory.getInstance(properties);
        List<Event> events = samples();
        client.append(events.get(0));
        client.appendBatch(events.subList(1, events.size()));
        client.close();
      }
    } catch (Exception failure) {
      failure.printStackTrace();
      System.exit(1);
    }
    // The SDK leaves threads behind.
    System.exit(0);
  }

  /** The same events as `samples` in tests/suite/rpc/mod.rs. */
  static List<Event> samples() {
    List<Event> events = new ArrayList<>();
    for (int n = 0; n < 250; n++) {
      Map<String, String> headers = new HashMap<>();
      if (n % 5 != 4) {
        headers.put("n", Integer.toString(n));
        headers.put("město", "北京 🌊");
        headers.put("", "");
      }
      byte[] body = new byte[n == 7 ? 100_000 : n * 3];
      for (int i = 0; i < body.length; i++) {
        body[i] = (byte) (n + i);
      }
      events.add(EventBuilder.withBody(body, headers));
    }
    return events;
  }
}
