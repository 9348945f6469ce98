//! Takes the value of `:authority` out of a header block (RFC 7541), and leaves h2's dynamic table usable. It also
//! leaves out what is [`needless`].
//!
//! No string is decoded and no size is added up. An index counts from the newest entry, so it means the same to both
//! ends as long as h2's table has at least the entries of the peer's. That holds if no entry grows.

use super::needless::{self, Literal};

/// `:authority` with an empty value, and the two entries of `:path`, in the static table.
const AUTHORITY_INDEX: usize = 1;
const PATH_INDEXES: [usize; 2] = [4, 5];
const FIRST_DYNAMIC_INDEX: usize = 62;
/// Adds `:authority: w` to the table. No value that h2 takes is shorter.
const STAND_IN: &[u8] = b"\x41\x01w";

/// What must be known of the peer's dynamic table, as one bit for each entry, the newest lowest. A table of 4,096
/// bytes, which the listener does not raise, has at most 128 entries.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Table {
    /// The entries whose name is `:authority`.
    authorities: u128,
    /// Those of them that h2's table lacks. Their value is empty, so the stand-in would be larger.
    omitted: u128,
    /// The entries whose name is `:authority` or a needless one.
    needless: u128,
}

impl Table {
    /// Whether h2 can read `block` with no field changed. Only then is the table brought up to date, and `needed` is
    /// the block without its needless parts. A field that enters the table is always needed.
    pub fn accept(&mut self, mut block: &[u8], needed: &mut Vec<u8>) -> bool {
        if self.omitted != 0 {
            return false;
        }
        let mut after = Self { omitted: 0, ..*self };
        needed.clear();
        while !block.is_empty() {
            let from_here = block;
            let Some(field) = Field::read(&mut block).filter(|field| !after.must_go(field)) else {
                return false;
            };
            match field.kind {
                Kind::Indexed if field.is_among(after.needless) => {}
                Kind::NotAdded if PATH_INDEXES.contains(&field.number) && needless::PATH.is(field.value) => {
                    needed.push(needless::SHORT_PATH_FIELD)
                }
                _ => needed.extend_from_slice(&from_here[..from_here.len() - block.len()]),
            }
            if field.kind == Kind::Added {
                after.add(&field, false);
            }
        }
        *self = after;
        true
    }

    /// The block for h2, which is never longer. `None` if `block` is not HPACK.
    pub fn rewrite(&mut self, mut block: &[u8]) -> Option<Vec<u8>> {
        let mut output = Vec::with_capacity(block.len());
        while !block.is_empty() {
            let field = Field::read(&mut block)?;
            let must_go = self.must_go(&field);
            match field.kind {
                Kind::Added if must_go && field.has_value() => output.extend(STAND_IN),
                _ if must_go => {}
                Kind::Resize => field.write(field.number, &mut output),
                _ => field.write(self.index_in_h2(field.number), &mut output),
            }
            if field.kind == Kind::Added {
                self.add(&field, must_go);
            }
        }
        Some(output)
    }

    /// Whether the field is an `:authority`, other than a stand-in that h2 has in its table.
    #[inline(always)]
    fn must_go(&self, field: &Field) -> bool {
        match field.kind {
            Kind::Indexed => field.number == AUTHORITY_INDEX || field.is_among(self.omitted),
            Kind::Added | Kind::NotAdded => {
                field.number == AUTHORITY_INDEX
                    || needless::AUTHORITY.is(field.name)
                    || field.is_among(self.authorities)
            }
            Kind::Resize => false,
        }
    }

    fn add(&mut self, field: &Field, is_authority: bool) {
        let is_needless = is_authority
            || field.number == needless::STATIC_INDEX
            || field.is_among(self.needless)
            || needless::NAMES.iter().any(|name| name.is(field.name));
        self.authorities = self.authorities << 1 | u128::from(is_authority);
        self.omitted = self.omitted << 1 | u128::from(is_authority && !field.has_value());
        self.needless = self.needless << 1 | u128::from(is_needless);
    }

    fn index_in_h2(&self, index: usize) -> usize {
        let newer = index.saturating_sub(FIRST_DYNAMIC_INDEX).min(u128::BITS as usize - 1);
        index - (self.omitted & ((1 << newer) - 1)).count_ones() as usize
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Indexed,
    /// A literal that enters the table.
    Added,
    NotAdded,
    /// A new size for the table.
    Resize,
}

struct Field<'a> {
    kind: Kind,
    /// The bits of the first byte that give the kind, and a mask of the others.
    pattern: u8,
    prefix: u8,
    /// The index of the field or of its name, zero for a literal name, or the table's size.
    number: usize,
    /// The literal strings, as they came.
    strings: &'a [u8],
    /// Each is empty unless it is a literal.
    name: Literal<'a>,
    value: Literal<'a>,
}

impl<'a> Field<'a> {
    #[inline(always)]
    fn read(block: &mut &'a [u8]) -> Option<Self> {
        let first = *block.first()?;
        let (kind, prefix) = match first {
            0x80.. => (Kind::Indexed, 0x7f),
            0x40.. => (Kind::Added, 0x3f),
            0x20.. => (Kind::Resize, 0x1f),
            _ => (Kind::NotAdded, 0x0f),
        };
        let number = read_integer(block, prefix)?;
        let after_number = *block;
        let is_literal = matches!(kind, Kind::Added | Kind::NotAdded);
        let name = if is_literal && number == 0 { read_string(block)? } else { Literal::default() };
        let value = if is_literal { read_string(block)? } else { Literal::default() };
        let strings = &after_number[..after_number.len() - block.len()];
        Some(Self { kind, pattern: first & !prefix, prefix, number, strings, name, value })
    }

    fn has_value(&self) -> bool {
        !self.value.1.is_empty()
    }

    /// Whether the field, or its name, is one of these entries of the dynamic table.
    #[inline(always)]
    fn is_among(&self, entries: u128) -> bool {
        let age = self.number.checked_sub(FIRST_DYNAMIC_INDEX).and_then(|age| u32::try_from(age).ok());
        age.and_then(|age| entries.checked_shr(age)).is_some_and(|bits| bits & 1 == 1)
    }

    /// Writes the field with another number.
    fn write(&self, number: usize, output: &mut Vec<u8>) {
        match number.checked_sub(self.prefix.into()) {
            None => output.push(self.pattern | number as u8),
            Some(mut rest) => {
                output.push(self.pattern | self.prefix);
                while rest >= 0x80 {
                    output.push(rest as u8 | 0x80);
                    rest >>= 7;
                }
                output.push(rest as u8);
            }
        }
        output.extend(self.strings);
    }
}

/// Like h2, this takes at most four bytes after the first.
#[inline(always)]
fn read_integer(block: &mut &[u8], prefix: u8) -> Option<usize> {
    let mut number = usize::from(block.split_off_first()? & prefix);
    if number < prefix.into() {
        return Some(number);
    }
    for shift in [0, 7, 14, 21] {
        let byte = block.split_off_first()?;
        number += usize::from(byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            return Some(number);
        }
    }
    None
}

#[inline(always)]
fn read_string<'a>(block: &mut &'a [u8]) -> Option<Literal<'a>> {
    let is_huffman = block.first()? & 0x80 != 0;
    let length = read_integer(block, 0x7f)?;
    Some((is_huffman, block.split_off(..length)?))
}
