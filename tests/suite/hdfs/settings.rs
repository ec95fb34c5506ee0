//! What `check` and a starting agent make of the sink's keys and of Hadoop's files.

use super::agent::agent;
use crate::support::{Outcome, PENSTOCK, Process, Sandbox};

fn run(sandbox: &Sandbox, args: &str, sink: &str) -> Outcome {
    let source = "type = seq \n totalEvents = 3";
    sandbox.write("agent.conf", agent(source, "memory", sink));
    let mut command = sandbox.command(PENSTOCK, &format!("{args} -f agent.conf"));
    command
        .env_remove("HADOOP_HOME")
        .env("HADOOP_CONF_DIR", "etc");
    Process::start(&mut command).wait()
}

#[test]
fn without_a_default_file_system_check_warns_and_the_agent_refuses() {
    let sandbox = Sandbox::new(&[]);
    for sink in ["hdfs.path = /logs", "hdfs.path = hdfs:///logs"] {
        run(&sandbox, "check", sink)
            .exited(0)
            .says("warning")
            .says("fs.defaultFS");
        let refusal = run(&sandbox, "agent --until-idle", sink).says("HADOOP_CONF_DIR");
        assert_ne!(refusal.code, Some(0));
    }
}

#[test]
fn check_warns_of_an_address_that_no_name_node_can_have() {
    let sandbox = Sandbox::new(&[]);
    for host in ["nn:port", "nn1:8020,nn2:8020"] {
        run(&sandbox, "check", &format!("hdfs.path = hdfs://{host}/a"))
            .exited(0)
            .says("no NameNode's address");
    }
}

#[test]
fn hadoops_files_are_read_as_people_write_them() {
    let sandbox = Sandbox::new(&[]);
    let property = |name: &str, value: &str, more: &str| {
        format!(
            "<property>\r\n<name> {name} </name><value>\r\n {value}\r\n</value>{more}</property>"
        )
    };
    let core = format!(
        "\u{feff}\n<?xml version='1.0'?><configuration xmlns:xi='http://www.w3.org/2001/XInclude'>\
         <!-- {} --><xi:include href='more.xml'/>{}</configuration>",
        property("fs.defaultFS", "other:///", ""),
        property("fs.default.name", "${kind}:///", "<final>true</final>"),
    );
    let file = |property: String| format!("<configuration>{property}</configuration>");
    sandbox.write("etc/core-site.xml", core);
    sandbox.write(
        "etc/more.xml",
        file(property("kind", "${env.NO_SUCH_NAME:-file}", "")),
    );
    sandbox.write(
        "etc/hdfs-site.xml",
        file(property("fs.default.name", "other:///", "")),
    );
    let sink = "hdfs.path = out \n hdfs.fileType = DataStream";
    run(&sandbox, "agent --until-idle", sink).exited(0);
    assert_eq!(sandbox.output("out"), "0\n1\n2\n");

    sandbox.write(
        "conf/core-site.xml",
        "<configuration><property></configuration>",
    );
    run(&sandbox, "check --conf conf", sink)
        .exited(1)
        .says("conf/core-site.xml");
    sandbox.write("conf/core-site.xml", "<include href='core-site.xml'/>");
    run(&sandbox, "check --conf conf", sink).exited(1);
}

#[test]
fn what_could_never_work_is_refused_with_its_cause() {
    let sandbox = Sandbox::new(&[]);
    for (keys, cause) in [
        (
            "hdfs.path = viprfs://bucket/logs",
            "file system `viprfs` is not supported",
        ),
        ("hdfs.path = file://out/logs", "three slashes"),
        (
            "hdfs.path = s3a://%{bucket}/logs",
            "cannot choose the host or the bucket",
        ),
        ("hdfs.path = s3a://localhost:9000/logs", "fs.s3a.endpoint"),
        ("hdfs.path = hdfs://nn/%H:%M", "HDFS does not allow"),
        ("hdfs.path = file:///logs/%Y/../x", "`..`"),
        ("hdfs.filePrefix = %[host]", "%[localhost]"),
        ("hdfs.fileSuffix = /x", "cannot contain `/`"),
        (
            "hdfs.fileType = CompressedStream \n hdfs.codec = gzip",
            "capital C",
        ),
        (
            "hdfs.fileType = DataStream \n hdfs.codeC = gzip",
            "not compressed",
        ),
        ("hdfs.codeC = brotli", "no such codec"),
        (
            "hdfs.round = true \n hdfs.roundUnit = hour \n hdfs.roundValue = 30",
            "from 1 to 24",
        ),
        ("hdfs.timeZone = Mars/Olympus", "a time zone such as"),
        ("hdfs.kerberosPrincipal = agent@EXAMPLE.COM", "no keytab"),
    ] {
        let sink = format!("hdfs.path = hdfs://nn/logs \n {keys}");
        run(&sandbox, "check", &sink).exited(1).says(cause);
    }
}

#[test]
fn a_secret_in_the_path_is_never_shown() {
    let sandbox = Sandbox::new(&[]);
    for key in [
        "xyzzy-plugh",
        "ab/xyzzy-plugh",
        "ab%2Fxyzzy-plugh",
        "ab@xyzzy-plugh",
    ] {
        let sink = format!("hdfs.path = s3n://ID:{key}@bucket/%q");
        run(&sandbox, "check", &sink)
            .exited(0)
            .says("no escape")
            .never_says("xyzzy");
    }
}
