//! The manual's links lead somewhere, and it lists every route and every error code of the API.

use std::fs;
use std::path::Path;

use virtgpud_control::ErrorCode;

use crate::api::openapi_document;
use crate::support::{Backend, SOURCE};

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
    let page = fs::read_to_string(Path::new(SOURCE).join("docs/api.md")).unwrap();
    let openapi = openapi_document(&Backend::start("--renderer 2d"));
    for (path, operations) in openapi["paths"].as_object().unwrap() {
        for method in operations.as_object().unwrap().keys().filter(|key| *key != "parameters") {
            let route = format!("`{} {path}`", method.to_uppercase());
            assert!(page.contains(&route), "docs/api.md lacks {route}");
        }
    }
}

#[test]
fn the_page_of_the_api_has_every_error_code_with_its_status() {
    let page = fs::read_to_string(Path::new(SOURCE).join("docs/api.md")).unwrap();
    let (_, errors) = page.split_once("## Errors").unwrap();
    let openapi = openapi_document(&Backend::start("--renderer 2d"));
    let names = openapi["components"]["schemas"]["ErrorCode"]["enum"].as_array().unwrap();
    for name in names {
        let code: ErrorCode = serde_json::from_value(name.clone()).unwrap();
        let row = format!("| `{}` | {} |", name.as_str().unwrap(), code.status().as_u16());
        assert!(errors.contains(&row), "docs/api.md lacks {row}");
    }
    assert_eq!(errors.lines().filter(|line| line.starts_with("| `")).count(), names.len());
}
