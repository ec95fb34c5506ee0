import java.net.InetSocketAddress;
import org.apache.avro.Protocol;
import org.apache.avro.ipc.generic.GenericRequestor;
import org.apache.avro.ipc.generic.GenericResponder;
import org.apache.avro.ipc.netty.NettyServer;
import org.apache.avro.ipc.netty.NettyTransceiver;
import org.apache.flume.source.avro.AvroSourceProtocol;

/**
 * Relays calls from HOST PORT to HOST PORT. Its protocol is Flume's with other documentation, so
 * neither peer knows its hash, and it knows neither's.
 */
public class OtherProtocol {
  public static void main(String[] args) throws Exception {
    Protocol protocol =
        Protocol.parse(AvroSourceProtocol.PROTOCOL.toString().replace("Licensed", "Changed"));
    GenericRequestor client =
        new GenericRequestor(protocol, new NettyTransceiver(address(args[2], args[3])));
    GenericResponder relay =
        new GenericResponder(protocol) {
          @Override
          public Object respond(Protocol.Message message, Object request) throws Exception {
            return client.request(message.getName(), request);
          }
        };
    NettyServer server = new NettyServer(relay, address(args[0], args[1]));
    System.err.println("listening");
    server.join();
  }

  static InetSocketAddress address(String host, String port) {
    return new InetSocketAddress(host, Integer.parseInt(port));
  }
}
