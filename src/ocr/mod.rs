//! Finding a text on the screen, with Tesseract. It runs in the client, never in the backend.

mod page;
mod phrase;

use std::process::Stdio;

use anyhow::{Context, Result, anyhow, bail};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::time::timeout;

use self::page::Page;
pub use self::phrase::Phrase;
use self::phrase::Word;
use crate::limits::OCR_DEADLINE;
use crate::screen::{Image, Rect};

/// Tesseract's modes of splitting a page: for scattered labels, and for a terminal's lines.
const SPARSE_TEXT: &str = "11";
const TEXT_BLOCK: &str = "6";
/// Each row is `(reduction, [(enlargement, mode)])`. The readings are tried in order, until one finds
/// the text. Only large letters need the screen made smaller first.
const READINGS: [(u32, &[(u32, &str)]); 3] = [
    (1, &[(2, SPARSE_TEXT), (3, TEXT_BLOCK), (1, SPARSE_TEXT)]),
    (3, &[(2, SPARSE_TEXT)]),
    (8, &[(2, SPARSE_TEXT)]),
];

/// Where `phrase` first stands in `picture`, or a sentence that says what was read instead.
pub async fn find(
    picture: &Image,
    phrase: &Phrase,
    language: &str,
) -> Result<Result<Rect, String>> {
    let mut lines = Vec::new();
    for (reduction, readings) in READINGS {
        let page = Page::of(picture, reduction);
        for &(scale, mode) in readings.iter().filter(|(scale, _)| page.is_worth_reading_at(*scale))
        {
            let table = tesseract(page.file(scale), mode, language).await?;
            let read = phrase::lines(words(&table, |length| length * reduction / scale));
            if let Some(place) = read.iter().find_map(|line| phrase.find_in(line)) {
                return Ok(Ok(place));
            }
            lines.extend(read);
        }
    }
    let nearest = phrase.nearest(&lines).map(|text| format!("; the nearest is {text:?}"));
    Ok(Err(format!("the text {phrase} is not on the screen{}", nearest.unwrap_or_default())))
}

async fn tesseract(file: Vec<u8>, mode: &str, language: &str) -> Result<String> {
    let mut command = Command::new("tesseract");
    command.args(["stdin", "stdout", "--dpi", "200", "--psm", mode, "-l", language]);
    command.args(["-c", "tessedit_create_tsv=1", "-c", "tessedit_do_invert=0"]);
    // Its threads cost more than they give, and starve an emulated guest.
    command.env("OMP_THREAD_LIMIT", "1").kill_on_drop(true);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = crate::launch::spawn(&mut command, "tesseract-ocr")?;
    let mut input = child.stdin.take().context("tesseract has no input")?;
    // If it stops reading, its exit says why.
    tokio::spawn(async move { input.write_all(&file).await });
    let output = timeout(OCR_DEADLINE, child.wait_with_output()).await;
    let output = output.map_err(|_| anyhow!("tesseract has not ended in {OCR_DEADLINE:?}"))??;
    let complaint = String::from_utf8_lossy(&output.stderr);
    if let Some((_, rest)) = complaint.split_once("Failed loading language '") {
        let name = rest.split('\'').next().unwrap_or_default();
        bail!(
            "tesseract does not have the language {name}; Debian's packages are tesseract-ocr-NAME"
        );
    } else if !output.status.success() {
        bail!("tesseract failed ({}): {}", output.status, complaint.lines().last().unwrap_or(""));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// The words in Tesseract's table, with their places on the screen.
fn words(table: &str, to_screen: impl Fn(u32) -> u32) -> Vec<Word> {
    let word = |row: &str| {
        let fields: Vec<_> = row.split('\t').collect();
        let ["5", .., left, top, width, height, _confidence, text] = fields[..] else {
            return None;
        };
        let [left, top, width, height] =
            [left, top, width, height].map(|number| number.parse::<u32>().ok().map(&to_screen));
        let place = Rect::new(left?, top?, width?, height?);
        Some(Word { text: text.trim().into(), place }).filter(|word| !word.text.is_empty())
    };
    table.lines().filter_map(word).collect()
}
