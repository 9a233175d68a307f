//! Gives AMQP types back to arguments, which the management API shows as plain JSON.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use quorate_core::definitions::value;
use quorate_proto::v1::Argument;
use serde::{Deserialize, Deserializer};
use serde_json::Value as Json;

use super::field::{Field, LONG, WIDTHS};
use super::term_hash::TermHash;

/// How the broker shows a string that JSON cannot hold.
const NOT_TEXT: &str = "Not UTF-8, base64 is: ";
/// Each wrong guess has one chance in 2^32 of passing for the right one, so their number is kept small.
const MAX_GUESSES: usize = 8192;
/// For one array or nested table.
const MAX_READINGS: usize = 512;
/// Bounds the depth of the search.
const MAX_ENTRIES: usize = 256;

/// A JSON object, in the order in which the broker sorts a binding's arguments.
#[derive(Clone, Debug, Default)]
pub struct Table(pub BTreeMap<String, Json>);

/// Some versions write an empty one as `[]`.
impl<'de> Deserialize<'de> for Table {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Json::deserialize(deserializer)? {
            Json::Object(entries) => Ok(Self(entries.into_iter().collect())),
            Json::Array(items) if items.is_empty() => Ok(Self::default()),
            _ => Err(serde::de::Error::custom("expected an object")),
        }
    }
}

/// With the types that a PUT of this JSON gives them.
pub fn as_declared(table: &Table) -> Vec<Argument> {
    table.0.iter().map(|(name, json)| argument(name, json, declared(json).as_ref())).collect()
}

fn declared(json: &Json) -> Option<Field> {
    Some(match json {
        Json::Null => return None,
        Json::Bool(flag) => Field::Flag(*flag),
        Json::Number(number) if number.is_f64() => Field::Double(number.as_f64()?),
        Json::Number(number) => Field::Integer(&LONG, number.as_i64()?.into()),
        Json::String(text) if text.starts_with(NOT_TEXT) => return None,
        Json::String(text) => Field::Text(text.clone().into()),
        Json::Array(items) => Field::Array(items.iter().map(declared).collect::<Option<_>>()?),
        Json::Object(entries) => Field::Table(
            entries.iter().map(|(name, json)| Some((name.clone(), declared(json)?))).collect::<Option<_>>()?,
        ),
    })
}

/// With the types that give the hash at the end of the binding's `properties_key`. If none do, nothing is encoded.
pub fn of_binding(table: &Table, properties_key: &str) -> Vec<Argument> {
    // A tilde in the routing key is escaped.
    let hash = properties_key.split_once('~').map_or("", |(_, hash)| hash);
    if table.0.is_empty() {
        // The API leaves out an entry that is no AMQP field.
        return Vec::from_iter((!hash.is_empty()).then(|| argument("(hidden)", &Json::Null, None)));
    }
    let hash = BASE64_URL_SAFE_NO_PAD.decode(hash).ok().and_then(|bytes| bytes.try_into().ok());
    let fields = hash.and_then(|bytes| recover(table, TermHash(u32::from_be_bytes(bytes)))).unwrap_or_default();
    table.0.iter().enumerate().map(|(place, (name, json))| argument(name, json, fields.get(place))).collect()
}

fn argument(name: &str, json: &Json, field: Option<&Field>) -> Argument {
    let encoded = field.and_then(|field| field.encode_as(name)).unwrap_or_default();
    Argument { name: name.into(), value: Some(value(json.clone())), encoded, term: Vec::new() }
}

fn recover(table: &Table, wanted: TermHash) -> Option<Vec<Field>> {
    if table.0.len() > MAX_ENTRIES {
        return None;
    }
    [Strings::Text, Strings::TextOrBytes].into_iter().find_map(|strings| {
        let choices: Vec<_> = table.0.iter().map(|(name, json)| (name.as_str(), readings(json, strings))).collect();
        let mut guesses_left = MAX_GUESSES;
        let is_readable = choices.iter().all(|(_, fields)| !fields.is_empty());
        is_readable.then(|| search(&choices, TermHash::default(), wanted, &mut guesses_left))?
    })
}

fn search(choices: &[(&str, Vec<Field>)], so_far: TermHash, wanted: TermHash, left: &mut usize) -> Option<Vec<Field>> {
    let Some(((name, fields), rest)) = choices.split_first() else {
        *left -= 1;
        return (so_far.end_of_list() == wanted).then(Vec::new);
    };
    fields.iter().find_map(|field| {
        let mut found = (*left > 0).then(|| search(rest, field.hash_as(name, so_far), wanted, left))??;
        found.insert(0, field.clone());
        Some(found)
    })
}

/// Few clients send byte arrays, and allowing for them doubles the guesses with each string.
#[derive(Clone, Copy, PartialEq)]
enum Strings {
    Text,
    TextOrBytes,
}

/// The fields that the broker shows as this JSON, the likeliest first. Decimals are not among them.
fn readings(json: &Json, strings: Strings) -> Vec<Field> {
    match json {
        Json::Null => vec![Field::Void],
        Json::Bool(flag) => vec![Field::Flag(*flag)],
        Json::Number(number) => match (number.as_i128(), number.as_f64()) {
            (Some(whole), _) => {
                WIDTHS.iter().filter(|it| it.holds(whole)).map(|it| Field::Integer(it, whole)).collect()
            }
            (_, Some(real)) => vec![Field::Double(real), Field::Float(real as f32)],
            _ => Vec::new(),
        },
        Json::String(text) => {
            let hidden = text.strip_prefix(NOT_TEXT).and_then(|it| BASE64_STANDARD.decode(it.replace('\n', "")).ok());
            let values = hidden.into_iter().chain([text.clone().into_bytes()]);
            let as_bytes = values.clone().filter(|_| strings == Strings::TextOrBytes).map(Field::Bytes);
            values.map(Field::Text).chain(as_bytes).chain((text == "undefined").then_some(Field::Void)).collect()
        }
        Json::Array(items) => combinations(items.iter(), strings).into_iter().map(Field::Array).collect(),
        Json::Object(entries) => {
            // The broker keeps a nested table in the client's order, and does not show it.
            let tables = combinations(entries.values(), strings).into_iter();
            let tables = tables.flat_map(|fields| orders(entries.keys().cloned().zip(fields).collect()));
            tables.take(MAX_READINGS).map(Field::Table).collect()
        }
    }
}

fn combinations<'a>(values: impl Iterator<Item = &'a Json>, strings: Strings) -> Vec<Vec<Field>> {
    values.map(|json| readings(json, strings)).fold(vec![Vec::new()], |starts, fields| {
        let longer = starts.iter().flat_map(|start| fields.iter().map(|field| inserted(start, start.len(), field)));
        longer.take(MAX_READINGS).collect()
    })
}

fn orders<T: Clone>(items: Vec<T>) -> Vec<Vec<T>> {
    items.iter().fold(vec![Vec::new()], |starts, item| {
        let longer = starts.iter().flat_map(|start| (0..=start.len()).rev().map(|at| inserted(start, at, item)));
        longer.take(MAX_READINGS).collect()
    })
}

fn inserted<T: Clone>(items: &[T], at: usize, item: &T) -> Vec<T> {
    [&items[..at], std::slice::from_ref(item), &items[at..]].concat()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn table(json: Json) -> Table {
        serde_json::from_value(json).expect("a table")
    }

    fn recovered(json: Json, key: &str) -> Vec<u8> {
        of_binding(&table(json), key).into_iter().flat_map(|argument| argument.encoded).collect()
    }

    /// The hashes are Erlang's own.
    #[test]
    fn a_binding_s_hash_gives_the_exact_types() {
        let text = recovered(json!({"x-match": "all", "format": "a long enough text to fill blocks"}), "k~oq0qBw");
        assert_eq!(text, b"\x06formatS\0\0\0\x21a long enough text to fill blocks\x07x-matchS\0\0\0\x03all");
        let whole = recovered(json!({"a": -3, "b": 200_000_000, "c": -5_000_000_000i64, "d": 7}), "~x3I75Q");
        assert_eq!(whole, b"\x01ab\xfd\x01bI\x0b\xeb\xc2\0\x01cl\xff\xff\xff\xfe\xd5\xfa\x0e\0\x01du\0\x07");
        let others = recovered(json!({"a": 1.5, "b": 0.1, "c": true, "d": "undefined", "e": 1_700_000_000}), "~plufuw");
        let expected =
            b"\x01af\x3f\xc0\0\0\x01bd\x3f\xb9\x99\x99\x99\x99\x99\x9a\x01ct\x01\x01dV\x01eT\0\0\0\0\x65\x53\xf1\0";
        assert_eq!(others, expected);
        let bytes = recovered(json!({"a": "", "b": "Not UTF-8, base64 is: //4="}), "~NK4JAQ");
        assert_eq!(bytes, b"\x01ax\0\0\0\0\x01bS\0\0\0\x02\xff\xfe");
        let nested = recovered(json!({"a": [1, "x"], "t": {"y": [], "z": 1}}), "~sUWkvA");
        assert_eq!(nested, b"\x01aA\0\0\0\x0bI\0\0\0\x01S\0\0\0\x01x\x01tF\0\0\0\x0c\x01zs\0\x01\x01yA\0\0\0\0");
    }

    #[test]
    fn what_no_guess_explains_is_left_unencoded() {
        let many: Json = (0..40).map(|number| (format!("k{number}"), json!(number))).collect();
        for (json, key) in
            [(json!({"a": 2.150}), "~H5Pt3w"), (json!({"a": 1}), "key"), (json!({}), "~H5Pt3w"), (many, "~H5Pt3w")]
        {
            let arguments = of_binding(&table(json), key);
            assert!(!arguments.is_empty() && arguments.iter().all(|argument| argument.encoded.is_empty()));
        }
        assert!(of_binding(&table(json!([])), "~").is_empty());
    }

    #[test]
    fn a_queue_s_arguments_are_typed_as_a_put_types_them() {
        let arguments = as_declared(&table(json!({"a": 5, "b": "Not UTF-8, base64 is: //4=", "c": [null]})));
        let encoded: Vec<_> = arguments.iter().map(|argument| &argument.encoded[..]).collect();
        assert_eq!(encoded, [&b"\x01al\0\0\0\0\0\0\0\x05"[..], b"", b""]);
    }
}
