//! Labelled rows on the terminal. A line end in their text is shown as `\n`, so no text can pose as another row.

use anyhow::Result;

const WIDTH: usize = 110;
/// A longer label pushes its own text aside, not everyone's.
const LABEL_WIDTH: usize = 28;

fn one_line(text: &str) -> String {
    text.replace('\n', "\\n")
}

pub fn heading(title: &str, after_a_gap: bool) -> Result<()> {
    out!("{}{}", if after_a_gap { "\n" } else { "" }, one_line(title));
    Ok(())
}

pub fn print_rows(rows: &[(String, String)]) -> Result<()> {
    let widths = rows.iter().map(|(label, _)| label.chars().count());
    let column = widths.max().filter(|&width| width > 0).map_or(0, |width| width.min(LABEL_WIDTH) + 2);
    for (label, text) in rows {
        let mut line = if column == 0 { "  ".to_owned() } else { format!("  {:1$}  ", one_line(label), column - 2) };
        for (position, word) in one_line(text).split(' ').enumerate() {
            if position > 0 && line.chars().count() + word.chars().count() >= WIDTH {
                out!("{}", line.trim_end());
                line = " ".repeat(if column == 0 { 2 } else { column + 4 });
            } else if position > 0 {
                line.push(' ');
            }
            line.push_str(word);
        }
        out!("{}", line.trim_end());
    }
    Ok(())
}
