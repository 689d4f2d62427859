//! A JSON scanner that takes its input in chunks, builds no tree and needs bounded memory.
//!
//! It is strict about structure and lenient inside strings and bare words, because a `NaN` or a stray control
//! character somewhere in a reply must not hide its usage. It accepts any number of values in a row.

mod key;
mod string;
#[cfg(test)]
mod tests;

use std::ops::Range;

pub use key::Key;
pub use string::Text;
use string::{closing_quote, escapes_next};

use crate::weight::weigh;

pub(crate) const MAX_DEPTH: usize = 512;
/// How much is kept of a string or word that is split between chunks.
const MAX_KEPT: usize = 1280;

#[derive(Clone, Copy)]
pub enum Token<'a> {
    Object,
    Array,
    /// The end of an object or array.
    End,
    /// A member's name. The path already ends with it.
    Name(Text<'a>),
    String(Text<'a>),
    /// A number, `true`, `false`, `null` or any other bare word.
    Word(&'a [u8]),
}

pub trait Visitor {
    /// `path` leads to the value that `token` belongs to. `span` is its place in the current chunk, and is
    /// meaningful only if the token began in that chunk.
    fn visit(&mut self, path: &[Key], token: Token<'_>, span: Range<usize>);
}

/// The offset in the chunk at which the input stopped being JSON. Reset the scanner before using it again.
#[derive(Debug)]
pub struct Malformed(pub usize);

#[derive(Clone, Copy, Default, PartialEq)]
enum Expect {
    #[default]
    Value,
    ValueOrEnd,
    Name,
    NameOrEnd,
    Colon,
    CommaOrEnd,
}

#[derive(Clone, Copy)]
enum Unfinished {
    String { escaped: bool },
    Word,
}

/// The part of a token that came in earlier chunks.
#[derive(Default)]
struct Carry {
    head: Vec<u8>,
    len: usize,
    tail_weight: u64,
}

impl Carry {
    fn push(&mut self, bytes: &[u8]) {
        let (head, tail) = bytes.split_at(bytes.len().min(MAX_KEPT - self.head.len()));
        self.head.extend_from_slice(head);
        self.tail_weight += weigh(tail);
        self.len = self.len.saturating_add(bytes.len());
    }

    fn text(&self) -> Text<'_> {
        Text { head: &self.head, len: self.len, tail_weight: self.tail_weight }
    }
}

#[derive(Default)]
pub struct Scanner {
    path: Vec<Key>,
    expect: Expect,
    unfinished: Option<Unfinished>,
    carry: Carry,
}

impl Scanner {
    pub fn reset(&mut self) {
        self.path.clear();
        self.expect = Expect::Value;
        self.unfinished = None;
        self.carry = Carry::default();
    }

    pub fn is_between_values(&self) -> bool {
        self.path.is_empty() && self.unfinished.is_none()
    }

    /// Hands over a string value that the end of the input cut short, and resets.
    pub fn abandon(&mut self, visitor: &mut impl Visitor) {
        if matches!(self.unfinished, Some(Unfinished::String { .. })) && self.expects_value() && !self.path.is_empty() {
            visitor.visit(&self.path, Token::String(self.carry.text()), 0..0);
        }
        self.reset();
    }

    pub fn feed(&mut self, chunk: &[u8], visitor: &mut impl Visitor) -> Result<(), Malformed> {
        let mut at = match self.unfinished {
            _ if chunk.is_empty() => 0,
            Some(Unfinished::String { escaped }) => self.string(chunk, 0, escaped, visitor),
            Some(Unfinished::Word) => self.word(chunk, 0, visitor),
            None => 0,
        };
        while let Some(&byte) = chunk.get(at) {
            let in_array = self.path.last() == Some(&Key::Item);
            match (byte, self.expect) {
                (b' ' | b'\n' | b'\r' | b'\t', _) => {}
                (b'"', Expect::Value | Expect::ValueOrEnd | Expect::Name | Expect::NameOrEnd) => {
                    at = self.string(chunk, at + 1, false, visitor);
                    continue;
                }
                (b':', Expect::Colon) => self.expect = Expect::Value,
                (b',', Expect::CommaOrEnd) => self.expect = if in_array { Expect::Value } else { Expect::Name },
                (b'{' | b'[', Expect::Value | Expect::ValueOrEnd) if self.path.len() < MAX_DEPTH => {
                    let (token, step, expect) = match byte {
                        b'{' => (Token::Object, Key::Other, Expect::NameOrEnd),
                        _ => (Token::Array, Key::Item, Expect::ValueOrEnd),
                    };
                    visitor.visit(&self.path, token, at..at + 1);
                    self.path.push(step);
                    self.expect = expect;
                }
                (b'}' | b']', Expect::CommaOrEnd | Expect::NameOrEnd | Expect::ValueOrEnd)
                    if in_array == (byte == b']') =>
                {
                    self.path.pop();
                    self.end_value(Token::End, at..at + 1, visitor);
                }
                (_, Expect::Value | Expect::ValueOrEnd) if is_word_byte(byte) => {
                    at = self.word(chunk, at, visitor);
                    continue;
                }
                _ => return Err(Malformed(at)),
            }
            at += 1;
        }
        Ok(())
    }

    fn expects_value(&self) -> bool {
        matches!(self.expect, Expect::Value | Expect::ValueOrEnd)
    }

    #[inline]
    fn end_value(&mut self, token: Token<'_>, span: Range<usize>, visitor: &mut impl Visitor) {
        visitor.visit(&self.path, token, span);
        self.expect = if self.path.is_empty() { Expect::Value } else { Expect::CommaOrEnd };
    }

    /// Reads a string's content from `start`, and returns where to go on.
    #[inline]
    fn string(&mut self, chunk: &[u8], start: usize, escaped: bool, visitor: &mut impl Visitor) -> usize {
        let from = start + usize::from(escaped);
        let Some(end) = closing_quote(&chunk[from..]).map(|offset| from + offset) else {
            self.carry.push(&chunk[start..]);
            self.unfinished = Some(Unfinished::String { escaped: escapes_next(&chunk[from..]) });
            return chunk.len();
        };
        let carry = self.complete_carry(&chunk[start..end]);
        let whole = Text { head: &chunk[start..end], len: end - start, tail_weight: 0 };
        let text = carry.as_ref().map_or(whole, Carry::text);
        let span = start.saturating_sub(1)..end + 1;
        if self.expects_value() {
            self.end_value(Token::String(text), span, visitor);
        } else if let Some(step) = self.path.last_mut() {
            *step = if text.len < MAX_KEPT { Key::parse(text.head) } else { Key::Other };
            visitor.visit(&self.path, Token::Name(text), span);
            self.expect = Expect::Colon;
        }
        end + 1
    }

    /// Reads a bare word from `start`, and returns where to go on.
    fn word(&mut self, chunk: &[u8], start: usize, visitor: &mut impl Visitor) -> usize {
        let Some(end) = chunk[start..].iter().position(|&byte| !is_word_byte(byte)).map(|len| start + len) else {
            self.carry.push(&chunk[start..]);
            self.unfinished = Some(Unfinished::Word);
            return chunk.len();
        };
        let carry = self.complete_carry(&chunk[start..end]);
        let word = carry.as_ref().map_or(&chunk[start..end], |carry| &carry.head);
        self.end_value(Token::Word(word), start..end, visitor);
        end
    }

    #[inline]
    fn complete_carry(&mut self, rest: &[u8]) -> Option<Carry> {
        self.unfinished.take()?;
        self.carry.push(rest);
        Some(std::mem::take(&mut self.carry))
    }
}

fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'+' | b'.')
}

/// The value of a word that is a whole number, such as `12`, `12.0` or `1.2e1`. It saturates at `u64::MAX`.
pub fn whole_number(word: &[u8]) -> Option<u64> {
    if !word.first()?.is_ascii_digit() || word.len() >= MAX_KEPT {
        return None;
    }
    let word = str::from_utf8(word).ok()?;
    word.parse().ok().or_else(|| word.parse().ok().filter(|float: &f64| float.fract() == 0.0).map(|float| float as u64))
}
