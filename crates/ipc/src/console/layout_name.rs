//! A keyboard layout's name, as XKB writes it.

use std::fmt;
use std::str::FromStr;

/// `layout` or `layout(variant)`. Both parts are safe in a path and in a guest's config files.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct LayoutName {
    pub layout: String,
    /// Empty for the layout's default variant.
    pub variant: String,
}

impl FromStr for LayoutName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let parts = text.strip_suffix(')').and_then(|text| text.split_once('('));
        let (layout, variant) = match parts {
            Some((layout, variant)) => (layout.trim(), variant.trim()),
            None => (text, ""),
        };
        let is_plain =
            |part: &str| part.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '_'));
        if layout.is_empty() || !is_plain(layout) || !is_plain(variant) {
            return Err(
                "expected one XKB layout, such as fr, or layout(variant), such as us(dvorak)"
                    .into(),
            );
        }
        Ok(Self { layout: layout.to_ascii_lowercase(), variant: variant.into() })
    }
}

impl fmt::Display for LayoutName {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.variant.as_str() {
            "" => out.write_str(&self.layout),
            variant => write!(out, "{}({variant})", self.layout),
        }
    }
}
