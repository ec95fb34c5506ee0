//! Explains a type that Penstock cannot run, and what to use instead.

use super::unknown::closest;

/// Flume's own components that Penstock lacks: kind, then aliases and the last parts of class names.
const UNSUPPORTED: &[(&str, &str)] = &[
    (
        "source",
        "jms JMSSource KafkaSource ScribeSource TwitterSource AvroLegacySource ThriftLegacySource",
    ),
    (
        "channel",
        "jdbc JdbcChannel KafkaChannel PseudoTxnMemoryChannel",
    ),
    (
        "sink",
        "hdfs HDFSEventSink KafkaSink hive HiveSink hbase HBaseSink \
         asynchbase AsyncHBaseSink hbase2 HBase2Sink morphline_solr MorphlineSolrSink MorphlineSink irc IRCSink \
         KuduSink elasticsearch ElasticSearchSink DatasetSink",
    ),
    ("interceptor", "MorphlineInterceptor"),
    ("config filter", "hadoop HadoopCredentialStoreConfigFilter"),
];

/// What people's own classes usually do: kind, words in the class name, and the built-in for it.
/// The first row that matches applies, and an empty word matches any name.
const REPLACEMENTS: &[(&str, &[&str], &str)] = &[
    (
        "interceptor",
        &["time", "json", "maxwell"],
        "the `json` interceptor, which copies fields and the event's time to headers",
    ),
    (
        "interceptor",
        &["etl", "valid"],
        "the `json` interceptor, which can drop invalid JSON, or `regex_filter`",
    ),
    (
        "interceptor",
        &["static"],
        "one `static` interceptor for each header",
    ),
    (
        "interceptor",
        &["type", "tag", "extract"],
        "`regex_extractor` or the `lua` interceptor to set a header from the body",
    ),
    (
        "interceptor",
        &["filter"],
        "`regex_filter` or the `lua` interceptor",
    ),
    (
        "interceptor",
        &[""],
        "the `lua` interceptor, which can read and change headers and body, or drop the event",
    ),
    (
        "selector",
        &[""],
        "`multiplexing`, on a header that `regex_extractor`, `json` or `lua` sets",
    ),
    ("source", &["kafka"], "`kafka`"),
    (
        "source",
        &["tail"],
        "`TAILDIR`, which follows rotation and takes wildcards in directories",
    ),
    (
        "source",
        &["spool"],
        "`spooldir`, or `TAILDIR` for files that still grow",
    ),
    (
        "source",
        &["exec"],
        "`exec`, or `TAILDIR` for multi-line events from files",
    ),
    (
        "source",
        &[""],
        "`exec`, with a command that prints one event a line",
    ),
    ("sink", &["kafka"], "`kafka`"),
    ("sink", &["file"], "`file_roll`"),
    (
        "sink",
        &[""],
        "`file_roll` or `penstock take`, feeding a program of your own",
    ),
    ("channel", &[""], "`file`"),
    ("serializer", &["avro"], "`avro_event` or `avro_datum`"),
    ("serializer", &["json"], "`jsonl`"),
    (
        "serializer",
        &[""],
        "`text`, after `search_replace` or `lua` has shaped the body",
    ),
    (
        "deserializer",
        &[""],
        "`LINE`, which can also join lines into one event",
    ),
    (
        "config filter",
        &[""],
        "`external`, with a command that prints the value",
    ),
];

/// The serializers and handlers that come with Flume's unsupported components.
const STOCK_PARTS: &str = "BodyTextEventSerializer HeaderAndBodyTextEventSerializer FlumeEventAvroEventSerializer \
    AvroEventSerializer JSONHandler BLOBHandler BlobHandler SimpleHbaseEventSerializer RegexHbaseEventSerializer \
    SimpleAsyncHbaseEventSerializer SimpleHBase2EventSerializer RegexHBase2EventSerializer \
    ElasticSearchLogStashEventSerializer ElasticSearchDynamicSerializer";

/// Whether a serializer or handler is a class that does not come with Flume.
pub(super) fn is_custom_part(name: &str) -> bool {
    let is_stock = is_flumes_class(name)
        && STOCK_PARTS
            .split(' ')
            .any(|stock| stock == simple_name(name));
    is_class_name(name) && !is_stock
}

fn simple_name(class: &str) -> &str {
    class
        .trim_end_matches("$Builder")
        .rsplit('.')
        .next()
        .unwrap_or(class)
}

fn is_class_name(name: &str) -> bool {
    name.trim_matches('.').contains(['.', '$'])
}

fn is_flumes_class(name: &str) -> bool {
    const PACKAGES: &[&str] = &[
        "source",
        "channel",
        "sink",
        "interceptor",
        "serialization",
        "configfilter",
    ];
    let package = name
        .strip_prefix("org.apache.flume.")
        .and_then(|rest| rest.split('.').next());
    package.is_some_and(|package| PACKAGES.contains(&package))
}

/// The problem with `name`, which is none of the `aliases` or `classes` of its `kind`, and the remedy.
pub(super) fn explain(
    kind: &str,
    name: &str,
    aliases: &[&str],
    classes: &[&str],
) -> (String, String) {
    let simple_name = simple_name(name);
    let unsupported = UNSUPPORTED
        .iter()
        .filter(|(known, _)| *known == kind)
        .flat_map(|(_, names)| names.split(' '));
    let choices = match aliases {
        [] => "no built-in replaces it".into(),
        _ => format!("use one of: {}", aliases.join(", ")),
    };
    if (!is_class_name(name) || is_flumes_class(name))
        && unsupported
            .clone()
            .any(|known| known.eq_ignore_ascii_case(simple_name))
    {
        return (format!("Flume's {kind} `{name}` is not supported"), choices);
    }

    let lower_case = simple_name.to_lowercase();
    let fits = |(known, words, _): &&(&str, &[&str], &str)| {
        *known == kind && words.iter().any(|word| lower_case.contains(word))
    };
    let replacement = REPLACEMENTS.iter().find(fits);
    // A class in someone's own package is no slip, however like one of Flume's it looks.
    let meant = match is_class_name(name) {
        true => closest(
            name,
            classes.iter().copied().filter(|_| is_flumes_class(name)),
        ),
        false => closest(name, aliases.iter().copied()),
    };
    let remedy = match (meant, replacement) {
        (Some(meant), _) => format!("did you mean `{meant}`?"),
        (None, Some((_, words, built_in))) if is_class_name(name) || *words != [""] => {
            format!("use {built_in}")
        }
        _ => choices,
    };
    match is_class_name(name) {
        true => (format!("the Java class `{name}` cannot be run"), remedy),
        false => (format!("there is no {kind} of the type `{name}`"), remedy),
    }
}
