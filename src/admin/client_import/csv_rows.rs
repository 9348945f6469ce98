//! The rows of a CSV file, which has a line that names the columns.

use std::io::{Read, Take};

use csv::{ReaderBuilder, StringRecord};

use super::columns::{ColumnNames, Columns};
use super::rows::{Reader, RowError, tidy};
use crate::admin::import::MAX_ITEM_BYTES;

/// Spreadsheets use a semicolon where the decimal sign is a comma.
const DELIMITERS: [u8; 4] = *b",;\t|";
/// A report can have a title, or Excel's `sep=;`, above its header. The header must be among this many lines.
const MAX_LINES_TO_HEADER: usize = 20;

struct Header {
    delimiter: u8,
    /// Where the line after the header begins.
    end: usize,
    titles: Vec<String>,
    columns: Columns,
}

pub fn read(text: &str, rows: &mut Reader) -> Result<(), RowError> {
    let Header { delimiter, end, titles, columns } = header(text, rows.names)?;
    let mut csv = reader(text.get(end..).unwrap_or_default(), delimiter);
    let mut record = StringRecord::new();
    loop {
        let offset = end + csv.position().byte() as usize;
        if !read_row(&mut csv, &mut record).map_err(|cause| RowError::new(offset, cause))? {
            return Ok(());
        }
        let cells: Vec<&str> = record.iter().collect();
        // The reader lets a quote that is never closed swallow the rest of the file.
        let is_last = end + csv.position().byte() as usize >= text.len();
        let quotes = text.get(offset..).filter(|_| is_last).map_or(0, |rest| rest.matches('"').count());
        if quotes % 2 == 1 && cells.iter().any(|cell| cell.contains(['\n', '\r'])) {
            return Err(RowError::new(offset, "a quote that opens here is never closed"));
        }
        let filled = cells.iter().rposition(|cell| !tidy(cell).is_empty()).map_or(0, |last| last + 1);
        // Files that were joined repeat their header.
        if filled == 0 || titles.iter().eq(cells.iter().map(|cell| tidy(cell))) {
            continue;
        }
        let counts = || format!("this row has {} cells and the header {}", cells.len(), titles.len());
        if filled > titles.len() {
            return Err(RowError::new(
                offset,
                format!("{}; put a cell that has the separator in quotes", counts()),
            ));
        } else if cells.len() <= columns.client.max(columns.plan) {
            return Err(RowError::new(offset, format!("{}; complete it, or remove it", counts())));
        } else if is_last
            && !text.ends_with(['\n', '\r'])
            && (cells.len() < titles.len() || filled <= columns.plan)
        {
            let message = "the file seems cut off in this row; if it is whole, end it with a line break";
            return Err(RowError::new(offset, message));
        }
        rows.add(offset, &columns, &cells)?;
    }
}

type Csv<'a> = csv::Reader<Take<&'a [u8]>>;

fn reader(text: &str, delimiter: u8) -> Csv<'_> {
    ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes().take(0))
}

/// Reads the next row, if there is one, and stops early in one that is too long.
fn read_row(csv: &mut Csv, record: &mut StringRecord) -> Result<bool, String> {
    csv.get_mut().set_limit(MAX_ITEM_BYTES as u64);
    let is_read = csv.read_record(record);
    if csv.get_ref().limit() == 0 {
        return Err(format!(
            "this row has more than {MAX_ITEM_BYTES} bytes, or a quote in it is never closed"
        ));
    }
    is_read.map_err(|error| error.to_string())
}

/// The first line that has the columns under one of the delimiters. The error is about the line with the most cells.
fn header(text: &str, names: &ColumnNames) -> Result<Header, RowError> {
    let mut most_cells = 0;
    let mut error = RowError::new(0, "the file has no line that names the columns");
    for delimiter in DELIMITERS {
        let mut csv = reader(text, delimiter);
        let mut record = StringRecord::new();
        for _ in 0..MAX_LINES_TO_HEADER {
            let offset = csv.position().byte() as usize;
            match read_row(&mut csv, &mut record) {
                Ok(true) => {}
                Err(cause) if most_cells == 0 => return Err(RowError::new(offset, cause)),
                _ => break,
            }
            let cells: Vec<&str> = record.iter().map(tidy).collect();
            let filled = cells.iter().filter(|cell| !cell.is_empty()).count();
            match names.find(&cells) {
                Ok(columns) => {
                    let titles = cells.into_iter().map(str::to_owned).collect();
                    return Ok(Header { delimiter, end: csv.position().byte() as usize, titles, columns });
                }
                Err(cause) if filled > most_cells => {
                    most_cells = filled;
                    error = RowError::new(offset, cause);
                }
                Err(_) => {}
            }
        }
    }
    Err(error)
}
