//! `TAILDIR` under the logging libraries that rotate their own files.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::rotation::{LINES, PATTERNS, Trial};
use crate::support::{Process, Sandbox};

/// `logger` gives a program that logs each line of its standard input to `in/app.log`.
fn log_under_load(name: &str, logger: impl Fn(&Sandbox) -> Command) {
    for pattern in PATTERNS {
        let trial = Trial::new(pattern, name);
        let (input, feed) = std::io::pipe().unwrap();
        let logger = Process::start(logger(&trial.sandbox).stdin(input));
        let said = trial.disturb_while_writing(feed);
        logger.wait().exited(0);
        trial.check(&said, 0..LINES);
    }
}

fn java(sandbox: &Sandbox, args: &str) -> Command {
    let in_checkout = || Path::new(env!("CARGO_MANIFEST_DIR")).join(".peers");
    let peers = std::env::var_os("PENSTOCK_PEERS").map_or_else(in_checkout, PathBuf::from);
    let home = peers.join("loggers");
    assert!(
        home.join("classes/sum").exists(),
        "Logback and Log4j are not in {home:?}: run tests/peers/install-loggers"
    );
    let mut java = sandbox.command("java", &format!("-Xmx64m -XX:TieredStopAtLevel=1 {args}"));
    java.env(
        "CLASSPATH",
        format!(".:{0}/classes:{0}/lib/*", home.display()),
    );
    java
}

fn logback(policies: &str) {
    let policies = policies.replace("class='", "class='ch.qos.logback.core.rolling.");
    let configuration = format!(
        "<configuration>
           <appender name='file' class='ch.qos.logback.core.rolling.RollingFileAppender'>
             <file>in/app.log</file> <encoder><pattern>%m%n</pattern></encoder> {policies}
           </appender>
           <root level='info'><appender-ref ref='file'/></root>
         </configuration>"
    );
    log_under_load(&policies, |sandbox| {
        sandbox.write("logback.xml", &configuration);
        java(sandbox, "LogLines logback")
    });
}

#[test]
#[ignore = "needs Logback"]
fn logback_by_size_and_time_loses_and_repeats_nothing() {
    for ending in ["gz", "zip"] {
        logback(&format!(
            "<rollingPolicy class='SizeAndTimeBasedRollingPolicy'>
               <fileNamePattern>in/app.%d.%i.log.{ending}</fileNamePattern>
               <maxFileSize>16KB</maxFileSize>
             </rollingPolicy>"
        ));
    }
}

#[test]
#[ignore = "needs Logback"]
fn logback_with_a_fixed_window_loses_and_repeats_nothing() {
    logback(
        "<rollingPolicy class='FixedWindowRollingPolicy'>
           <fileNamePattern>in/app.%i.log</fileNamePattern> <maxIndex>12</maxIndex>
         </rollingPolicy>
         <triggeringPolicy class='SizeBasedTriggeringPolicy'>
           <maxFileSize>16KB</maxFileSize> <checkIncrement>1</checkIncrement>
         </triggeringPolicy>",
    );
}

/// The default strategy keeps 7 files. From then on it renames them all downwards each time.
#[test]
#[ignore = "needs Log4j 2"]
fn log4j_loses_and_repeats_nothing() {
    for rotated in [
        "app-%i.log",
        "app-%i.log.gz",
        "$${date:yyyy-MM}/app-%d{MM-dd-yyyy}-%i.log.gz",
    ] {
        let configuration = format!(
            "<Configuration>
               <Appenders>
                 <RollingFile name='file' fileName='in/app.log' filePattern='in/{rotated}'>
                   <PatternLayout pattern='%m%n'/> <SizeBasedTriggeringPolicy size='24KB'/>
                 </RollingFile>
               </Appenders>
               <Loggers><Root level='info'><AppenderRef ref='file'/></Root></Loggers>
             </Configuration>"
        );
        log_under_load(rotated, |sandbox| {
            sandbox.write("log4j2.xml", &configuration);
            java(sandbox, "LogLines log4j")
        });
    }
}

#[test]
#[ignore = "needs Python"]
fn pythons_handlers_lose_and_repeat_nothing() {
    for handler in [
        "RotatingFileHandler('in/app.log', maxBytes=16384, backupCount=12)",
        "TimedRotatingFileHandler('in/app.log', when='S')",
    ] {
        let program = format!(
            "import logging.handlers, sys\n\
             logging.root.addHandler(logging.handlers.{handler})\n\
             for line in sys.stdin: logging.error(line.strip())"
        );
        log_under_load(handler, |sandbox| {
            let mut python = sandbox.command("python3", "-c");
            python.arg(&program);
            python
        });
    }
}
