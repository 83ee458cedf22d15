//! The manual's links lead somewhere, and it lists every route of the API.

use std::fs;
use std::path::Path;

use crate::support::SOURCE;

/// As GitHub makes them.
fn anchors(page: &str) -> Vec<String> {
    let headings = page
        .lines()
        .filter_map(|line| line.strip_prefix('#')?.trim_start_matches('#').strip_prefix(' '));
    let anchor = |heading: &str| {
        heading
            .to_lowercase()
            .replace(' ', "-")
            .replace(|it: char| !it.is_alphanumeric() && it != '-', "")
    };
    headings.map(anchor).collect()
}

#[test]
fn every_link_has_its_page_and_its_heading() {
    let files = ["", "docs"]
        .into_iter()
        .flat_map(|folder| Path::new(SOURCE).join(folder).read_dir().unwrap());
    let pages = files
        .map(|file| file.unwrap().path())
        .filter(|path| path.extension().is_some_and(|it| it == "md"));
    let (mut links, mut broken) = (0, Vec::new());
    for page in pages {
        for rest in fs::read_to_string(&page).unwrap().split("](").skip(1) {
            let link = rest.split_once(')').unwrap().0;
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_anchor =
                || anchors(&fs::read_to_string(&target).unwrap()).iter().any(|it| it == anchor);
            if !(target.exists() && (anchor.is_empty() || has_anchor())) {
                broken.push(format!("{}: {link}", page.display()));
            }
            links += 1;
        }
    }
    assert!(links > 100 && broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_page_of_the_api_has_every_route() {
    let read = |file| fs::read_to_string(Path::new(SOURCE).join(file)).unwrap();
    let (page, openapi) = (read("docs/api.md"), read("crates/console/src/api/openapi.json"));
    let openapi: serde_json::Value = serde_json::from_str(&openapi).unwrap();
    for (path, operations) in openapi["paths"].as_object().unwrap() {
        for method in operations.as_object().unwrap().keys().filter(|key| *key != "parameters") {
            let route = format!("`{} {path}`", method.to_uppercase());
            assert!(page.contains(&route), "docs/api.md lacks {route}");
        }
    }
}
