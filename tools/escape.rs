//! Keeps an event's bytes from acting on a terminal.

use std::fmt::Write;

use penstock::EventRef;
use penstock::internal::config::printable;

/// Doubles backslashes too, so that an escape is told from text that looks like one.
pub fn write_escaped(out: &mut Vec<u8>, bytes: &[u8]) {
    // Without an early exit, the check compiles to vector instructions.
    let is_plain = |byte: &u8| (b' '..=b'~').contains(byte) & (*byte != b'\\');
    if bytes
        .iter()
        .fold(true, |so_far, byte| so_far & is_plain(byte))
    {
        return out.extend_from_slice(bytes);
    }
    for chunk in bytes.utf8_chunks() {
        for (index, text) in chunk.valid().split('\\').enumerate() {
            out.extend_from_slice(if index == 0 { b"" } else { br"\\" });
            out.extend_from_slice(printable(text).as_bytes());
        }
        out.extend(chunk.invalid().escape_ascii());
    }
}

/// As `{name=value, ...} body`.
pub fn write_event(out: &mut Vec<u8>, event: EventRef<'_>) {
    out.push(b'{');
    for (index, (name, value)) in event.headers.iter_bytes().enumerate() {
        out.extend_from_slice(if index == 0 { b"" } else { b", " });
        write_escaped(out, name);
        out.push(b'=');
        write_escaped(out, value);
    }
    out.extend_from_slice(b"} ");
    write_escaped(out, event.body);
}

/// Escapes what JSON allows but a terminal acts on. The lines mean the same afterwards.
pub fn escape_json_lines(lines: &mut Vec<u8>) {
    let mut escaped = String::with_capacity(lines.len());
    for c in String::from_utf8_lossy(lines).chars() {
        let mut buffer = [0; 4];
        let text = &*c.encode_utf8(&mut buffer);
        if c == '\n' || printable(text) == text {
            escaped.push(c);
        } else {
            // Writing to a string cannot fail.
            let _ = write!(escaped, "\\u{:04x}", u32::from(c));
        }
    }
    *lines = escaped.into_bytes();
}
