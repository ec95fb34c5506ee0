//! Telling a repeated error from a new one.

/// A number before one of these, or before its plural, is an amount.
const UNITS: &[&str] = &[
    "byte",
    "datagram",
    "event",
    "file",
    "more",
    "second",
    "undelivered",
];
/// These may also be joined to their number.
const TIMES: &[&str] = &["s", "ms", "µs", "ns"];
/// A number after one of these is an amount.
const LEADS: &[&str] = &["letters:", "needs"];

/// A message without the amounts that change from one time to the next, such as the bytes that
/// are free. Any other number may name something, as a port, an offset or a status does, and so may
/// whatever is in quotes.
pub fn gist(message: &str) -> String {
    let (mut gist, mut is_quoted) = (String::with_capacity(message.len()), false);
    let (mut words, mut previous) = (message.split(' ').peekable(), "");
    while let Some(word) = words.next() {
        let (number, rest) = split_number(word);
        let next = words.peek().map_or("", |next| bare(next));
        let has_unit = TIMES.contains(&next) || UNITS.contains(&next.trim_end_matches('s'));
        let is_amount = match bare(rest) {
            "" => rest.is_empty() && has_unit || LEADS.contains(&previous),
            unit => TIMES.contains(&unit),
        };
        match is_amount && !is_quoted && number.parse::<f64>().is_ok() {
            true => gist.push('#'),
            false => gist.push_str(word),
        }
        gist.push(' ');
        is_quoted ^= has_odd_quotes(word);
        previous = word;
    }
    gist
}

fn split_number(word: &str) -> (&str, &str) {
    let rest = word.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    word.split_at(word.len() - rest.len())
}

fn bare(word: &str) -> &str {
    word.trim_end_matches([',', ';', ':', '.', ')'])
}

/// Whether it opens a quotation, or closes one.
fn has_odd_quotes(word: &str) -> bool {
    let (mut chars, mut is_odd) = (word.chars(), false);
    while let Some(c) = chars.next() {
        is_odd ^= c == '"';
        if c == '\\' {
            chars.next();
        }
    }
    is_odd
}

#[cfg(test)]
mod tests {
    use super::gist;

    fn differs(template: &str) -> bool {
        gist(&template.replace('N', "28")) != gist(&template.replace('N', "305"))
    }

    #[test]
    fn amounts_are_left_out() {
        for template in [
            r#"puts are refused: "/a \" b" has N bytes free and needs N"#,
            "it holds N events in N bytes; and so on",
            "source r1: N datagrams were dropped: a channel is full",
            "asked for a pause of N s",
            "timed out (after Nms), in 1.Ns",
            "events moved to dead letters: N (the first: no)",
        ] {
            assert!(!differs(template), "{template}");
        }
    }

    #[test]
    fn numbers_that_name_something_are_kept() {
        for template in [
            "sink kN: failed",
            "source N: events are dropped",
            "cannot deliver to 10.0.0.N:4141",
            "cannot deliver to host:N",
            r#"cannot read "/logs/last N events""#,
            r#"cannot read "/logs/\" N events""#,
            "cannot read /logs/N file",
            "damaged at offset N; 2 events are lost",
            "the server answered N",
            "failed (os error N)",
        ] {
            assert!(differs(template), "{template}");
        }
    }
}
