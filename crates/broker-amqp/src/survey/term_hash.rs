//! `erlang:phash2(Term, 1 bsl 32)`, which Erlang keeps the same in every release, for the terms of an AMQP table.

/// The golden ratio. Each kind of term is salted with a multiple of it.
const RATIO: u32 = 0x9e37_79b9;

/// The hash of a term's parts so far, from left to right. The term must start with a tuple, or with a list of them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct TermHash(pub u32);

impl TermHash {
    /// Its elements follow.
    pub fn tuple(self, arity: u32) -> Self {
        self.words(9, arity, 0)
    }

    /// Nothing marks a list's start.
    pub fn end_of_list(self) -> Self {
        self.words(2, 2, 0)
    }

    /// For names in ASCII.
    pub fn atom(self, name: &str) -> Self {
        let add = |sum: u32, byte: u8| {
            let sum = (sum << 4).wrapping_add(byte.into());
            (sum ^ ((sum >> 28) << 4)) & 0x0fff_ffff
        };
        self.words(3, name.bytes().fold(0, add), 0)
    }

    /// For what fits 64 bits, sign apart.
    pub fn integer(self, number: i128) -> Self {
        let size = number.unsigned_abs();
        match number {
            0..0x800_0000 => self.words(1, number as u32, 0),
            -0x800_0000..0 => self.words(1, size as u32, 0).words(1, number as u32, 0),
            _ => self.words(if number < 0 { 10 } else { 11 }, size as u32, (size >> 32) as u32),
        }
    }

    pub fn float(self, number: f64) -> Self {
        let bits = if number == 0.0 { 0 } else { number.to_bits() };
        self.words(12, (bits >> 32) as u32, bits as u32)
    }

    pub fn binary(self, bytes: &[u8]) -> Self {
        let seed = RATIO.wrapping_mul(13).wrapping_add(self.0);
        if bytes.is_empty() {
            return Self(seed);
        }
        let word = |block: &[u8], index: usize| {
            block.iter().skip(4 * index).take(4).rev().fold(0, |word, &byte| word << 8 | u32::from(byte))
        };
        let add = |[a, b, c]: [u32; 3], block: &[u8], third: u32| {
            mix([a.wrapping_add(word(block, 0)), b.wrapping_add(word(block, 1)), c.wrapping_add(third)])
        };
        let (blocks, rest) = bytes.as_chunks::<12>();
        let state = blocks.iter().fold([RATIO, RATIO, seed], |state, block| add(state, block, word(block, 2)));
        Self(add(state, rest, (word(rest, 2) << 8).wrapping_add(bytes.len() as u32))[2])
    }

    fn words(self, kind: u32, first: u32, second: u32) -> Self {
        let salt = RATIO.wrapping_mul(kind);
        Self(mix([salt.wrapping_add(first), salt.wrapping_add(second), self.0])[2])
    }
}

/// The mixing step of Bob Jenkins's lookup2.
fn mix([mut a, mut b, mut c]: [u32; 3]) -> [u32; 3] {
    for [first, second, third] in [[13, 8, 13], [12, 16, 5], [3, 10, 15]] {
        a = a.wrapping_sub(b).wrapping_sub(c) ^ (c >> first);
        b = b.wrapping_sub(c).wrapping_sub(a) ^ (a << second);
        c = c.wrapping_sub(a).wrapping_sub(b) ^ (b >> third);
    }
    [a, b, c]
}
