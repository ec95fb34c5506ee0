import java.io.BufferedReader;
import java.io.InputStreamReader;

/** Logs each line of standard input through the library named: logback or log4j. */
public class LogLines {
    public static void main(String[] args) {
        var lines = new BufferedReader(new InputStreamReader(System.in)).lines();
        if (args[0].equals("logback")) {
            lines.forEach(org.slf4j.LoggerFactory.getLogger("app")::info);
            // This waits for the compression that is under way.
            ((ch.qos.logback.classic.LoggerContext) org.slf4j.LoggerFactory.getILoggerFactory()).stop();
        } else {
            lines.forEach(org.apache.logging.log4j.LogManager.getLogger("app")::info);
            org.apache.logging.log4j.LogManager.shutdown();
        }
    }
}
