//! The `hdfs` sink against Azurite, Microsoft's emulator. Every client has its endpoint and key.

use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures_util::TryStreamExt;
use object_store::azure::{
    AzureAccessKey, AzureAuthorizer, AzureCredential, MicrosoftAzureBuilder,
};
use object_store::client::{HttpConnector, HttpRequestBody, ReqwestConnector};
use object_store::{ClientOptions, ObjectStore, ObjectStoreExt};
use rustix::process::Signal;

use super::s3::{run, site};
use crate::hdfs::agent::{gunzip, tally};
use crate::support::{PENSTOCK, Process, Sandbox, wait_for};

const KEY: &str = "aHVzaCBodXNoIGh1c2g=";

/// Starts it with the account `acme` and the container `logs`, and gives the account's URL.
fn azurite(sandbox: &Sandbox) -> (Process, String) {
    let in_checkout = || Path::new(env!("CARGO_MANIFEST_DIR")).join(".peers");
    let peers = std::env::var_os("PENSTOCK_PEERS").map_or_else(in_checkout, PathBuf::from);
    let (home, node) = (peers.join("azurite"), peers.join("azurite/node-program"));
    assert!(
        node.exists(),
        "{node:?} is missing: run tests/peers/install-azurite"
    );
    let address = TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();
    let args = format!(
        "--blobHost 127.0.0.1 --blobPort {} --inMemoryPersistence --disableTelemetry \
         --skipApiVersionCheck --silent",
        address.port()
    );
    let mut command = sandbox.command(&node, "");
    command.arg(home.join("node_modules/azurite/dist/src/blob/main.js"));
    command
        .args(args.split(' '))
        .env("AZURITE_ACCOUNTS", format!("acme:{KEY}"));
    let (server, url) = (
        Process::start(&mut command),
        format!("http://{address}/acme"),
    );
    wait_for("Azurite", || std::net::TcpStream::connect(address).is_ok());
    let create = hyper::Request::put(format!("{url}/logs?restype=container"));
    let mut create = create.body(HttpRequestBody::empty()).unwrap();
    let key = AzureCredential::AccessKey(AzureAccessKey::try_new(KEY).unwrap());
    AzureAuthorizer::new(&key, "acme")
        .try_authorize(&mut create)
        .unwrap();
    let client = ReqwestConnector::default().connect(&ClientOptions::new().with_allow_http(true));
    assert_eq!(run(client.unwrap().execute(create)).unwrap().status(), 201);
    (server, url)
}

#[test]
#[ignore = "needs Azurite"]
fn azure_gets_each_event_once_from_an_agent_that_is_killed() {
    let home = Sandbox::new(&[]);
    let (_server, url) = azurite(&home);
    let client = MicrosoftAzureBuilder::new()
        .with_endpoint(url.clone())
        .with_allow_http(true);
    let client = client
        .with_account("acme")
        .with_access_key(KEY)
        .with_container_name("logs");
    let client = client.build().unwrap();
    let keys =
        || -> Vec<_> { run(client.list(None).map_ok(|it| it.location).try_collect()).unwrap() };

    let path = "abfs://logs@acme.dfs.core.windows.net/killed";
    let (sandbox, mut feed) = site(path, "file", "hdfs.rollCount = 1000");
    let start = |key: &str, more: &str| {
        let name = "<name>fs.azure.account.key.acme.dfs.core.windows.net</name>";
        let site = format!(
            "<configuration><property>{name}<value>{key}</value></property></configuration>"
        );
        sandbox.write("conf/core-site.xml", site);
        let mut command =
            sandbox.command(PENSTOCK, &format!("agent -f agent.conf --conf conf {more}"));
        Process::start(command.envs([
            ("AZURE_STORAGE_ENDPOINT", &*url),
            ("AZURE_ALLOW_HTTP", "true"),
        ]))
    };
    feed.add(&sandbox, 2500);
    let refused = start("d3Jvbmcga2V5", "");
    refused.wait_for_log("correct the credentials");
    refused.stop(Signal::TERM).never_says("d3Jvbmcga2V5");
    start(KEY, "--until-idle").wait().exited(0);
    assert_eq!(keys().len(), 3);
    for _ in 0..6 {
        let before = keys();
        feed.add(&sandbox, 8000);
        let _killed = start(KEY, "");
        wait_for("a new blob", || {
            keys().iter().any(|it| !before.contains(it))
        });
        std::thread::sleep(Duration::from_millis(fastrand::u64(..150)));
    }
    // A request that the last agent sent may still be under way.
    std::thread::sleep(Duration::from_millis(500));
    start(KEY, "--until-idle").wait().exited(0);
    let texts = keys().into_iter().map(|key| {
        assert_eq!(key.extension(), Some("gz"), "{key} is left");
        gunzip(&run(async { client.get(&key).await?.bytes().await }).unwrap())
    });
    assert_eq!(tally("Azure, agent killed", feed.events, texts), 0);
}
