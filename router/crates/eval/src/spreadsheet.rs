//! Reads cases from a spreadsheet saved as CSV, with a column of queries and a column of tools. The
//! delimiter, the header row and the columns are detected.

use toolsift_core::catalog::Catalog;
use toolsift_util::text::unescape_formula;

use super::cases::{BadLine, RawCase, ToolLabel, ToolLabels};

const QUERY_HEADINGS: [&str; 9] =
    ["query", "queries", "question", "questions", "prompt", "request", "问题", "查询", "提问"];
const TOOL_HEADINGS: [&str; 10] =
    ["tool", "tools", "工具", "skill", "skills", "技能", "expected", "relevant", "label", "answer"];
const FURTHER_HEADINGS: [&str; 7] =
    ["other", "also", "alternative", "alternatives", "second", "其他工具", "备选"];
const STYLE_HEADINGS: [&str; 2] = ["style", "风格"];
/// The words that mark a column of row numbers, such as "Question ID". Such a column is the last choice for
/// queries or tools.
const NUMBER_HEADINGS: [&str; 5] = ["id", "no", "number", "编号", "序号"];
/// How many rows are searched for the header, which may come after a title.
const HEADER_ROWS: usize = 10;

/// A row's line number in the file, and its cells.
type CsvRow = (usize, Vec<String>);

/// Where a spreadsheet has its cases.
struct Columns {
    /// The index of the first row after the header, or 0 if there is no header.
    first_row: usize,
    query: usize,
    tools: usize,
    /// How many columns a row may fill.
    width: usize,
}

pub fn rows(content: &str, catalog: &Catalog) -> Result<Vec<RawCase>, BadLine> {
    let names_tools =
        |cell: &String| labels(cell).next().is_some_and(|name| !catalog.matching(name).is_empty());
    let votes = |rows: &[CsvRow], column: usize| {
        rows.iter().take(100).filter(|(_, cells)| cells.get(column).is_some_and(names_tools)).count()
    };
    // A spreadsheet's delimiter depends on its locale, so each delimiter is tried. The right delimiter yields
    // a header, or a column of tool names.
    let readings = [b'|', b'\t', b';', b','].map(|delimiter| split(content, delimiter));
    let evidence = |rows: &Vec<CsvRow>| {
        let split_rows = rows.iter().filter(|(_, cells)| cells.len() > 1).count();
        (header(rows).is_some(), (1..4).map(|column| votes(rows, column)).max(), split_rows)
    };
    let rows = readings.into_iter().max_by_key(evidence).unwrap_or_default();

    let Columns { first_row, query, tools, width } = header(&rows).unwrap_or_else(|| {
        let (query, tools) = if votes(&rows, 0) > votes(&rows, 1) { (1, 0) } else { (0, 1) };
        Columns { first_row: 0, query, tools, width: 2 }
    });
    let headings = rows[..first_row].last().map_or(&[][..], |(_, cells)| cells);
    let style = headings.iter().position(|cell| STYLE_HEADINGS.contains(&cell.to_lowercase().as_str()));
    let source = headings.iter().position(|cell| cell.eq_ignore_ascii_case("source"));
    let case = |&(line, ref cells): &CsvRow| {
        let cell = |column: usize| cells.get(column).map_or("", |cell| unescape_formula(cell));
        // A further right tool may stand in a further column, unless that column's heading says something else.
        let has_further_tools = |column: &usize| {
            let is_for_tools = headings.get(*column).is_none_or(|heading| heads_further_tools(heading));
            *column > tools && is_for_tools && names_tools(&cells[tools]) && names_tools(&cells[*column])
        };
        let further: Vec<_> = (0..cells.len()).filter(has_further_tools).collect();
        if (width..cells.len()).any(|column| !cells[column].is_empty() && !further.contains(&column)) {
            let problem = format!("expected {width} columns and found {}", cells.len());
            return Err(BadLine(line, problem + "; put quotes around a cell that holds the delimiter"));
        }
        if cells.len() <= tools {
            let advice = "for a query that no tool fits, end the line with the delimiter";
            return Err(BadLine(line, format!("the tool's column is missing; {advice}")));
        }
        let names = [tools].into_iter().chain(further).flat_map(|column| labels(cell(column)));
        let relevant = ToolLabels::Many(names.map(|name| ToolLabel::Name(name.into())).collect());
        let style = style.map(cell).into();
        let source = source.map(cell).into();
        Ok(RawCase { line, query: cell(query).to_owned(), relevant, style, source, arguments: None })
    };
    rows[first_row..].iter().filter(|(_, cells)| cells != headings).map(case).collect()
}

/// Returns true if `heading` is blank, or is like "tool 2" or "other tools".
fn heads_further_tools(heading: &str) -> bool {
    let heading = heading.to_lowercase();
    let mut words = heading.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty());
    words.all(|word| TOOL_HEADINGS.contains(&word) || FURTHER_HEADINGS.contains(&word))
}

/// Splits a cell into the tool names that the cell lists.
fn labels(cell: &str) -> impl Iterator<Item = &str> {
    cell.split(|c: char| c.is_whitespace() || ",;|，；、".contains(c)).filter(|name| !name.is_empty())
}

/// Parses `content` as CSV. Skips empty rows, and the `sep=` line that Excel understands.
fn split(content: &str, delimiter: u8) -> Vec<CsvRow> {
    let mut builder = csv::ReaderBuilder::new();
    builder.delimiter(delimiter).has_headers(false).flexible(true);
    let mut reader = builder.from_reader(content.as_bytes());
    let row = |record: csv::StringRecord| {
        // The csv crate reports a record's position as the start of any blank lines before the record, so
        // those lines are added.
        let blank_lines = |start: u64| content[start as usize..].bytes().take_while(|b| *b == b'\n').count();
        let line = record.position().map_or(0, |start| start.line() as usize + blank_lines(start.byte()));
        (line, record.iter().map(|cell| cell.trim().to_owned()).collect::<Vec<_>>())
    };
    let is_filler = |cells: &[String]| {
        cells.iter().all(String::is_empty) || cells[0].starts_with("sep=") && cells[0].len() <= 5
    };
    reader.records().flatten().map(row).filter(|(_, cells)| !is_filler(cells)).collect()
}

/// Finds the first row that has a heading for queries and a different heading for tools.
fn header(rows: &[CsvRow]) -> Option<Columns> {
    rows.iter().take(HEADER_ROWS).enumerate().find_map(|(row, (_, cells))| {
        let column = |headings: &[&str]| {
            let names = |word: &str, heading: &str| {
                word == heading || (!heading.is_ascii() && word.contains(heading))
            };
            // The best cell does not head a column of row numbers, matches the earliest of `headings`, and
            // has the fewest words, in that order.
            let rank = |cell: &String| {
                let words = toolsift_index::words(cell);
                let preference =
                    headings.iter().position(|heading| words.iter().any(|word| names(word, heading)))?;
                let is_number = words.iter().any(|word| NUMBER_HEADINGS.iter().any(|sign| names(word, sign)));
                let is_heading = cell.chars().count() <= 20 && !cell.contains("__");
                is_heading.then_some((is_number, preference, words.len()))
            };
            let ranked = cells.iter().enumerate().filter_map(|(column, cell)| Some((rank(cell)?, column)));
            ranked.min().map(|(_, column)| column)
        };
        let query = column(&QUERY_HEADINGS)?;
        let tools = column(&TOOL_HEADINGS)?;
        (query != tools).then_some(Columns { first_row: row + 1, query, tools, width: cells.len() })
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_most_exact_heading_is_chosen_among_similar_ones() {
        for (line, columns) in [
            ("Question ID,Question,Tool", (1, 2)),
            ("Question,Answer,Tool", (0, 2)),
            ("问题编号,问题,工具", (1, 2)),
        ] {
            let found = super::header(&super::split(line, b','));
            assert_eq!(found.map(|found| (found.query, found.tools)), Some(columns), "{line}");
        }
    }
}
