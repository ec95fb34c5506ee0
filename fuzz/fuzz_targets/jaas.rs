//! Java's login configuration. An entry that parses alone parses the same in a file's section.

#![no_main]

use libfuzzer_sys::fuzz_target;
use penstock::internal::flume::jaas::{parse_entry, parse_section};

fuzz_target!(|text: &str| {
    let _ = parse_section(text, "KafkaClient");
    // An open comment would swallow the section's end, and a byte order mark only counts first.
    if let Ok(login) = parse_entry(text)
        && !text.contains("/*")
        && !text.starts_with('\u{feff}')
    {
        let file = format!("KafkaClient {{ {text}\n}};");
        assert!(parse_section(&file, "KafkaClient") == Ok(vec![login]));
    }
});
