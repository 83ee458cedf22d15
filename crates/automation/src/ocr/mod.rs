//! Finding a text on the screen, with Tesseract. It runs in the client, never in the backend.

mod page;
mod phrase;
mod tesseract;

use anyhow::Result;
use virtgpud_screen::{Image, Rect};

use self::page::Page;
pub use self::phrase::Phrase;
use self::phrase::{Match, Word};
pub use self::tesseract::{SUBCOMMAND, Tesseract, run_confined};

/// Tesseract's modes of splitting a page: for scattered labels, and for a terminal's lines.
const SPARSE_TEXT: &str = "11";
const TEXT_BLOCK: &str = "6";
/// In Tesseract's table, the first field of a row that is a single word.
const WORD_LEVEL: &str = "5";
/// Each row is `(reduction, [(enlargement, mode)])`. The readings are tried in order, until one finds
/// the text standing alone. Only large letters need the screen made smaller first.
const READINGS: [(u32, &[(u32, &str)]); 3] = [
    (1, &[(2, SPARSE_TEXT), (3, TEXT_BLOCK), (1, SPARSE_TEXT)]),
    (3, &[(2, SPARSE_TEXT)]),
    (8, &[(2, SPARSE_TEXT)]),
];

/// The best places of `phrase` in `picture`, from the top left, or a sentence that says what was read
/// instead. A label that stands alone is better than the same words among others.
pub async fn find(
    picture: &Image,
    phrase: &Phrase,
    tesseract: &Tesseract<'_>,
) -> Result<Result<Vec<Rect>, String>> {
    let mut lines = Vec::new();
    for (reduction, readings) in READINGS {
        let page = Page::of(picture, reduction);
        let mut among_others = Vec::new();
        for &(scale, layout) in readings.iter().filter(|it| page.is_worth_reading_at(it.0)) {
            let table = tesseract.read(page.file(scale), layout).await?;
            let read = phrase::lines(words(&table, |length| length * reduction / scale));
            let matches = read.iter().flat_map(|line| phrase.find_in(line));
            let (alone, others): (Vec<_>, Vec<_>) = matches.partition(|it| it.stands_alone);
            if !alone.is_empty() {
                return Ok(Ok(places(alone)));
            }
            // The next reading may see a label that this one has missed.
            if among_others.is_empty() {
                among_others = others;
            }
            lines.extend(read);
        }
        if !among_others.is_empty() {
            return Ok(Ok(places(among_others)));
        }
    }
    let nearest = phrase.nearest(&lines).map(|text| format!("; the nearest is {text:?}"));
    Ok(Err(format!("the text {phrase} is not on the screen{}", nearest.unwrap_or_default())))
}

fn places(matches: Vec<Match>) -> Vec<Rect> {
    matches.into_iter().map(|found| found.place).collect()
}

/// The words in Tesseract's table, with their places on the screen.
fn words(table: &str, to_screen: impl Fn(u32) -> u32) -> Vec<Word> {
    let word = |row: &str| {
        let fields: Vec<_> = row.split('\t').collect();
        let [WORD_LEVEL, .., left, top, width, height, _confidence, text] = fields[..] else {
            return None;
        };
        let [left, top, width, height] = [left, top, width, height]
            .map(|number| number.parse::<u16>().ok().map(|it| to_screen(it.into())));
        let place = Rect::new(left?, top?, width?, height?);
        let text = text.trim();
        (!text.is_empty()).then(|| Word { text: text.into(), place })
    };
    table.lines().filter_map(word).collect()
}
