//! Checking the subscripts in TGSI, the text in which shaders travel.
//!
//! virglrenderer indexes its tables by the numbers of registers and semantics, and does not check them
//! all. It parses the text itself, so this accepts a subscript only in the one form that Mesa prints,
//! which leaves no room for the two to read it differently.

use crate::fault::Problem;
use crate::limits::MAX_CONSTANT_BUFFERS;

const MALFORMED: Problem = Problem::Shader("has a malformed subscript");
const OUT_OF_RANGE: Problem = Problem::Shader("names a register or a semantic that cannot exist");
/// A constant is a vector of four words.
const CONSTANT_WORDS: usize = 4;

/// What a pair of brackets holds.
#[derive(Clone, Copy)]
enum Subscript {
    /// The vertex of a declared input, as in `IN[][0]`.
    Empty,
    /// `N`, or `N..M`.
    Range { first: u32, last: u32 },
    /// `ADDR[0].x`, perhaps with `+N` or `-N`.
    Indirect { offset: i64 },
}

/// How many registers or semantics of that name there can be.
fn count_of(name: &[u8]) -> Option<u32> {
    Some(match name {
        b"CONST" => 1 << 16,
        b"TEMP" | b"IMM" | b"HWATOMIC" => 1 << 15,
        b"IN" | b"OUT" => 80,
        b"GENERIC" => 64,
        b"SAMP" | b"SVIEW" | b"IMAGE" | b"BUFFER" | b"MEMORY" | b"SV" | b"PATCH" => 32,
        b"COLOR" | b"TEXCOORD" => 8,
        b"ADDR" => 4,
        // No other semantic has more than the two of BCOLOR and CLIPDIST.
        [_, ..] if name.iter().all(u8::is_ascii_uppercase) => 2,
        _ => return None,
    })
}

/// What a shader declares.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Declarations {
    /// How many words of `CONST[0]` the renderer will read for it.
    pub constant_words: usize,
    /// A bit for each register of `OUT`.
    pub outputs: u128,
}

impl Declarations {
    fn add(&mut self, name: &[u8], dimension: Option<Subscript>, first: u32, last: u32) {
        let is_uniform_buffer = matches!(dimension, Some(Subscript::Range { last: 1.., .. }));
        match name {
            b"OUT" => (first..=last).for_each(|register| self.outputs |= 1 << register),
            b"CONST" if is_uniform_buffer => {}
            // virglrenderer counts each declaration of constant 0 as one more.
            b"CONST" if last == 0 => self.constant_words += CONSTANT_WORDS,
            b"CONST" => {
                self.constant_words = self.constant_words.max((last as usize + 1) * CONSTANT_WORDS)
            }
            _ => {}
        }
    }
}

/// Checks a shader's text.
pub fn check(text: &[u8]) -> Result<Declarations, Problem> {
    let mut declared = Declarations::default();
    let mut rest = text;
    while let Some(bracket) = rest.iter().position(|&byte| byte == b'[') {
        let (before_name, name) = split_last_word(&rest[..bracket]);
        rest = &rest[bracket..];
        let mut dimension = None;
        let mut index = read_subscript(&mut rest)?;
        if rest.starts_with(b"[") {
            dimension = Some(index);
            index = read_subscript(&mut rest)?;
        }
        check_register(name, dimension, index)?;

        let (_, keyword) = split_last_word(before_name.trim_ascii_end());
        if keyword.eq_ignore_ascii_case(b"DCL")
            && let Subscript::Range { first, last } = index
        {
            declared.add(name, dimension, first, last);
        }
    }
    Ok(declared)
}

fn check_register(
    name: &[u8],
    dimension: Option<Subscript>,
    index: Subscript,
) -> Result<(), Problem> {
    let count = count_of(name).ok_or(OUT_OF_RANGE)?;
    // An indirect subscript of an array of data may begin before the array. GLSL gets it as it is.
    let is_data = matches!(name, b"CONST" | b"TEMP" | b"IMM" | b"IN" | b"OUT");
    let is_below = |subscript, count: u32| match subscript {
        Subscript::Empty => true,
        Subscript::Range { last, .. } => last < count,
        Subscript::Indirect { offset } => {
            offset.abs() < i64::from(count) && (offset >= 0 || is_data)
        }
    };
    let has_valid_dimension = dimension.is_none_or(|dimension| match dimension {
        Subscript::Empty => matches!(name, b"IN" | b"OUT"),
        // A patch has as many vertices at most.
        _ => is_below(dimension, MAX_CONSTANT_BUFFERS as u32),
    });
    let has_valid_index = !matches!(index, Subscript::Empty) && is_below(index, count);
    if has_valid_dimension && has_valid_index { Ok(()) } else { Err(OUT_OF_RANGE) }
}

/// Splits the letters off the end of `text`.
fn split_last_word(text: &[u8]) -> (&[u8], &[u8]) {
    let letters = text.iter().rev().take_while(|byte| byte.is_ascii_alphabetic()).count();
    text.split_at(text.len() - letters)
}

/// Takes one pair of brackets off the front of `text`.
fn read_subscript(text: &mut &[u8]) -> Result<Subscript, Problem> {
    expect(text, b"[")?;
    let subscript = if text.starts_with(b"]") {
        Subscript::Empty
    } else if skip(text, b"ADDR[") {
        let address = read_number(text)?;
        check_register(b"ADDR", None, Subscript::Range { first: address, last: address })?;
        expect(text, b"].")?;
        text.split_off_first().filter(|axis| b"xyzw".contains(axis)).ok_or(MALFORMED)?;
        let offset = if skip(text, b"+") {
            i64::from(read_number(text)?)
        } else if skip(text, b"-") {
            -i64::from(read_number(text)?)
        } else {
            0
        };
        Subscript::Indirect { offset }
    } else {
        let first = read_number(text)?;
        let last = if skip(text, b"..") { read_number(text)? } else { first };
        if last < first {
            return Err(MALFORMED);
        }
        Subscript::Range { first, last }
    };
    expect(text, b"]")?;
    Ok(subscript)
}

fn read_number(text: &mut &[u8]) -> Result<u32, Problem> {
    let (digits, rest) = text.split_at(text.iter().take_while(|it| it.is_ascii_digit()).count());
    *text = rest;
    str::from_utf8(digits).ok().and_then(|digits| digits.parse().ok()).ok_or(MALFORMED)
}

/// Takes `prefix` off the front of `text`, and returns whether it was there.
fn skip(text: &mut &[u8], prefix: &[u8]) -> bool {
    let Some(rest) = text.strip_prefix(prefix) else { return false };
    *text = rest;
    true
}

fn expect(text: &mut &[u8], prefix: &[u8]) -> Result<(), Problem> {
    if skip(text, prefix) { Ok(()) } else { Err(MALFORMED) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_forms_that_mesa_prints_are_accepted() {
        let text = "GEOM
DCL IN[][0..3], ARRAY(1), GENERIC[40]
DCL OUT[1..2], GENERIC[0]
DCL CONST[0][0..9]
DCL CONST[3][0..4095]
DCL HWATOMIC[1][4..7], ARRAY(1)
IMM[0] FLT32 {0x3f800000, 0x00000000, 0x00000000, 0x00000000}
  0: MOV TEMP[ADDR[0].x-2](1).xy, -|IN[ADDR[1].x][ADDR[0].y+1](1).xxyy|
  1: TEX TEMP[300], CONST[ADDR[0].x+1][2], SAMP[ADDR[2].x+31], 2D, IMM[0].xyz
";
        assert_eq!(check(text.as_bytes()), Ok(Declarations { constant_words: 40, outputs: 0b110 }));
    }

    #[test]
    fn constants_are_counted_as_virglrenderer_counts_them() {
        let text = b"DCL CONST[0..1]\ndcl\tCONST[0]\nMOV OUT[0], CONST[0]";
        assert_eq!(check(text).unwrap().constant_words, 12);
    }

    #[test]
    fn a_subscript_past_its_table_is_refused() {
        for register in [
            "IMAGE[32]",
            "BUFFER[0..32]",
            "SAMP[ADDR[0].x-1]",
            "SAMP[ADDR[4].x]",
            "CONST[32][0]",
            "CONST[][0]",
            "TEMP[]",
            "COLOR[8]",
            "CLIPDIST[2]",
        ] {
            assert_eq!(check(register.as_bytes()), Err(OUT_OF_RANGE), "{register}");
        }
    }

    #[test]
    fn no_other_spelling_hides_a_subscript() {
        for register in [
            "image[99]",
            "IMAGE [99]",
            "IMAGE[ 99]",
            "IMAGE[0] [99]",
            "IMAGE[0][0][99]",
            "IMAGE[4294967296]",
            "IMAGE[TEMP[0].x+99]",
            "IMAGE[99..0]",
            "IMAGE[0",
        ] {
            assert!(check(register.as_bytes()).is_err(), "{register}");
        }
    }
}
