//! Matching a text against the words that were read.

use std::fmt;
use std::str::FromStr;

use virtgpud_screen::Rect;

/// A word that Tesseract has read, and its place on the screen.
pub struct Word {
    pub text: String,
    pub place: Rect,
}

/// A text to look for: some words on one line.
#[derive(Clone)]
pub struct Phrase {
    /// As the user wrote it.
    text: String,
    /// Its characters, as [`shapes`] reduces them.
    shapes: Vec<char>,
}

/// The characters of a text without its spaces, with one stand-in for those that look alike.
fn shapes(text: &str) -> impl Iterator<Item = char> {
    let letters = text.chars().filter(|c| !c.is_whitespace()).flat_map(char::to_lowercase);
    letters.flat_map(|c| match c {
        'i' | '1' | '|' => std::iter::repeat_n('l', 1),
        '0' => std::iter::repeat_n('o', 1),
        '‘' | '’' | '`' => std::iter::repeat_n('\'', 1),
        '“' | '”' => std::iter::repeat_n('"', 1),
        '–' | '—' | '−' => std::iter::repeat_n('-', 1),
        '…' => std::iter::repeat_n('.', 3),
        c => std::iter::repeat_n(c, 1),
    })
}

/// Puts words that follow each other closely into lines, from the top left.
pub fn lines(mut words: Vec<Word>) -> Vec<Vec<Word>> {
    words.sort_by_key(|word| word.place.x);
    let mut lines: Vec<Vec<Word>> = Vec::new();
    for word in words {
        let is_continued = |line: &&mut Vec<Word>| {
            // A word continues a line if it shares most of its height, and the gap is small.
            let before = span(line);
            let next = word.place;
            let shared = before.bottom().min(next.bottom()).saturating_sub(before.y.max(next.y));
            2 * shared > before.height.min(next.height)
                && next.x.saturating_sub(before.right()) <= 2 * before.height.max(next.height)
        };
        match lines.iter_mut().rev().find(is_continued) {
            Some(line) => line.push(word),
            None => lines.push(vec![word]),
        }
    }
    lines.sort_by_key(|line| (span(line).y + span(line).height / 2, span(line).x));
    lines
}

/// The place of a line's last few words.
fn span(line: &[Word]) -> Rect {
    line.iter().rev().take(3).map(|word| word.place).reduce(Rect::union).unwrap_or_default()
}

impl FromStr for Phrase {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        if text.is_empty() || text.contains('\n') {
            return Err("expected some words on one line");
        }
        Ok(Self { text: text.into(), shapes: shapes(text).collect() })
    }
}

impl fmt::Display for Phrase {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:?}", self.text)
    }
}

/// A character that was read, with its share of its word's place.
struct Letter {
    shape: char,
    place: Rect,
    /// This is a letter or digit, and so is the character before it in the same word.
    is_joined: bool,
    is_alphanumeric: bool,
}

/// A place where a phrase was read.
pub struct Match {
    pub place: Rect,
    /// No other word belongs to the same label.
    pub stands_alone: bool,
}

/// Whether a word follows `edge` on the way through `outward`, with no gap wider than `space`.
fn has_neighbour<'a>(
    mut edge: &'a Letter,
    outward: impl Iterator<Item = &'a Letter>,
    space: u32,
) -> bool {
    for next in outward {
        let (a, b) = (edge.place, next.place);
        if a.x.max(b.x).saturating_sub(a.right().min(b.right())) > space {
            return false;
        } else if next.is_alphanumeric {
            return true;
        }
        edge = next;
    }
    false
}

fn letters(line: &[Word]) -> Vec<Letter> {
    let mut letters = Vec::new();
    for Word { text, place } in line {
        let count = text.chars().count() as u32;
        let mut was_letter = false;
        for (index, character) in (0..).zip(text.chars()) {
            let edge = |index| place.x + place.width * index / count;
            let place = Rect { x: edge(index), width: edge(index + 1) - edge(index), ..*place };
            let is_letter = character.is_alphanumeric();
            let is_joined = was_letter && is_letter;
            was_letter = is_letter;
            let own_shapes = shapes(&character.to_string()).collect::<Vec<_>>();
            letters.extend(own_shapes.into_iter().map(|shape| Letter {
                shape,
                place,
                is_joined,
                is_alphanumeric: is_letter,
            }));
        }
    }
    letters
}

impl Phrase {
    /// The places of this phrase in one line. A match must begin and end where words do, so that `Save` is not found in `Saved`.
    pub fn find_in(&self, line: &[Word]) -> Vec<Match> {
        let letters = letters(line);
        let length = self.shapes.len();
        let is_edge = |at: usize| letters.get(at).is_none_or(|letter| !letter.is_joined);
        let match_at = |(start, window): (usize, &[Letter])| {
            let end = start + length;
            let is_same = window.iter().map(|letter| &letter.shape).eq(&self.shapes);
            if !(is_same && is_edge(start) && is_edge(end)) {
                return None;
            }
            // Even on a terminal, a space is not much wider than a letter.
            let widths: u32 = window.iter().map(|letter| letter.place.width).sum();
            let space = 3 * widths / (2 * length as u32);
            let is_among_others =
                has_neighbour(window.first()?, letters[..start].iter().rev(), space)
                    || has_neighbour(window.last()?, letters[end..].iter(), space);
            let place = window.iter().map(|letter| letter.place).reduce(Rect::union)?;
            Some(Match { place, stands_alone: !is_among_others })
        };
        letters.windows(length).enumerate().filter_map(match_at).collect()
    }

    /// The run of words that is most like it, if any is at all.
    pub fn nearest(&self, lines: &[Vec<Word>]) -> Option<String> {
        let wanted: String = self.shapes.iter().collect();
        let count = self.text.split_whitespace().count();
        let runs = lines.iter().flat_map(|line| line.windows(count.min(line.len())));
        let texts = runs.map(|run| run.iter().map(|it| &*it.text).collect::<Vec<_>>().join(" "));
        let scored = texts.map(|text| {
            (strsim::normalized_levenshtein(&shapes(&text).collect::<String>(), &wanted), text)
        });
        scored.filter(|(score, _)| *score >= 0.5).max_by(|a, b| a.0.total_cmp(&b.0)).map(|it| it.1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Looks in words of ten pixels a letter, each at its column and its row.
    fn matches(phrase: &str, words: &[(u32, u32, &str)]) -> Vec<Match> {
        let word = |&(x, y, text): &(u32, u32, &str)| Word {
            text: text.into(),
            place: Rect::new(10 * x, 20 * y, 10 * text.chars().count() as u32, 12),
        };
        let phrase: Phrase = phrase.parse().unwrap();
        lines(words.iter().map(word).collect())
            .iter()
            .flat_map(|line| phrase.find_in(line))
            .collect()
    }

    fn find(phrase: &str, words: &[(u32, u32, &str)]) -> Option<Rect> {
        matches(phrase, words).first().map(|found| found.place)
    }

    #[test]
    fn a_label_stands_alone_despite_punctuation_and_labels_beside_it() {
        let stands_alone = |words: &[(u32, &str)]| {
            let line: Vec<_> = words.iter().map(|&(x, text)| (x, 0, text)).collect();
            matches("Save", &line).iter().map(|found| found.stands_alone).collect::<Vec<_>>()
        };
        assert_eq!(stands_alone(&[(0, "Don't"), (6, "Save"), (12, "Save")]), [false, true]);
        assert_eq!(stands_alone(&[(0, "["), (2, "Save…"), (8, "]"), (11, "Quit")]), [true]);
        assert_eq!(stands_alone(&[(0, "Save:"), (6, "3"), (8, "files")]), [false]);
    }

    #[test]
    fn a_phrase_is_whole_words_that_stand_together() {
        let screen = [
            (0, 0, "Saved"),
            (0, 1, "Save"),
            (40, 1, "as"),
            (5, 2, "As…"),
            (0, 2, "SAVE"),
            (0, 3, "(F1le)"),
        ];
        assert_eq!(find("save", &screen), Some(Rect::new(0, 20, 40, 12)));
        assert_eq!(find(" Save  as", &screen), Some(Rect::new(0, 40, 70, 12)));
        assert_eq!(find("Save As...", &screen), Some(Rect::new(0, 40, 80, 12)));
        assert_eq!(find("File", &screen), Some(Rect::new(10, 60, 40, 12)));
        for absent in ["aved", "Sav", "Saved Save", "Count 2"] {
            assert_eq!(find(absent, &screen), None, "{absent}");
        }
    }
}
