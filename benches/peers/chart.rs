//! The comparisons as bars in SVG: how many times better than the peer.

use crate::report::{Comparison, Target, round};

const ROW: usize = 24;
const LEFT: f64 = 560.0;
/// The length of a bar that is level with the peer. Each doubling adds as much.
const LEVEL: f64 = 44.0;

pub fn draw(comparisons: &[Comparison]) -> String {
    let rows: Vec<_> = comparisons.iter().filter(|row| !row.peer.contains("virtgpud")).collect();
    let height = (rows.len() + 2) * ROW;
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="940" height="{height}" font-family="sans-serif" font-size="13">
<rect width="100%" height="100%" fill="#fff"/>
<text x="{LEFT}" y="18" font-weight="bold">Times better than the peer (logarithmic)</text>
"##
    );
    for (index, row) in rows.iter().enumerate() {
        let gain =
            if matches!(row.target, Target::AtLeast(_)) { row.ratio() } else { 1.0 / row.ratio() };
        let (y, length) =
            ((index + 2) * ROW, (LEVEL * (1.0 + gain.log2())).clamp(2.0, 320.0).round());
        let colour = if gain >= 1.0 { "#2a7ab0" } else { "#c0504d" };
        svg += &format!(
            r#"<text x="{}" y="{y}" text-anchor="end">{}, against {}</text>
<rect x="{LEFT}" y="{}" width="{length}" height="16" fill="{colour}"/><text x="{}" y="{y}">{}×</text>
"#,
            LEFT - 8.0,
            row.work,
            row.peer,
            y - 13,
            LEFT + length + 6.0,
            round(gain),
        );
    }
    svg + &format!(
        r##"<path d="M{} 28V{}" stroke="#000" stroke-dasharray="3"/></svg>"##,
        LEFT + LEVEL,
        height - 12
    ) + "\n"
}
