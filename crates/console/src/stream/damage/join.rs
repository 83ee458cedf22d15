//! Joining the pieces of neighbouring cells into larger rectangles.

use std::collections::HashMap;

use super::Piece;

/// Joins pieces of the same content that together make a rectangle. `pieces` are in reading order.
pub fn join(pieces: Vec<Piece>) -> Vec<Piece> {
    join_downwards(join_along_rows(pieces))
}

fn join_along_rows(pieces: Vec<Piece>) -> Vec<Piece> {
    let mut rows: Vec<Piece> = Vec::new();
    for (rect, content) in pieces {
        if let Some((row, row_content)) = rows.last_mut()
            && *row_content == content
            && (row.right(), row.y, row.height) == (rect.x, rect.y, rect.height)
        {
            row.width += rect.width;
        } else {
            rows.push((rect, content));
        }
    }
    rows
}

fn join_downwards(rows: Vec<Piece>) -> Vec<Piece> {
    let mut blocks: Vec<Piece> = Vec::new();
    // The index of each block, by the x, width and y of its bottom edge.
    let mut by_bottom_edge = HashMap::<_, usize>::new();
    for (row, content) in rows {
        let index = match by_bottom_edge.remove(&(row.x, row.width, row.y)) {
            Some(above) if blocks[above].1 == content => {
                blocks[above].0.height += row.height;
                above
            }
            _ => {
                blocks.push((row, content));
                blocks.len() - 1
            }
        };
        by_bottom_edge.insert((row.x, row.width, row.bottom()), index);
    }
    blocks
}
