import java.io.BufferedOutputStream;
import java.io.BufferedReader;
import java.io.File;
import java.io.FileNotFoundException;
import java.io.IOException;
import java.io.InputStream;
import java.io.InputStreamReader;
import java.io.OutputStream;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import org.apache.commons.io.FileUtils;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FSDataInputStream;
import org.apache.hadoop.fs.FSDataOutputStream;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.FsShell;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.hdfs.DistributedFileSystem;
import org.apache.hadoop.hdfs.client.HdfsDataInputStream;
import org.apache.hadoop.io.BinaryComparable;
import org.apache.hadoop.io.LongWritable;
import org.apache.hadoop.io.SequenceFile;
import org.apache.hadoop.io.Writable;
import org.apache.hadoop.io.compress.CompressionCodec;
import org.apache.hadoop.io.compress.CompressionCodecFactory;

/**
 * Runs NameNodes, unless its mode is "none", and Hadoop's own client and readers. It answers each
 * line of input with one that starts with "ok", or ends.
 */
public final class Console {
  private static Nodes nodes;
  private static Configuration conf = new Configuration();
  private static FSDataOutputStream held;

  public static void main(String[] args) {
    PrintStream answers = System.out;
    System.setOut(System.err);
    try {
      if (!args[1].equals("none")) {
        nodes = new Nodes(new File(args[0]), args[1]);
        conf = nodes.configuration();
      }
      conf.set("io.compression.codecs",
          "com.hadoop.compression.lzo.LzoCodec,io.airlift.compress.lzo.LzopCodec");
      answers.println("ok " + conf.get("fs.defaultFS"));
      BufferedReader lines = new BufferedReader(new InputStreamReader(System.in));
      for (String line; (line = lines.readLine()) != null; ) {
        answers.println("ok " + answer(line.split(" ")));
      }
    } catch (Throwable error) {
      error.printStackTrace();
    }
    Runtime.getRuntime().halt(0);
  }

  private static Object answer(String[] words) throws Exception {
    FileSystem fs = FileSystem.get(conf);
    switch (words[0]) {
      case "failover":
        nodes.failOver();
        return "";
      case "shell":
        return new FsShell(conf).run(Arrays.copyOfRange(words, 1, words.length));
      case "owner":
        return fs.getFileStatus(new Path(words[1])).getOwner();
      case "length":
        return fs.getFileStatus(new Path(words[1])).getLen();
      case "bytes-under":
        return bytesUnder(fs, new Path(words[1]));
      case "can-store":
        return canStore(fs);
      case "data-nodes":
        return ((DistributedFileSystem) fs).getDataNodeStats().length;
      case "is-closed":
        return ((DistributedFileSystem) fs).isFileClosed(new Path(words[1]));
      case "hold":
        held = fs.create(new Path(words[1]));
        held.writeBytes("held\n");
        held.hsync();
        return "";
      case "list":
        return String.join(" ", namesUnder(new Path(words[1]), ""));
      case "read":
        for (String name : namesUnder(new Path(words[1]), "")) {
          File copy = new File(words[2], name);
          try (OutputStream out = new BufferedOutputStream(FileUtils.openOutputStream(copy))) {
            read(new Path(words[1], name), out);
          }
        }
        return "";
      default:
        throw new IllegalArgumentException(words[0]);
    }
  }

  private static boolean canStore(FileSystem fs) {
    try (FSDataOutputStream out = fs.create(new Path("/probe-" + System.nanoTime()))) {
      out.write(0);
      out.hsync();
      return true;
    } catch (IOException | IllegalArgumentException error) {
      // The second comes of closing a stream that throws its first error again.
      return false;
    }
  }

  /** With what has been flushed to open files, which the NameNode does not know of. */
  private static long bytesUnder(FileSystem fs, Path dir) throws Exception {
    long bytes = 0;
    for (String name : namesUnder(dir, "")) {
      try (FSDataInputStream in = fs.open(new Path(dir, name))) {
        bytes += ((HdfsDataInputStream) in).getVisibleLength();
      } catch (FileNotFoundException renamed) {
        return bytesUnder(fs, dir);
      }
    }
    return bytes;
  }

  private static List<String> namesUnder(Path dir, String prefix) throws Exception {
    List<String> names = new ArrayList<>();
    FileSystem fs = dir.getFileSystem(conf);
    for (FileStatus entry : fs.exists(dir) ? fs.listStatus(dir) : new FileStatus[0]) {
      String name = prefix + entry.getPath().getName();
      names.addAll(entry.isFile() ? List.of(name) : namesUnder(entry.getPath(), name + "/"));
    }
    return names;
  }

  /** Writes a file's content, inflated; for a SequenceFile, each key and value on a line. */
  private static void read(Path path, OutputStream out) throws Exception {
    if (!path.getName().endsWith(".seq")) {
      CompressionCodec codec = new CompressionCodecFactory(conf).getCodec(path);
      try (InputStream in = path.getFileSystem(conf).open(path)) {
        (codec == null ? in : codec.createInputStream(in)).transferTo(out);
      }
      return;
    }
    try (SequenceFile.Reader in = new SequenceFile.Reader(conf, SequenceFile.Reader.file(path))) {
      LongWritable key = new LongWritable();
      Writable value = (Writable) in.getValueClass().getConstructor().newInstance();
      while (in.next(key, value)) {
        BinaryComparable bytes = (BinaryComparable) value;
        out.write((key + " ").getBytes(StandardCharsets.UTF_8));
        out.write(bytes.getBytes(), 0, bytes.getLength());
        out.write('\n');
      }
    }
  }
}
