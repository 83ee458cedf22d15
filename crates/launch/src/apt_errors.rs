//! Turning what apt and mmdebstrap say of a failed build into one sentence.

use crate::recipe::Recipe;

/// Why `recipe` cannot be built, if mmdebstrap's `log` shows that the cause lies in the recipe.
pub fn explain(log: &str, recipe: &Recipe) -> Option<String> {
    let suite = &recipe.suite;
    let errors = || log.lines().filter_map(|line| line.strip_prefix("E: "));
    if errors().any(|error| error.ends_with("does not have a Release file.")) {
        return Some(format!("Debian's mirror has no suite `{suite}`"));
    }
    let (users, ours): (Vec<_>, Vec<_>) =
        errors().filter_map(missing_package).partition(|name| recipe.packages.contains(*name));
    if !ours.is_empty() {
        return Some(format!(
            "the suite `{suite}` lacks {}, which every guest needs; to run programs of that release, give --root-image",
            ours.join(", ")
        ));
    }
    if !users.is_empty() {
        return Some(format!("the suite `{suite}` has no package {}", users.join(", ")));
    }
    let has_conflict = |error: &str| error.starts_with("Unable to correct problems");
    errors()
        .any(has_conflict)
        .then(|| format!("the guest's packages cannot be installed together in `{suite}`"))
}

fn missing_package(error: &str) -> Option<&str> {
    let without_candidate =
        || error.strip_prefix("Package '")?.strip_suffix("' has no installation candidate");
    error.strip_prefix("Unable to locate package ").or_else(without_candidate)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cause_in_the_recipe_gets_one_sentence() {
        let recipe = Recipe::new(["xtrem".into()], "old").unwrap();
        for (log, sentence) in [
            (
                "E: The repository 'http://mirror old Release' does not have a Release file.",
                "Debian's mirror has no suite `old`",
            ),
            ("E: Unable to locate package xtrem", "the suite `old` has no package xtrem"),
            (
                "E: Unable to locate package seatd\nE: Package 'weston' has no installation candidate",
                "the suite `old` lacks seatd, weston, which every guest needs",
            ),
        ] {
            let log = format!("Reading package lists...\n{log}\nE: mmdebstrap failed to run");
            assert!(explain(&log, &recipe).unwrap().starts_with(sentence));
        }
        assert_eq!(explain("E: You don't have enough free space", &recipe), None);
    }
}
