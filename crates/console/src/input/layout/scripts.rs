//! Where the letters of other scripts lie, so that a shortcut works whichever script is switched on.

use kbvm::Keysym;

const LATIN: &str = "qwertyuiop[]asdfghjkl;'`\\zxcvbnm,./";

/// The letters on the keys of `LATIN` in a script's usual layout; a space for anything else. A letter
/// that is in several rows belongs to the first.
const SCRIPTS: [(&str, &str); 11] = [
    ("ru", "йцукенгшщзхъфывапролджэё ячсмитьбю"),
    ("ua", "йцукенгшщзхїфівапролджє ґячсмитьбю"),
    ("by", "йцукенгшўзх фывапролджэё ячсмітьбю"),
    ("rs", "љњертзуиопшђасдфгхјклчћ ж џцвбнм"),
    ("gr", " ςερτυθιοπ  ασδφγηξκλ    ζχψωβνμ"),
    ("il", "  קראטוןםפ  שדגכעיחלךף   זסבהנמצתץ"),
    ("ara", "ضصثقفغعهخحجدشسيبلاتنمكطذ ئءؤرﻻىةوزظ"),
    ("ir", "ضصثقفغعهخحجچشسیبلاتنمکگ  ظطزرذدپو"),
    ("th", "ๆไำพะัีรนยบลฟหกดเ  าสวง ฃผปแอิืทมใฝ"),
    ("am", "ճփբսմուկըթծցջվգեանիտհպր  ժդչյզլքխշռ"),
    ("ge", "ქწერტყუიოპ  ასდფგჰჯკლ    ზხცვბნმ"),
];

/// The character that a US keyboard has on the key of this letter.
pub fn latin_twin(keysym: Keysym) -> Option<char> {
    let letter = keysym.to_lowercase().char().filter(|&letter| letter != ' ')?;
    if letter.is_ascii_lowercase() {
        return Some(letter);
    }
    let mut pairs = SCRIPTS.iter().flat_map(|(_, row)| row.chars().zip(LATIN.chars()));
    pairs.find(|&(foreign, _)| foreign == letter).map(|(_, latin)| latin)
}

#[cfg(test)]
mod tests {
    use super::super::{Stroke, builtin, xkb};
    use super::*;

    #[test]
    fn the_rows_are_those_of_xkb() {
        for (name, row) in SCRIPTS {
            let layout = xkb::load(&name.parse().unwrap()).unwrap();
            for (letter, latin) in row.chars().zip(LATIN.chars()).filter(|pair| pair.0 != ' ') {
                let found = layout.find(Keysym::from_char(letter), false);
                assert_eq!(found, builtin::us_key(latin).map(Stroke::plain), "{name} {letter}");
            }
        }
    }
}
