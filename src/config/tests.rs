use std::path::PathBuf;
use std::time::Duration;

use super::document::{SOURCES, Section};
use super::*;

fn pairs(bytes: &[u8]) -> Vec<(String, String)> {
    let properties = parse_properties("f", bytes, &mut Diagnostics::default());
    properties
        .into_iter()
        .map(|property| (property.key, property.value))
        .collect()
}

#[test]
fn lines_are_read_as_java_reads_them() {
    for (text, key, value) in [
        ("a=b", "a", "b"),
        ("  a  :  b  ", "a", "b"),
        ("a b c", "a", "b c"),
        ("a = = b", "a", "= b"),
        ("\x0c\ta", "a", ""),
        (r"a\ b\:c\=d = e", "a b:c=d", "e"),
        ("# comment \\\na = b", "a", "b"),
        ("! comment\ra = b\r", "a", "b"),
        ("a = b, \\\r\n    # c,\\\n\td", "a", "b, # c,d"),
        ("a = b\\\\\n", "a", "b\\"),
        ("a = b\\\n\n", "a", "b"),
        ("a = b\\", "a", "b"),
        ("a = b\\ \n# c", "a", "b"),
        (r"a = x\t\n\r\f\d\u00e9\ud83d\ude00", "a", "x\t\n\r\x0cdé😀"),
        (r"a = \u0001 'b' \t", "a", "'b'"),
    ] {
        assert_eq!(
            pairs(text.as_bytes()),
            [(key.into(), value.into())],
            "{text:?}"
        );
    }
}

#[test]
fn a_file_as_people_save_it_gives_the_clean_files_properties() {
    let clean = pairs("a.b = c d\na.e = Plzeň\n".as_bytes());
    for saved in [
        "\u{feff}a.b = c d\r\na.e = Plzeň".as_bytes(),
        "\u{feff}# note\na.b = c d\n\u{feff}a.e = Plzeň\n\n".as_bytes(),
        "\u{a0} a.b\u{a0}=\u{3000}c d\u{a0}\t\n \n\u{3000}# note\n\ta.e=Plzeň\u{200b}".as_bytes(),
        "a.b = c \\  \n    d\na.e = Plzeň".as_bytes(),
        b"# \xd6\xd0\xce\xc4\na.b = c d\ra.e = Plze\xc5\x88",
    ] {
        assert_eq!(pairs(saved), clean, "{}", saved.escape_ascii());
    }
}

#[test]
fn no_bytes_make_reading_panic() {
    let pieces: [&[u8]; 22] = [
        b"a.sources",
        b"a.sources.r.",
        b"r",
        b"=",
        b" ",
        b"\\",
        b"\\u",
        b"d83d",
        b"\n",
        b"\r",
        b"#",
        b"${",
        b"}",
        b"$",
        b":-",
        b"\xff",
        b"\xc2\xa0",
        b"\xef\xbb\xbf",
        b"[",
        b"]",
        b"date:",
        b"\na.sources=r\na.sources.r.x=",
    ];
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..5000 {
        let bytes: Vec<u8> = (0..30)
            .flat_map(|_| pieces[random.usize(..pieces.len())])
            .copied()
            .collect();
        let (mut document, mut diagnostics) = (Document::default(), Diagnostics::default());
        document.add("f", &bytes, &mut diagnostics);
        let environment = Environment::default();
        for agent in document.agents(None, &mut diagnostics) {
            let mut section = Section::new(&document, agent, &environment);
            section.components(SOURCES);
            section.finish(&mut diagnostics);
        }
        assert!(!diagnostics.to_string().contains('\r'));
    }
}

keys! {
    KEYS;
    /// Text.
    TEXT: Option<String> = key("text");
    /// A batch.
    BATCH: usize = key("sink.batchSize").old(&["batch-size"]).default("100").batch_size();
    /// A number with a fallback.
    CAPACITY: u32 = key("capacity").default("7").lenient();
    /// A flag.
    FLAG: bool = key("flag").default("false");
    /// A time.
    WAIT: Duration = key("wait").seconds().default("3");
    /// Names.
    NAMES: Option<Vec<String>> = key("names");
    /// Paths.
    PATHS: Option<Vec<PathBuf>> = key("paths");
    /// A secret.
    PIN: Option<u16> = key("pin").secret();
    /// A family.
    NAMED: Family<String> = key("serializers.<S>.name");
}

fn read<T: Value>(text: &str, key: Key<T>) -> (T, String) {
    let settings = Settings::from_text(text);
    settings.declare(KEYS);
    (settings.get(key), settings.finish().to_string())
}

#[test]
fn a_comment_may_follow_a_number_a_boolean_or_names_but_not_text() {
    assert_eq!(read("capacity = 44 # note", CAPACITY).0, 44);
    assert_eq!(read("capacity = # note", CAPACITY).0, 7);
    assert!(read("flag = TRUE# note", FLAG).0);
    let (names, warnings) = read("names = a, b,c\ta # d", NAMES);
    assert_eq!(names.unwrap(), ["a", "b", "c"]);
    assert_eq!(warnings.matches("Flume would").count(), 2, "{warnings}");
    let (text, warnings) = read("text = a # b", TEXT);
    assert_eq!(text.unwrap(), "a # b");
    assert!(warnings.contains("part of this value"));
    assert_eq!(
        read("paths = /a b , /c,", PATHS).0.unwrap(),
        ["/a b", "/c"].map(PathBuf::from)
    );
}

#[test]
fn bytes_that_are_not_utf8_are_an_error_only_where_they_are_used() {
    let properties = parse_properties(
        "f",
        b"capacity = 5 # \xd6\xd0\ntext = caf\xe9",
        &mut Diagnostics::default(),
    );
    let settings = Settings::new("r", "", Origin::default(), properties);
    assert_eq!((settings.get(CAPACITY), settings.has_errors()), (5, false));
    assert_eq!((settings.get(TEXT), settings.has_errors()), (None, true));
}

#[test]
fn defaults_old_names_and_limits_apply() {
    assert_eq!(read("sink.batchSize =", BATCH), (100, String::new()));
    assert_eq!(read("batch-size = +5", BATCH), (5, String::new()));
    assert_eq!(read("batch-size = 5\nsink.batchSize = 6", BATCH).0, 6);
    assert!(
        read("\nbatch-size = 0", BATCH)
            .1
            .starts_with("test:2: error")
    );
    let (capacity, warnings) = read("capacity = 1e6", CAPACITY);
    assert!(capacity == 7 && warnings.contains("warning"));
    let never = read("wait = 9223372036854775807", WAIT).0;
    assert!(std::time::Instant::now().checked_add(never).is_some());

    let settings = Settings::from_text("");
    settings.limit_batches(20);
    assert_eq!(settings.get(BATCH), 20);
}

#[test]
fn a_family_lists_its_members_in_the_order_of_the_file() {
    let settings = Settings::from_text(
        "serializers.z.name = 1\nserializers.a.name = 2\nserializers.a.type = 3",
    );
    assert_eq!(
        settings.members(NAMED),
        [("z".into(), "1".into()), ("a".into(), "2".into())]
    );
}

#[test]
fn unknown_keys_get_a_suggestion_and_security_keys_an_error() {
    for (written, meant) in [
        ("capcity", "capacity"),
        ("CAPACITY", "capacity"),
        ("batchSize", "sink.batchSize"),
    ] {
        let warnings = read(&format!("{written} = 1"), FLAG).1;
        assert!(
            warnings.contains("warning") && warnings.contains(&format!("did you mean `{meant}`")),
            "{warnings}"
        );
    }
    for key in [
        "ssl",
        "enableSSL",
        "keystore-password",
        "encryption.activeKey",
        "hdfs.kerberosPrincipal",
    ] {
        assert!(
            read(&format!("{key} = true"), FLAG).1.contains("error"),
            "{key}"
        );
    }
    for line in ["ssl = false", "lossless = true", "ttlSeconds = 1"] {
        assert!(!read(line, FLAG).1.contains("error"), "{line}");
    }
}

#[test]
fn messages_never_show_a_secret_value() {
    for line in [
        "pin = 12ab\\q34",
        "pasword = 12ab",
        "text = curl http://me:12ab@host # x",
        "text = db --password 12ab # x",
    ] {
        let settings = Settings::from_text(line);
        settings.declare(KEYS);
        let _ = (settings.get(PIN), settings.get(TEXT));
        let messages = settings.finish().to_string();
        assert!(
            !messages.is_empty() && !messages.contains("12ab"),
            "{messages}"
        );
    }
}

#[test]
fn a_fingerprint_depends_on_the_named_keys_alone() {
    let fingerprint = |text| Settings::from_text(text).fingerprint(&["selector"]);
    assert_eq!(
        fingerprint("selector.a = 1\nselector.b = 2"),
        fingerprint("selectors = 9\nselector.b:2\nselector.a 1")
    );
    assert_ne!(fingerprint("selector.a = 1"), fingerprint("selector.a = 2"));
    assert_ne!(
        fingerprint("selector.a = b1"),
        fingerprint("selector.ab = 1")
    );
}

/// The value of the key `text`, or else the errors.
fn substituted(value: &str, more_lines: &str) -> Result<String, String> {
    let map = |pairs: &[(&str, &str)]| {
        pairs
            .iter()
            .map(|&(name, value)| (name.into(), value.into()))
            .collect()
    };
    let environment = Environment {
        variables: map(&[
            ("X", "ex"),
            ("AGAIN", "${sys:k}"),
            ("ODD", "p${w}"),
            ("LOOP", "${env:LOOP}"),
        ]),
        system_properties: map(&[("k", "X")]),
        may_run_commands: true,
        ..Environment::default()
    };
    let (mut document, mut diagnostics) = (Document::default(), Diagnostics::default());
    document.add(
        "f",
        format!("a.sources = r\na.sources.r.text = {value}\n{more_lines}").as_bytes(),
        &mut diagnostics,
    );
    let mut section = Section::new(&document, "a", &environment);
    let text = section.components(SOURCES)[0].get(TEXT);
    section.finish(&mut diagnostics);
    match diagnostics.errors() {
        0 => Ok(text.unwrap_or_default()),
        _ => Err(diagnostics.to_string()),
    }
}

#[test]
fn variables_are_replaced() {
    for (written, value) in [
        ("<${env:X}${ENV:X}${X}${sys:k}>", "<exexexX>"),
        ("${env:${sys:k}}", "ex"),
        (
            "${env:NONE:-a:-b} ${env:X:-${NONE}} ${NONE:-${X}}${NONE:-}",
            "a:-b ex ex",
        ),
        ("$${X} $$ $X ${X", "${X} $$ $X ${X"),
        ("${env:AGAIN} ${env:ODD}", "X p${w}"),
        ("${base.dir}/in", "/ex/in"),
    ] {
        assert_eq!(
            substituted(written, "base.dir = /${X}").as_deref(),
            Ok(value)
        );
    }
    let date = substituted("${date:yyyy-MM-dd'T'HH:mm}", "").unwrap();
    assert!(date.parse::<jiff::civil::DateTime>().is_ok(), "{date}");
}

#[test]
fn a_named_group_in_a_replacement_is_no_variable() {
    let lines = "a.sources.r.searchPattern = (?<user>.*)\na.sources.r.replaceString = ${user}";
    assert!(substituted("x", lines).is_ok());
    assert!(substituted("${user}", lines).is_err());
}

#[test]
fn unset_circular_and_explosive_variables_are_errors() {
    let laughs = |seed: &str| {
        (0..8).fold(format!("v0 = {seed}"), |lines, n| {
            format!("{lines}\nv{} = {}", n + 1, format!("${{v{n}}}").repeat(50))
        })
    };
    for (written, lines, problem) in [
        (
            "${env:NONE}",
            String::new(),
            "f:2: error: the variable `${env:NONE}` has no value",
        ),
        ("${java:version}", String::new(), "has no value"),
        ("${env:LOOP}", String::new(), "refer to themselves"),
        ("${a.sources.r.text}", String::new(), "refer to themselves"),
        (
            &("${".repeat(50_000) + &"}".repeat(50_000)),
            String::new(),
            "16 deep",
        ),
        ("${v8}", laughs(&"ha".repeat(1000)), "1 MiB"),
        ("${v8}", laughs(""), "32 MiB"),
    ] {
        let errors = substituted(written, &lines).unwrap_err();
        assert!(errors.contains(problem), "{errors}");
    }
}

#[test]
fn config_filters_supply_values_or_say_why_not() {
    let filters = |command: &str| {
        format!(
            "a.configfilters = e f\na.configfilters.e.type = ENV\n\
             a.configfilters.f.type = external\na.configfilters.f.command = {command}"
        )
    };
    let value = substituted(
        "${e['X']} ${e[\"X\"]} ${f[key-1]}",
        &filters("printf <%s>\\\\nmore"),
    );
    assert_eq!(value.as_deref(), Ok("ex ex <key-1>"));
    for (written, command, problem) in [
        ("${g[X]}", "true", "not among"),
        ("${e[NONE]}", "true", "has no value"),
        ("${f[X]}", "true", "printed nothing"),
        ("${f[X]}", "false", "exit status: 1"),
        ("${f[X]}", "/no/such/program", "No such file"),
        ("${f[X]}", "yes", "1 MiB"),
        (
            "${f[600]}",
            "sleep\na.configfilters.f.timeout = 50",
            "within 50 ms",
        ),
    ] {
        let errors = substituted(written, &filters(command)).unwrap_err();
        assert!(errors.contains(problem), "{errors}");
    }
}
