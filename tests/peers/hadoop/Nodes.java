import java.io.File;
import java.io.OutputStream;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.nio.file.Files;
import java.util.ArrayList;
import java.util.List;
import org.apache.commons.io.FileUtils;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.ha.HAServiceProtocol.RequestSource;
import org.apache.hadoop.ha.HAServiceProtocol.StateChangeRequestInfo;
import org.apache.hadoop.hdfs.HdfsConfiguration;
import org.apache.hadoop.hdfs.server.namenode.NameNode;
import org.apache.hadoop.metrics2.lib.DefaultMetricsSystem;
import org.apache.hadoop.minikdc.MiniKdc;
import org.apache.hadoop.security.UserGroupInformation;

/** The NameNodes of a cluster on loopback, with a KDC if it is secure. */
final class Nodes {
  private static final StateChangeRequestInfo BY_USER =
      new StateChangeRequestInfo(RequestSource.REQUEST_BY_USER);

  private final File dir;
  private final Configuration site = new Configuration(false);
  private final List<NameNode> nameNodes = new ArrayList<>();

  /** Starts them, and writes their files in DIR/conf. The mode is plain, triple, ha or secure. */
  Nodes(File dir, String mode) throws Exception {
    this.dir = dir;
    DefaultMetricsSystem.setMiniClusterMode(true);
    set("hadoop.tmp.dir", dir + "/data");
    set("dfs.replication", "1", "dfs.heartbeat.interval", "1");
    set("dfs.namenode.safemode.extension", "0", "dfs.namenode.avoid.write.stale.datanode", "false");
    set("dfs.namenode.redundancy.considerLoad", "false");
    set("dfs.datanode.hostname", "localhost");
    for (String name : List.of("address", "ipc.address", "http.address")) {
      set("dfs.datanode." + name, mode.equals("triple") ? "127.0.0.1:0" : freeAddress());
    }
    if (mode.equals("ha")) {
      set("fs.defaultFS", "hdfs://pair", "dfs.nameservices", "pair");
      set("dfs.ha.namenodes.pair", "n0,n1", "dfs.blocksize", "1m");
      set("dfs.namenode.shared.edits.dir", "file://" + dir + "/edits");
      set("dfs.ha.standby.checkpoints", "false");
      set("dfs.client.failover.proxy.provider.pair",
          "org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider");
      for (String node : List.of("n0", "n1")) {
        set("dfs.namenode.rpc-address.pair." + node, freeAddress());
        set("dfs.namenode.http-address.pair." + node, freeAddress());
      }
    } else {
      set("fs.defaultFS", "hdfs://" + freeAddress(), "dfs.namenode.http-address", freeAddress());
    }
    if (mode.equals("triple")) {
      // The NameNode must go on handing out a dead DataNode, for as long as it does by default.
      set("dfs.replication", "3", "dfs.blocksize", "1m");
    }
    if (mode.equals("secure")) {
      secure();
    }
    // HDFS's defaults, which listen on every interface, override the first file but not the second.
    for (String name : List.of("core-site.xml", "hdfs-site.xml")) {
      try (OutputStream out = FileUtils.openOutputStream(new File(dir, "conf/" + name))) {
        site.writeXml(out);
      }
    }

    UserGroupInformation.setConfiguration(configuration());
    NameNode.format(configurationOf(0));
    if (mode.equals("ha")) {
      FileUtils.copyDirectory(new File(dir, "name0"), new File(dir, "name1"));
      nameNodes.add(new NameNode(configurationOf(1)));
      nameNodes.add(new NameNode(configurationOf(0)));
      failOver();
    } else {
      nameNodes.add(new NameNode(configurationOf(0)));
    }
  }

  Configuration configuration() {
    Configuration all = new HdfsConfiguration();
    site.forEach(entry -> all.set(entry.getKey(), entry.getValue()));
    return all;
  }

  /** Makes the other NameNode the active one. */
  void failOver() throws Exception {
    nameNodes.get(0).getRpcServer().transitionToStandby(BY_USER);
    nameNodes.add(nameNodes.remove(0));
    nameNodes.get(0).getRpcServer().transitionToActive(BY_USER);
  }

  private Configuration configurationOf(int node) {
    Configuration own = configuration();
    own.set("dfs.namenode.name.dir", "file://" + dir + "/name" + node);
    if (own.get("dfs.nameservices") != null) {
      own.set("dfs.ha.namenode.id", "n" + node);
    }
    return own;
  }

  /** Leaves DIR/agent.keytab, for a user who may act for any other, and DIR/krb5.conf. */
  private void secure() throws Exception {
    MiniKdc kdc = new MiniKdc(MiniKdc.createConf(), dir);
    kdc.start();
    File keytab = new File(dir, "nodes.keytab");
    kdc.createPrincipal(keytab, "hdfs/localhost", "HTTP/localhost");
    kdc.createPrincipal(new File(dir, "agent.keytab"), "agent/localhost");
    String realm = kdc.getRealm();
    Files.writeString(new File(dir, "krb5.conf").toPath(), String.join("\n",
        "[libdefaults]", "default_realm = " + realm, "udp_preference_limit = 1",
        "dns_lookup_kdc = false", "dns_lookup_realm = false",
        "dns_canonicalize_hostname = false", "rdns = false",
        "[realms]", realm + " = {", "kdc = 127.0.0.1:" + kdc.getPort(), "}", ""));
    set("hadoop.security.authentication", "kerberos", "hadoop.rpc.protection", "privacy");
    set("dfs.block.access.token.enable", "true", "dfs.data.transfer.protection", "authentication");
    set("ignore.secure.ports.for.testing", "true");
    set("hadoop.proxyuser.agent.hosts", "*", "hadoop.proxyuser.agent.users", "*");
    for (String node : List.of("dfs.namenode", "dfs.datanode")) {
      set(node + ".kerberos.principal", "hdfs/localhost@" + realm, node + ".keytab.file", "" + keytab);
    }
    set("dfs.web.authentication.kerberos.principal", "HTTP/localhost@" + realm);
  }

  private void set(String... pairs) {
    for (int at = 0; at < pairs.length; at += 2) {
      site.set(pairs[at], pairs[at + 1]);
    }
  }

  private static String freeAddress() throws Exception {
    try (ServerSocket socket = new ServerSocket(0, 1, InetAddress.getLoopbackAddress())) {
      return "127.0.0.1:" + socket.getLocalPort();
    }
  }
}
