//! Cases as a spreadsheet saves them: a column of queries and a column of tools.

use toolsift_core::catalog::Catalog;

use super::cases::{BadLine, Label, Labels, RawCase};

const QUERY_HEADINGS: [&str; 9] =
    ["query", "queries", "question", "questions", "prompt", "request", "问题", "查询", "提问"];
const TOOL_HEADINGS: [&str; 7] = ["tool", "tools", "工具", "expected", "relevant", "label", "answer"];
const STYLE_HEADINGS: [&str; 2] = ["style", "风格"];
const NUMBER_HEADINGS: [&str; 5] = ["id", "no", "number", "编号", "序号"];
/// How far down a header may stand, under a title.
const HEADER_ROWS: usize = 10;

type Row = (usize, Vec<String>);

pub fn rows(content: &str, catalog: &Catalog) -> Result<Vec<RawCase>, BadLine> {
    let names_tools =
        |cell: &String| labels(cell).next().is_some_and(|name| !catalog.matching(name).is_empty());
    let votes = |rows: &[Row], column: usize| {
        rows.iter().take(100).filter(|(_, cells)| cells.get(column).is_some_and(names_tools)).count()
    };
    // The delimiter depends on the locale. The right one gives a header, or a column of tools' names.
    let readings = [b'|', b'\t', b';', b','].map(|delimiter| split(content, delimiter));
    let evidence = |rows: &Vec<Row>| {
        let split_rows = rows.iter().filter(|(_, cells)| cells.len() > 1).count();
        (header(rows).is_some(), (1..4).map(|column| votes(rows, column)).max(), split_rows)
    };
    let rows = readings.into_iter().max_by_key(evidence).unwrap_or_default();

    let (first, query, tools, width) = header(&rows).unwrap_or_else(|| {
        let tools_first = votes(&rows, 0) > votes(&rows, 1);
        (0, usize::from(tools_first), usize::from(!tools_first), 2)
    });
    let is_heading = |cells: &[String]| first > 0 && cells == rows[first - 1].1;
    let style = first.checked_sub(1).and_then(|heading| {
        rows[heading].1.iter().position(|cell| STYLE_HEADINGS.contains(&cell.to_lowercase().as_str()))
    });
    let case = |(line, cells): &Row| {
        let cell = |column: usize| cells.get(column).map_or("", String::as_str);
        if cells.iter().skip(width).any(|cell| !cell.is_empty()) {
            let (found, advice) = (cells.len(), "put quotes around a cell that holds the delimiter");
            return Err(BadLine(*line, format!("expected {width} columns and found {found}; {advice}")));
        }
        if cells.len() <= tools {
            return Err(BadLine(*line, "the tool's column is missing; for a query that no tool fits, end the line with the delimiter".into()));
        }
        let relevant = Labels::Many(labels(cell(tools)).map(|name| Label::Name(name.to_owned())).collect());
        Ok(RawCase {
            line: *line,
            query: cell(query).to_owned(),
            relevant,
            style: style.map(cell).into(),
            arguments: None,
        })
    };
    rows[first..].iter().filter(|(_, cells)| !is_heading(cells)).map(case).collect()
}

fn labels(cell: &str) -> impl Iterator<Item = &str> {
    cell.split(|c: char| c.is_whitespace() || ",;|，；、".contains(c)).filter(|name| !name.is_empty())
}

fn split(content: &str, delimiter: u8) -> Vec<Row> {
    let mut reader = csv::ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .from_reader(content.as_bytes());
    let row = |record: csv::StringRecord| {
        // A record's position is that of the blank lines before it.
        let line = record.position().map_or(0, |at| {
            at.line() as usize
                + content[at.byte() as usize..].bytes().take_while(|byte| *byte == b'\n').count()
        });
        (line, record.iter().map(|cell| cell.trim().to_owned()).collect::<Vec<_>>())
    };
    let is_filler = |cells: &[String]| {
        cells.iter().all(String::is_empty) || cells[0].starts_with("sep=") && cells[0].len() <= 5
    };
    reader.records().flatten().map(row).filter(|(_, cells)| !is_filler(cells)).collect()
}

/// The row after the header, the columns of the queries and the tools, and how many there are.
fn header(rows: &[Row]) -> Option<(usize, usize, usize, usize)> {
    rows.iter().take(HEADER_ROWS).enumerate().find_map(|(row, (_, cells))| {
        let column = |headings: &[&str]| {
            let names = |word: &str, heading: &str| {
                word == heading || (!heading.is_ascii() && word.contains(heading))
            };
            // The best heading is the one listed first, with the fewest words that say something else.
            let rank = |cell: &String| {
                let words = toolsift_index::words(cell);
                let place =
                    headings.iter().position(|heading| words.iter().any(|word| names(word, heading)))?;
                let is_number = words.iter().any(|word| NUMBER_HEADINGS.iter().any(|sign| names(word, sign)));
                let is_heading = cell.chars().count() <= 20 && !cell.contains("__");
                is_heading.then_some((is_number, place, words.len()))
            };
            let ranked = cells.iter().enumerate().filter_map(|(column, cell)| Some((rank(cell)?, column)));
            ranked.min().map(|(_, column)| column)
        };
        let (query, tools) = (column(&QUERY_HEADINGS)?, column(&TOOL_HEADINGS)?);
        (query != tools).then_some((row + 1, query, tools, cells.len()))
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_plainest_heading_wins() {
        for (line, columns) in [
            ("Question ID,Question,Tool", (1, 2)),
            ("Question,Answer,Tool", (0, 2)),
            ("问题编号,问题,工具", (1, 2)),
        ] {
            let found = super::header(&super::split(line, b','));
            assert_eq!(found.map(|(_, query, tools, _)| (query, tools)), Some(columns), "{line}");
        }
    }
}
