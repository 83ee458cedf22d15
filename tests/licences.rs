//! Every crate that goes into the program may be shipped under either of our licences.

use std::process::Command;

use spdx::{Expression, ParseMode};

/// None of these asks for more than a notice.
const ALLOWED: [&str; 9] = [
    "0BSD",
    "Apache-2.0",
    "BSD-2-Clause",
    "BSD-3-Clause",
    "ISC",
    "MIT",
    "Unicode-3.0",
    "Unlicense",
    "Zlib",
];

fn is_allowed(licence: &str) -> bool {
    Expression::parse_mode(licence, ParseMode::LAX).is_ok_and(|licence| {
        licence.evaluate(|term| term.license.id().is_some_and(|id| ALLOWED.contains(&id.name)))
    })
}

#[test]
fn all_dependencies_are_permissive() {
    let mut tree = Command::new(env!("CARGO"));
    tree.args(
        "tree --locked --all-features --edges no-dev --prefix none --format {l}|{p}".split(' '),
    );
    let output = tree.current_dir(env!("CARGO_MANIFEST_DIR")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let crates = String::from_utf8(output.stdout).unwrap();
    let refused: Vec<_> =
        crates.lines().filter(|line| !is_allowed(line.split('|').next().unwrap())).collect();
    assert!(crates.contains("|rutabaga_gfx ") && refused.is_empty(), "{refused:#?}");
    assert!(!["", "GPL-3.0-only", "MIT AND LGPL-2.1-only"].into_iter().any(is_allowed));
}
