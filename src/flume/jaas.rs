//! Java's login configuration: one entry, as in `sasl.jaas.config`, or a file of named sections.
//!
//! No error quotes the text, which holds passwords.

use std::iter::Peekable;
use std::vec::IntoIter;

/// What is wrong with a login's text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(pub &'static str);

/// A login module and its options.
#[derive(Clone, PartialEq, Eq)]
pub struct Login {
    /// The module's class.
    pub module: String,
    options: Vec<(String, String)>,
}

impl Login {
    /// The last value of an option.
    pub fn option(&self, name: &str) -> Option<&str> {
        let found = self.options.iter().rfind(|(known, _)| known == name);
        found.map(|(_, value)| value.as_str())
    }
}

#[derive(PartialEq)]
enum Token {
    Text(String),
    Sign(char),
}

type Tokens = Peekable<IntoIter<Token>>;

/// Reads `MODULE required NAME="VALUE" ... ;`.
pub fn parse_entry(text: &str) -> Result<Login, Malformed> {
    let mut tokens = tokens(text)?;
    let login = entry(&mut tokens)?;
    match tokens.next() {
        None => Ok(login),
        Some(_) => Err(Malformed("there is more after the login module's `;`")),
    }
}

/// Reads a file of `NAME { ENTRY ... };` sections, and gives the entries of the one called `name`.
pub fn parse_section(text: &str, name: &str) -> Result<Vec<Login>, Malformed> {
    let (mut tokens, mut found) = (tokens(text)?, Vec::new());
    while tokens.peek().is_some() {
        let title = word(&mut tokens, "a section has no name")?;
        sign(&mut tokens, '{', "a section's name is not followed by `{`")?;
        while tokens.next_if_eq(&Token::Sign('}')).is_none() {
            found.extend(Some(entry(&mut tokens)?).filter(|_| title == name));
        }
        sign(&mut tokens, ';', "a section does not end with `};`")?;
    }
    Ok(found)
}

fn entry(tokens: &mut Tokens) -> Result<Login, Malformed> {
    const NO_FLAG: &str = "the login module is not followed by a flag such as `required`";
    let module = word(tokens, "no login module is named")?;
    let flag = word(tokens, NO_FLAG)?.to_lowercase();
    if !["required", "requisite", "sufficient", "optional"].contains(&flag.as_str()) {
        return Err(Malformed(NO_FLAG));
    }
    let mut options = Vec::new();
    while tokens.next_if_eq(&Token::Sign(';')).is_none() {
        let name = word(tokens, "the login module's options do not end with `;`")?;
        sign(tokens, '=', "an option's name is not followed by `=`")?;
        options.push((name, word(tokens, "an option has no value")?));
    }
    Ok(Login { module, options })
}

fn word(tokens: &mut Tokens, problem: &'static str) -> Result<String, Malformed> {
    match tokens.next() {
        Some(Token::Text(text)) => Ok(text),
        _ => Err(Malformed(problem)),
    }
}

fn sign(tokens: &mut Tokens, sign: char, problem: &'static str) -> Result<(), Malformed> {
    let found = tokens.next_if_eq(&Token::Sign(sign));
    found.map(drop).ok_or(Malformed(problem))
}

fn tokens(text: &str) -> Result<Tokens, Malformed> {
    const SIGNS: &str = "={};";
    let (mut rest, mut tokens) = (text.trim_start_matches('\u{feff}'), Vec::new());
    loop {
        rest = rest.trim_start();
        let mut chars = rest.chars();
        rest = match chars.next() {
            None => return Ok(tokens.into_iter().peekable()),
            Some('/') if rest.starts_with("//") => {
                rest.split_once(['\n', '\r']).map_or("", |it| it.1)
            }
            Some('/') if rest.starts_with("/*") => rest[2..].split_once("*/").map_or("", |it| it.1),
            Some(sign) if SIGNS.contains(sign) => {
                tokens.push(Token::Sign(sign));
                chars.as_str()
            }
            Some(quote @ ('"' | '\'')) => {
                tokens.push(Token::Text(quoted(&mut chars, quote)?));
                chars.as_str()
            }
            Some(_) => {
                let ends = |c: char| c.is_whitespace() || SIGNS.contains(c);
                let (word, after) = rest.split_at(rest.find(ends).unwrap_or(rest.len()));
                tokens.push(Token::Text(word.into()));
                after
            }
        };
    }
}

/// Reads up to the closing quote, with the escapes of Java's `StreamTokenizer`.
fn quoted(chars: &mut std::str::Chars<'_>, quote: char) -> Result<String, Malformed> {
    const UNCLOSED: Malformed = Malformed("a quoted value is not closed");
    let mut text = String::new();
    loop {
        text.push(match chars.next().ok_or(UNCLOSED)? {
            '\n' | '\r' => return Err(UNCLOSED),
            end if end == quote => return Ok(text),
            '\\' => match chars.next().ok_or(UNCLOSED)? {
                first @ '0'..='7' => {
                    let mut code = first as u8 - b'0';
                    for _ in 0..if code < 4 { 2 } else { 1 } {
                        if let Some(digit) = chars.clone().next().and_then(|c| c.to_digit(8)) {
                            code = code * 8 + digit as u8;
                            chars.next();
                        }
                    }
                    code.into()
                }
                'a' => '\x07',
                'b' => '\x08',
                'f' => '\x0c',
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                'v' => '\x0b',
                other => other,
            },
            other => other,
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_may_quote_and_escape_its_values() {
        let text = r#"a.B Required user=me password = "p \"w\"; \\\101" x='{y}';"#;
        let login = parse_entry(text).ok().unwrap();
        assert_eq!(login.module, "a.B");
        assert_eq!(login.option("user"), Some("me"));
        assert_eq!(login.option("password"), Some(r#"p "w"; \A"#));
        assert_eq!(login.option("x"), Some("{y}"));
    }

    #[test]
    fn a_file_gives_the_named_section_whatever_its_comments_and_line_ends() {
        let text = "\u{feff}// ZooKeeper\r\nClient { z.Z required; };\r\n\
                    /* ours */ KafkaClient {\r\n k.K required\r\n keyTab=\"/a//b\";\r\n};\r\n";
        let logins = parse_section(text, "KafkaClient").ok().unwrap();
        assert_eq!(logins.len(), 1);
        assert_eq!(logins[0].option("keyTab"), Some("/a//b"));
    }

    #[test]
    fn mistakes_are_named() {
        for (text, expected) in [
            ("a.B required x=\"y\"", "end with `;`"),
            ("a.B x=\"y\";", "flag"),
            ("a.B required x=\"y;", "not closed"),
            ("a.B required x;", "`=`"),
            ("a.B required; c.D required;", "more after"),
        ] {
            let problem = parse_entry(text).err().unwrap().0;
            assert!(problem.contains(expected), "{text}: {problem}");
        }
    }
}
