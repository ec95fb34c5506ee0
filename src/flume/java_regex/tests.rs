//! The expected values are those of `java.util.regex` in Java 17.

use std::ops::ControlFlow;

use super::*;

fn replace_all(pattern: &str, replacement: &str, text: &[u8]) -> Result<Vec<u8>, Invalid> {
    let mut finder = Finder::new(pattern)?;
    let replacement = Replacement::new(replacement, &finder)?;
    finder.track(replacement.groups())?;
    let (mut out, mut copied) = (Vec::new(), 0);
    let outcome = finder.each(text, |groups| {
        out.extend_from_slice(&text[copied..groups.whole().start]);
        replacement.expand(text, groups, &mut out);
        copied = groups.whole().end;
        ControlFlow::Continue(())
    });
    assert_eq!(outcome, Ok(()));
    Ok([&out, &text[copied..]].concat())
}

/// A pattern, a replacement, a text, and the result.
const REPLACEMENTS: &[[&str; 4]] = &[
    [r"\w+", "<$0>", "café ١2", "<caf>é ١<2>"],
    [r"(?U)\w+", "<$0>", "café ١2", "<café> <١2>"],
    [r"\s", "_", "a\u{a0}b\u{b}c", "a\u{a0}b_c"],
    [r"\h", "_", "a\u{a0}b\nc", "a_b\nc"],
    [r"(?i)[ék]", "_", "éÉKk\u{212a}", "_É__\u{212a}"],
    [r"(?iu)é|i|ß", "_", "éÉıİẞ", "____ẞ"],
    [r"a(?i)b|c", "_", "aB C Ab", "_ _ Ab"],
    [r"(a(?i)b)c", "_", "aBc aBC", "_ aBC"],
    [r".", "_", "a\r\n\u{85}\u{2028}😀", "_\r\n\u{85}\u{2028}_"],
    [r"(?d).", "_", "a\r\n", "__\n"],
    [r"$", "|", "a\r\n", "a|\r\n|"],
    [r"$", "|", "a\n\n", "a\n|\n|"],
    [r"a\Z", "_", "a\u{2028}", "_\u{2028}"],
    [r"(?m)^", "|", "a\r\nb\u{85}c\n", "|a\r\n|b\u{85}|c\n"],
    [r"(?m)^", "|", "", ""],
    [r"(?m)$", "|", "a\r\nb\rc", "a|\r\nb|\rc|"],
    [r"\b", "|", "né 北a", "|né| |北a|"],
    [
        r"\b",
        "|",
        "e\u{301}x a\u{203f}b",
        "|e\u{301}x| |a|\u{203f}|b|",
    ],
    [r".*", "x", "a", "xx"],
    [r"", "-", "é北", "-é-北-"],
    [r"\Ga", "_", "aaba", "__ba"],
    [r"\Gb*", "_", "ab", "_ab"],
    [r"\Qa.*\E+", "_", "a.** ab", "_ ab"],
    [r"\R", "_", "a\r\nb\n\r", "a_b__"],
    [r"\0101\x42\u0043\x{44}\cA\e", "_", "ABCD\x01\x1b", "_"],
    [r"[\uD83D\uDE00-\uD83D\uDE4F]", "", "a😀b", "ab"],
    [r"[[:alpha:]]", "_", "a:z", "__z"],
    [r"\p{Punct}|\p{Alpha}", "_", "$¿aé", "_¿_é"],
    [r"\p{IsHan}\p{InCJKUnifiedIdeographs}", "_", "北京a", "_a"],
    [r"\<a\>", "_", "<a> a", "_ a"],
    [r"[]a-]", "_", "]a-b", "___b"],
    [r"[a-z&&[^b]]", "_", "abc", "_b_"],
    [r"[^a[b]]", "_", "abc", "ab_"],
    [r"[\w-.]+", "_", "a-b.c d", "_ _"],
    [r"[a--b~~]", "_", "", "refused"],
    ["(?x) a [b c] # note\n d", "_", "abd a d", "_ a d"],
    [r"a{2}{3}", "_", "aaaaaa", "___"],
    [r"a*+a|(?>b*)b", "_", "aabb", "aabb"],
    [r"(?<=\d{1,3})x(?!y)", "_", "1x x 2xy", "1_ x 2xy"],
    [r"(?i)(?<c>.)\k<c>", "${c}", "aAéÉ", "aéÉ"],
    [r"(a)\11", "_", "aa1", "_"],
    [r"(a)|(b)", "[$1a$2]", "ab", "[aa][ab]"],
    [r"(a)", r"$11\$\n\\", "a", r"a1$n\"],
    [r"(\d{2})-(\w+):(.)", "$3$2$1", "x12-ab:é", "xéab12"],
    [
        r"k=(.*?),(\d{1,2})(.*);$",
        "$3|$2|$1",
        "k=a,b,123;4;",
        "3;4|12|a,b",
    ],
    [
        r"a(a*)(a*)(a*)b",
        "$1",
        "aaaaaaaaaaaaaaaaaaaa aab",
        "aaaaaaaaaaaaaaaaaaaa a",
    ],
    [
        r"名=(\S+?)(.+)([^,]+)",
        "$3|$2|$1",
        "名=北京é市",
        "市|京é|北",
    ],
    [r".*\v{0,2}?.*$", "<$0>", "\r\n", "<>\r<\n><>"],
    [r"(a+)(b+)(c+)", "$3$2$1", "abbccc", "cccbba"],
    [r".*=(\d+).*", "$1", "a=1 b=22 c\nd=3", "22\n3"],
    [r"\d+\.\d+", "_", "v1.2.3 10. .5 77.88", "v_.3 10. .5 _"],
    [r"(?:\s*\w*)*;", "_", "a b;c", "_c"],
];

#[test]
fn patterns_and_replacements_mean_what_they_do_in_java() {
    for [pattern, replacement, text, expected] in REPLACEMENTS {
        let replaced = replace_all(pattern, replacement, text.as_bytes());
        let replaced = replaced.map_or("refused".into(), |bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(replaced, *expected, "{pattern} on {text:?}");
    }
}

#[test]
fn a_long_word_or_line_is_no_obstacle_to_a_pattern_that_backtracks() {
    let (word, line) = ("x".repeat(200), "a b, ".repeat(2000));
    for (pattern, text, end) in [
        (
            r"\b([a-z](?:[a-z0-9+.-]+)+)://(?<![0-9])\S+",
            &word,
            " ftp://h",
        ),
        (r"(?<![a-z])((?:\w+\.?)+)@(?=h)h", &word, " ftp@h"),
        (r"(?=(?:\w+)+=)(\w+)=h", &word, " ftp=h"),
        (r"(?>(\w|[a-z])+=)h", &word, " p=h"),
        (r"(?=[^;]*=)(ftp)=h", &line, "; ftp=h"),
        (r"(?<!\d)(?:[^;]*=)*?(ftp)=h", &line, ";ftp=h"),
        (r"(?=.*h)(?:\w+-)*(ftp)=h", &line.repeat(6), "ftp=h"),
    ] {
        assert_eq!(
            Pattern::new(pattern).unwrap().is_match(text.as_bytes()),
            Ok(false)
        );
        let replaced = replace_all(pattern, "$1", format!("{text}{end}").as_bytes());
        let kept = end.trim_end_matches(['h', ':', '/', '@', '=']);
        assert_eq!(
            replaced.unwrap(),
            format!("{text}{kept}").as_bytes(),
            "{pattern}"
        );
    }
}

fn random_pattern(rng: &mut fastrand::Rng, depth: usize) -> String {
    const ATOMS: [&str; 18] = [
        "a",
        "b",
        "é",
        ".",
        r"\w",
        r"\s",
        "[^a]",
        "^",
        "$",
        r"\b",
        r"\B",
        "(?m:^)",
        "(?m:$)",
        r"\R",
        "(?d:$)",
        r"(?U:\b)",
        "(?<=a|bé)",
        r"(?<!\w{1,2})",
    ];
    let part = |rng: &mut fastrand::Rng| {
        let atom = match rng.choice(["(", "(", "(?:", "(?>", "(?=", "(?!"]) {
            Some(open) if depth > 0 && rng.bool() => {
                format!("{open}{})", random_pattern(rng, depth - 1))
            }
            _ => rng.choice(ATOMS).unwrap().into(),
        };
        let repeats = [
            "", "", "", "", "*", "+", "?", "*?", "+?", "{1,2}", "*+", "|",
        ];
        atom + rng.choice(repeats).unwrap()
    };
    (0..rng.usize(1..4)).map(|_| part(rng)).collect()
}

#[test]
fn the_memoized_engine_finds_what_the_others_find() {
    let mut matches = 0;
    for seed in 0..400 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let pattern = random_pattern(&mut rng, 2);
        let Ok(mut finder) = Finder::new(&pattern) else {
            continue;
        };
        let groups = (1..=finder.group_count())
            .take_while(|&it| finder.track([it]).is_ok())
            .count();
        let program =
            memoized::Program::new(&parse(&pattern).unwrap().root, finder.group_count()).unwrap();
        for _ in 0..20 {
            let letters = ['a', 'a', 'b', 'é', ' ', '\n', '\r', '\u{301}', '_'];
            let text: String = (0..rng.usize(..8))
                .filter_map(|_| rng.choice(letters))
                .collect();
            let found = finder.first(text.as_bytes()).unwrap();
            let expected =
                found.map(|found| (0..=groups).map(|it| found.get(it)).collect::<Vec<_>>());
            let mut slots = vec![None; 2 * (groups + 1)];
            let is_found = program.find(&text, 0, true, &mut slots).unwrap();
            let ranges = slots
                .chunks(2)
                .map(|pair| Some(pair[0]?.get()..pair[1]?.get()));
            assert_eq!(
                is_found.then(|| ranges.collect()),
                expected,
                "{pattern} on {text:?}"
            );
            matches += usize::from(is_found);
        }
    }
    assert!(matches > 2000, "{matches}");
}

#[test]
fn a_whole_match_covers_all_of_the_text() {
    for (pattern, text, expected) in [
        ("a|ab", "ab", true),
        ("a|b", "ab", false),
        ("^$", "", true),
        ("a$", "a\n", false),
        (".*", "a\rb", false),
        (r".*\.log", "a.log.1", false),
        ("(?x)a # note", "a", true),
        (r"^((?!\.tmp$).)*$", "a.tmp", false),
        (r"^((?!\.tmp$).)*$", "a.tmp.é", true),
    ] {
        assert_eq!(
            Pattern::whole(pattern).unwrap().matches_name(text),
            expected,
            "{pattern} on {text:?}"
        );
    }
}

#[test]
fn bytes_that_are_not_utf8_match_as_characters_and_stay_as_they_are() {
    let replaced = |pattern, replacement| {
        replace_all(pattern, replacement, b"a\xff\xe5\x8c=\xc3\xa9b").unwrap()
    };
    assert_eq!(replaced("b", "c"), b"a\xff\xe5\x8c=\xc3\xa9c");
    assert_eq!(replaced("(.*)=(.*)", "$2=$1"), b"\xc3\xa9b=a\xff\xe5\x8c");
    assert_eq!(replaced(r"[^\x00-\x7f]", "?"), b"a??=?b");
    assert_eq!(replaced("(?<=a).", "?"), b"a?\xe5\x8c=\xc3\xa9b");
}

#[test]
fn what_is_wrong_or_cannot_be_translated_is_refused_with_the_reason() {
    let deep = "(".repeat(10_000);
    for (pattern, replacement, reason) in [
        ("ab(c", "", "not closed, at character 4"),
        ("{\"a\"", "", "starts no count"),
        ("*.log", "", "nothing to repeat"),
        (r"\y", "", "means nothing in Java"),
        (r"\X", "", "not supported"),
        (r".*\Ga", "", "only at the start"),
        (r"\p{InTagalog}", "", "not supported"),
        (r"\2(a)(b)", "", "ends before it"),
        ("[a&&[b]c]", "", "one pair of brackets"),
        ("(?:^|a){2}b", "", "can match nothing"),
        ("(a*)*", "$1", "can match nothing"),
        ("(?:|a)*", "", "can match nothing"),
        ("((a{1000}){1000}){1000}", "", "too large"),
        (&deep, "", "nest more than"),
        ("(a)", "$2", "no group 2"),
        ("(a)", "${b}", "no group named"),
        ("a", "5$", "names no group"),
        ("a", "\\", "ends in a backslash"),
    ] {
        let problem = replace_all(pattern, replacement, b"")
            .unwrap_err()
            .to_string();
        assert!(problem.contains(reason), "{pattern}: {problem}");
    }
}
