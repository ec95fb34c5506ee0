//! From Hadoop's keys to the client's. Nothing here connects.

use object_store::aws::AmazonS3ConfigKey;
use object_store::azure::AzureConfigKey;
use object_store::gcp::GoogleConfigKey;

use super::*;

const BLOBS: &str = "abfs://logs@acme.dfs.core.windows.net/";

/// The options, if any, and the problems. Each word of `keys` is `NAME=VALUE`.
fn configure(url: &str, keys: &str) -> (Option<Options>, String) {
    let (mut site, settings) = (SiteFiles::default(), Settings::from_text(""));
    let pairs = keys
        .split_whitespace()
        .map(|it| it.split_once('=').unwrap());
    site.values
        .extend(pairs.map(|(name, value)| (name.into(), value.into())));
    let options = Options::configure(&settings, Url::split(url), &site);
    let problems = settings.finish();
    (
        options.filter(|_| problems.errors() == 0),
        problems.to_string(),
    )
}

/// Asserts that `keys` give the client's `values`, where an empty one is unset.
#[track_caller]
fn assert_gives(url: &str, keys: &str, values: &str) {
    let (options, problems) = configure(url, keys);
    assert_eq!(problems, "");
    let options = options.unwrap();
    for (name, value) in values
        .split_whitespace()
        .map(|it| it.split_once('=').unwrap())
    {
        assert_eq!(
            options.get(name).unwrap_or_default(),
            value,
            "{name} from {keys}"
        );
    }
    for (name, _) in &options.values {
        let is_known = match options.provider {
            Provider::Amazon => name.parse::<AmazonS3ConfigKey>().is_ok(),
            Provider::Google => name.parse::<GoogleConfigKey>().is_ok(),
            Provider::Microsoft => name.parse::<AzureConfigKey>().is_ok(),
        };
        assert!(is_known, "{name}");
    }
}

#[test]
fn s3as_keys_become_the_clients() {
    assert_gives(
        "s3a://ID:se%2Fcret%2B@logs/",
        "fs.s3a.endpoint=elsewhere.example fs.s3a.bucket.logs.endpoint=s3.eu-west-1.amazonaws.com
         fs.s3a.bucket.other.signing-algorithm=old fs.s3a.assumed.role.session.duration=30m
         fs.s3a.encryption.algorithm=SSE-KMS fs.s3a.encryption.key=alias/logs
         fs.s3a.proxy.host=gate fs.s3a.proxy.port=3128 fs.s3a.proxy.username=me fs.s3a.proxy.password=p@ss/",
        "aws_endpoint_url_s3=https://logs.s3.eu-west-1.amazonaws.com aws_region=eu-west-1
         aws_secret_access_key=se/cret+ aws_server_side_encryption=aws:kms aws_allow_http=
         aws_sse_kms_key_id=alias/logs proxy_url=http://me:p%40ss%2F@gate:3128",
    );
    assert_gives(
        "s3n://logs/",
        "fs.s3n.awsAccessKeyId=id fs.s3n.awsSecretAccessKey=s fs.s3a.create.checksum.algorithm=NONE",
        "aws_access_key_id=id aws_checksum_algorithm=",
    );
    assert_gives(
        "s3a://logs/",
        "fs.s3a.access.key=id fs.s3a.secret.key=s fs.s3a.aws.credentials.provider=a.IAMInstanceCredentialsProvider",
        "aws_access_key_id=",
    );
}

#[test]
fn only_a_region_in_an_endpoint_is_taken_for_one() {
    for (host, region) in [
        ("s3", ""),
        ("s3-accelerate", ""),
        ("s3-accelerate.dualstack", ""),
        ("s3-external-1", ""),
        ("s3-us-west-2", "us-west-2"),
        ("s3.dualstack.ap-south-1", "ap-south-1"),
        ("s3-fips-us-gov-west-1", "us-gov-west-1"),
        ("bucket.vpce-1a2b-3.s3.us-east-2.vpce", "us-east-2"),
    ] {
        let keys = format!("fs.s3a.endpoint={host}.amazonaws.com");
        assert_gives("s3a://logs/", &keys, &format!("aws_region={region}"));
    }
}

#[test]
fn azures_and_googles_logins_become_the_clients() {
    let oauth = "fs.azure.account.auth.type=OAuth fs.azure.account.oauth2.client.id=app
        fs.azure.account.oauth2.client.secret=hush-hush fs.azure.account.oauth2.msi.tenant=ours
        fs.azure.account.oauth2.client.endpoint=https://login.example/t1/oauth2/token
        fs.azure.account.key.other.dfs.core.windows.net=k fs.azure.account.oauth.provider.type=a";
    for (provider, values) in [
        (
            "ClientCreds",
            "azure_credential_type=client_secret azure_storage_tenant_id=t1 azure_storage_authority_host=https://login.example",
        ),
        (
            "WorkloadIdentity",
            "azure_credential_type=workload_identity azure_storage_tenant_id=ours",
        ),
        (
            "Msi",
            "azure_credential_type=managed_identity azure_storage_client_id=app azure_storage_account_key=",
        ),
    ] {
        assert_gives(BLOBS, &format!("{oauth}.{provider}TokenProvider"), values);
    }
    let own = "fs.azure.account.auth.type.acme.dfs.core.windows.net=SharedKey
        fs.azure.account.key.acme.dfs.core.windows.net=k2";
    assert_gives(
        BLOBS,
        &format!("{oauth} {own}"),
        "azure_storage_account_key=k2",
    );
    assert_gives(
        "wasb://logs@acme.blob.core.windows.net/",
        "fs.azure.sas.logs.acme.blob.core.windows.net=sig=1 fs.azure.sas.more.acme.blob.core.windows.net=sig=2",
        "azure_storage_sas_token=sig=1",
    );
    assert_gives(
        "gs://logs/",
        "google.cloud.auth.service.account.json.keyfile=/key google.cloud.auth.service.account.enable=true fs.gs.proxy.address=gate:80",
        "google_service_account=/key proxy_url=http://gate:80",
    );
}

#[test]
fn a_key_that_is_not_read_is_refused_or_named() {
    for (url, key) in [
        ("s3a://logs/", "fs.s3a.signing-algorithm=S3SignerType"),
        ("s3a://logs/", "fs.s3a.bucket.logs.accesspoint.arn=arn"),
        ("s3a://logs/", "fs.s3a.delegation.token.binding=Class"),
        ("s3a://logs/", "fs.s3a.encryption.context=a=b"),
        ("s3a://logs/", "fs.s3a.proxy.domain=corp"),
        ("s3a://logs/", "fs.s3a.acl.default=Everyone"),
        (
            "s3a://logs/",
            "fs.s3a.aws.credentials.provider=a.ProfileCredentialsProvider",
        ),
        (
            "s3a://logs/",
            "fs.s3a.aws.credentials.provider=a.SimpleAWSCredentialsProvider",
        ),
        ("s3://logs/", "fs.s3.enableServerSideEncryption=true"),
        (BLOBS, "fs.azure.account.oauth2.client.id=app"),
        (BLOBS, "fs.azure.account.auth.type=Custom"),
        (BLOBS, "fs.azure.client-provided-encryption-key=k"),
        ("gs://logs/", "fs.gs.encryption.key=k"),
        (
            "gs://logs/",
            "fs.gs.auth.impersonation.service.account=other",
        ),
        (
            "gs://logs/",
            "hadoop.security.credential.provider.path=jceks://hdfs/keys",
        ),
    ] {
        let (options, problems) = configure(url, key);
        assert!(
            options.is_none() && problems.contains(key.split('=').next().unwrap()),
            "{key}: {problems}"
        );
    }
    let (options, problems) = configure(
        "s3a://logs/",
        "fs.s3a.threads.max=9 fs.s3a.accesspoint.required=false",
    );
    assert!(
        options.is_some() && problems.contains("fs.s3a.threads.max"),
        "{problems}"
    );
}
