//! Tables for a terminal.

/// Lays out `rows` under a line of titles.
pub fn format<const N: usize>(
    titles: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    align(std::iter::once(titles.map(String::from)).chain(rows))
}

/// Lays out `rows` in columns. The cells may hold other people's text, so control characters are replaced.
pub fn align<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> String {
    let make_safe = |cell: String| cell.replace(char::is_control, "?");
    let rows: Vec<_> = rows.into_iter().map(|row| row.map(make_safe)).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: [usize; N] = std::array::from_fn(|column| width(column).unwrap_or_default());
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
        cells.collect::<String>().trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}
