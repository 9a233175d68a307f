//! A value in an AMQP table, with its type.

use super::term_hash::TermHash;

#[derive(Clone, Debug, PartialEq)]
pub enum Field {
    Integer(&'static Width, i128),
    Float(f32),
    Double(f64),
    Flag(bool),
    Text(Vec<u8>),
    Bytes(Vec<u8>),
    Void,
    Array(Vec<Field>),
    Table(Vec<(String, Field)>),
}

/// One of AMQP's integer types.
#[derive(Debug, PartialEq)]
pub struct Width {
    /// The broker's name for it.
    name: &'static str,
    tag: u8,
    bytes: usize,
    is_signed: bool,
}

pub const LONG: Width = Width { name: "long", tag: b'l', bytes: 8, is_signed: true };
/// Those that clients use most come first.
pub const WIDTHS: [Width; 8] = [
    Width { name: "signedint", tag: b'I', bytes: 4, is_signed: true },
    LONG,
    Width { name: "byte", tag: b'b', bytes: 1, is_signed: true },
    Width { name: "short", tag: b's', bytes: 2, is_signed: true },
    Width { name: "unsignedbyte", tag: b'B', bytes: 1, is_signed: false },
    Width { name: "unsignedshort", tag: b'u', bytes: 2, is_signed: false },
    Width { name: "unsignedint", tag: b'i', bytes: 4, is_signed: false },
    Width { name: "timestamp", tag: b'T', bytes: 8, is_signed: false },
];

impl Width {
    pub fn holds(&self, number: i128) -> bool {
        let count = 1i128 << (8 * self.bytes);
        let least = if self.is_signed { -count / 2 } else { 0 };
        (least..least + count).contains(&number)
    }
}

impl Field {
    /// A table's entry, as AMQP sends it. None if the name is too long.
    pub fn encode_as(&self, name: &str) -> Option<Vec<u8>> {
        Some([&[u8::try_from(name.len()).ok()?][..], name.as_bytes(), &self.encode()?].concat())
    }

    fn encode(&self) -> Option<Vec<u8>> {
        let sized =
            |tag, bytes: &[u8]| Some([&[tag][..], &u32::try_from(bytes.len()).ok()?.to_be_bytes(), bytes].concat());
        match self {
            Self::Integer(width, number) => Some([&[width.tag], &number.to_be_bytes()[16 - width.bytes..]].concat()),
            Self::Float(number) => Some([&b"f"[..], &number.to_be_bytes()].concat()),
            Self::Double(number) => Some([&b"d"[..], &number.to_be_bytes()].concat()),
            Self::Flag(flag) => Some(vec![b't', u8::from(*flag)]),
            Self::Text(bytes) => sized(b'S', bytes),
            Self::Bytes(bytes) => sized(b'x', bytes),
            Self::Void => Some(vec![b'V']),
            Self::Array(items) => sized(b'A', &items.iter().map(Self::encode).collect::<Option<Vec<_>>>()?.concat()),
            Self::Table(entries) => {
                let entries = entries.iter().map(|(name, field)| field.encode_as(name));
                sized(b'F', &entries.collect::<Option<Vec<_>>>()?.concat())
            }
        }
    }

    /// Adds the broker's term for a table's entry: `{Name, Type, Value}`.
    pub fn hash_as(&self, name: &str, hash: TermHash) -> TermHash {
        self.hash(hash.tuple(3).binary(name.as_bytes()))
    }

    fn hash(&self, hash: TermHash) -> TermHash {
        match self {
            Self::Integer(width, number) => hash.atom(width.name).integer(*number),
            Self::Float(number) => hash.atom("float").float((*number).into()),
            Self::Double(number) => hash.atom("double").float(*number),
            Self::Flag(flag) => hash.atom("bool").atom(if *flag { "true" } else { "false" }),
            Self::Text(bytes) => hash.atom("longstr").binary(bytes),
            Self::Bytes(bytes) => hash.atom("binary").binary(bytes),
            Self::Void => hash.atom("void").atom("undefined"),
            Self::Array(items) => {
                items.iter().fold(hash.atom("array"), |hash, item| item.hash(hash.tuple(2))).end_of_list()
            }
            Self::Table(entries) => {
                entries.iter().fold(hash.atom("table"), |hash, (name, field)| field.hash_as(name, hash)).end_of_list()
            }
        }
    }
}
