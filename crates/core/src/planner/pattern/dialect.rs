//! Spells out the few things that the broker's PCRE 8, with Erlang's Latin-1 tables, reads differently from PCRE2.
//! All else passes through untouched.

use std::sync::LazyLock;

use pcre2::bytes::Regex;

/// Tokens that read the same inside and outside a class. The last two are any other escape, and any other character.
const ANYWHERE: &str = concat!(
    r"\\Q.*?(?:\\E|\z)|\\[xopP]\{[^}]*\}|\\[cpP][ -~]|\\x[[:xdigit:]]{1,2}",
    r"|\\.[\x80-\xbf]*|.[\x80-\xbf]*",
);
const OUTSIDE: &str = concat!(
    r"\\[gk](?:\{[^}]*\}|<[^>]*>|'[^']*')|\((?:\?#|\*)[^)]*\)|\(\?(?:R|[+-]?\d+|(?:&|P>)\w+)\)|\(\?[imsxJUX-]*[:)]",
    r"|\(\?\([\w&<>'+-]+\)|\{\d+(?:,\d*)?\}|\[\[:[<>]:\]\]|\[\^?\]?",
);
const INSIDE: &str = r"\[:\^?[a-z]+:\]";

/// What finds the next token outside a class, and inside one.
static TOKENS: LazyLock<[Option<Regex>; 2]> =
    LazyLock::new(|| [OUTSIDE, INSIDE].map(|own| Regex::new(&format!(r"(?s)\A(?:{own}|{ANYWHERE})")).ok()));

const WORD: &str = r"(?-i:[\w\xaa\xb5\xba\xc0-\xd6\xd8-\xf6\xf8-\xff])";

/// The options that change how a pattern is spelled. They last to the end of their group.
#[derive(Clone, Copy, Default)]
struct Flags {
    is_caseless: bool,
    has_comments: bool,
}

#[derive(Default)]
struct Speller {
    reads_utf8: bool,
    /// With `(*UCP)`, classes come from Unicode and not from the tables.
    has_tables: bool,
    flags: Flags,
    enclosing: Vec<Flags>,
    /// No fewer than the groups that have captured so far.
    groups: usize,
    is_in_class: bool,
    follows_set: bool,
}

/// Whether the pattern opens with one of these settings, such as `(*UTF8)`.
pub fn asks_for(pattern: &str, settings: &[&str]) -> bool {
    pattern.split(')').map_while(|part| part.strip_prefix("(*")).any(|setting| settings.contains(&setting))
}

/// Gives `None` for a pattern that has no exact spelling in PCRE2.
pub fn respell(pattern: &str, reads_utf8: bool) -> Option<String> {
    let mut speller = Speller { reads_utf8, has_tables: !asks_for(pattern, &["UCP"]), ..Speller::default() };
    let (mut spelled, mut rest) = (String::new(), pattern);
    while !rest.is_empty() {
        if speller.flags.has_comments && !speller.is_in_class && rest.starts_with('#') {
            rest = rest.find('\n').map_or("", |end| &rest[end..]);
            continue;
        }
        let found = TOKENS[usize::from(speller.is_in_class)].as_ref()?.find(rest.as_bytes()).ok()??;
        let (token, after) = rest.split_at_checked(found.end())?;
        spelled += &if speller.is_in_class { speller.inside(token)? } else { speller.outside(token) };
        rest = after;
    }
    Some(spelled)
}

impl Speller {
    fn outside(&mut self, token: &str) -> String {
        let is_call = |target: &str| target.starts_with(|c: char| c.is_ascii_digit() || "R&P+".contains(c));
        match token {
            r"\w" if self.has_tables => return WORD.into(),
            r"\W" if self.has_tables => return WORD.replace('[', "[^"),
            r"\b" if self.has_tables => return format!("(?(?<={WORD})(?!{WORD})|(?={WORD}))"),
            r"\B" if self.has_tables => return format!("(?(?<={WORD})(?={WORD})|(?!{WORD}))"),
            "[[:<:]]" if self.has_tables => return format!("{}(?={WORD})", self.outside(r"\b")),
            "[[:>:]]" if self.has_tables => return format!("{}(?<={WORD})", self.outside(r"\b")),
            r"\C" if !self.reads_utf8 => return "(?s:.)".into(),
            // With too few groups to refer to, these are digits.
            r"\8" | r"\9" if self.groups < 8 => return token.replace('\\', r"\x3"),
            _ if is_case_property(token) => return format!("(?-i:{token})"),
            // PCRE2 would skip the byte 0x85 as a space.
            _ if self.flags.has_comments
                && !token.is_ascii()
                && token.trim_start_matches('\\').chars().count() == 1 =>
            {
                return format!(r"\Q{}\E", token.trim_start_matches('\\'));
            }
            // PCRE2 has come to read `{,3}` and `{ 3 }` as quantifiers.
            "{" => return r"\{".into(),
            "[" | "[^" | "[]" | "[^]" => self.is_in_class = true,
            ")" => self.flags = self.enclosing.pop().unwrap_or_default(),
            _ if token == "(" || token.starts_with("(?(") => {
                self.groups += usize::from(token == "(");
                self.enclosing.push(self.flags);
            }
            _ if token.starts_with("(?#") => {}
            // PCRE 8 never backtracks into a call of a group.
            _ if token.starts_with(r"\g<") || token.starts_with(r"\g'") => return format!("(?>{token})"),
            _ => match token.strip_prefix("(?") {
                Some(target) if is_call(target.trim_start_matches('-')) => return format!("(?>{token})"),
                Some(options) => self.set(options),
                None => return literal(token, "ijmqyFIJMOTY"),
            },
        }
        token.into()
    }

    fn set(&mut self, options: &str) {
        if options.ends_with(':') {
            self.enclosing.push(self.flags);
        }
        let (on, off) = options.split_once('-').unwrap_or((options, ""));
        let is_set = |was: bool, letter: char| (was || on.contains(letter)) && !off.contains(letter);
        let Flags { is_caseless, has_comments } = self.flags;
        self.flags = Flags { is_caseless: is_set(is_caseless, 'i'), has_comments: is_set(has_comments, 'x') };
    }

    fn inside(&mut self, token: &str) -> Option<String> {
        let named = match token {
            r"\w" => Some("word"),
            r"\W" => Some("^word"),
            _ => token.strip_prefix("[:").and_then(|name| name.strip_suffix(":]")),
        };
        let is_set = named.is_some() || matches!(token.as_bytes(), [b'\\', set, ..] if b"dDsShHvVpP".contains(set));
        let follows_set = std::mem::replace(&mut self.follows_set, is_set);
        self.is_in_class = token != "]";
        match named {
            Some(name) if self.has_tables => self.members(name).or((!self.reads_utf8).then(|| token.into())),
            Some("upper" | "lower" | "^upper" | "^lower") if self.flags.is_caseless => None,
            _ if self.flags.is_caseless && is_case_property(token) => None,
            // PCRE2 refuses `[\w-.]`, where PCRE 8 sees a plain hyphen.
            _ if token == "-" && follows_set => Some(r"\-".into()),
            _ => Some(literal(token, "gijkmqyzABCFGIJKMORTXYZ")),
        }
    }

    /// A named set as ranges of bytes. The complement of one has no such spelling once characters are wider.
    fn members(&self, name: &str) -> Option<String> {
        let (name, is_negated) = name.strip_prefix('^').map_or((name, false), |name| (name, true));
        let name = if self.flags.is_caseless && matches!(name, "upper" | "lower") { "alpha" } else { name };
        let is_member = table(name).filter(|_| !(is_negated && self.reads_utf8))?;
        let members: Vec<u8> = (0..=u8::MAX).filter(|&byte| is_member(byte.into()) != is_negated).collect();
        let runs = members.chunk_by(|byte, next| *next == byte + 1);
        Some(runs.map(|run| format!(r"\x{:02x}-\x{:02x}", run[0], run[run.len() - 1])).collect())
    }
}

fn table(name: &str) -> Option<fn(char) -> bool> {
    Some(match name {
        "alpha" => char::is_alphabetic,
        "upper" => char::is_uppercase,
        "lower" => char::is_lowercase,
        "cntrl" => char::is_control,
        "alnum" => |c| c.is_alphabetic() || c.is_ascii_digit(),
        "word" => |c| c.is_alphabetic() || c.is_ascii_digit() || c == '_',
        "print" => |c| !c.is_control(),
        "graph" => |c| !c.is_control() && c != ' ',
        "punct" => |c| !c.is_control() && c != ' ' && !c.is_alphabetic() && !c.is_ascii_digit(),
        "digit" => |c| c.is_ascii_digit(),
        "xdigit" => |c| c.is_ascii_hexdigit(),
        "space" => |c| c.is_ascii() && c.is_whitespace(),
        "blank" => |c| matches!(c, ' ' | '\t'),
        "ascii" => |c| c.is_ascii(),
        _ => return None,
    })
}

/// Such as `\p{Lu}`, which `(?i)` widens in PCRE2 alone.
fn is_case_property(token: &str) -> bool {
    matches!(token.as_bytes(), [b'\\', b'p' | b'P', b'{', .., b'L', b'l' | b't' | b'u', b'}'])
}

/// PCRE 8 reads an escaped letter that has no meaning as that letter, and `\x` with no digits as a zero byte.
fn literal(token: &str, meaningless: &str) -> String {
    match token.as_bytes() {
        br"\x" => r"\x00".into(),
        [b'\\', letter] if meaningless.as_bytes().contains(letter) => format!(r"\x{letter:02x}"),
        _ => token.into(),
    }
}
