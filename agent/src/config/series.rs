//! A series of readings in CSV, as `series` writes it or a spreadsheet saves it.

use std::io::{BufRead, Read};

use cgwarden_common::model::{Limit, Printable, Resource, Size};
use csv::{ErrorKind, ReaderBuilder, StringRecord, Terminator, Trim};

use crate::policy::advice::readings::{self, Reading};
use crate::policy::advice::{Day, History};

pub const MAX_BYTES: u64 = 256 << 20;
const MAX_ROWS: usize = 1_500_000;
const MAX_HEADER_BYTES: u64 = 8 << 10;

/// The columns that it must have, and then those that it makes use of.
pub const COLUMNS: [&str; 13] = [
    "seconds",
    "cpu_millicores",
    "memory_bytes",
    "memory_need_bytes",
    "working_set_bytes",
    "cpu_peak_millicores",
    "oom_kills",
    "cpu_periods",
    "cpu_throttled_periods",
    "cpu_request_millicores",
    "cpu_limit_millicores",
    "memory_request_bytes",
    "memory_limit_bytes",
];
pub const REQUIRED: usize = 3;

#[derive(Debug, thiserror::Error)]
#[error("line {line}: {}", Printable::from(&**message))]
pub struct SeriesError {
    line: u64,
    message: String,
}

fn at(line: u64, message: impl ToString) -> SeriesError {
    SeriesError { line, message: message.to_string() }
}

const ENCODING: &str = "it is in another encoding. Save it as UTF-8";

pub fn parse(file: impl BufRead) -> Result<History, SeriesError> {
    let (mut file, mut header, mut skipped) = (file.take(MAX_BYTES + 1), String::new(), 0);
    let is_blank = |line: &str| !line.contains(char::is_alphanumeric);
    while is_blank(&header) || header.trim_start_matches(['\u{feff}', '"']).starts_with("sep=") {
        header.clear();
        skipped += 1;
        match file.by_ref().take(MAX_HEADER_BYTES).read_line(&mut header) {
            Ok(0) => return Err(at(skipped, "there is no header")),
            Err(error) if error.kind() != std::io::ErrorKind::InvalidData => {
                return Err(at(skipped, error));
            }
            Ok(_) if !header.contains('\0') => {}
            _ => return Err(at(skipped, ENCODING)),
        }
    }
    let delimiter =
        b";\t".iter().copied().find(|it| header.contains(char::from(*it))).unwrap_or(b',');
    let text = header.trim_start_matches('\u{feff}').as_bytes().chain(&mut file).chain(&b"\n"[..]);
    let mut rows = ReaderBuilder::new()
        .delimiter(delimiter)
        .terminator(Terminator::Any(if header.trim().contains('\r') { b'\r' } else { b'\n' }))
        .has_headers(false)
        .flexible(true)
        .trim(Trim::All)
        .from_reader(text);
    let (mut row, mut table, mut line) = (StringRecord::new(), None, skipped);
    loop {
        let read = rows.read_record(&mut row);
        // A row's own position lies before the blank lines above it.
        let next = rows.position();
        let last_read = skipped + next.line().max(next.record() + 1) - 2;
        match read {
            Ok(true) => line = last_read,
            Ok(false) => break,
            Err(error) if matches!(error.kind(), ErrorKind::Utf8 { .. }) => {
                return Err(at(last_read, ENCODING));
            }
            Err(error) => return Err(at(line, error)),
        }
        match &mut table {
            None => table = Some(Table::new(&row, delimiter).map_err(|why| at(line, why))?),
            Some(_) if row.iter().all(str::is_empty) => {}
            Some(table) => table.add(&row).map_err(|why| at(line, why))?,
        }
    }
    if file.limit() == 0 {
        return Err(at(line, "it is larger than 256 MiB"));
    }
    let table = table.filter(|it| it.readings.iter().any(|(_, it)| it.need.or(it.cpu).is_some()));
    let Table { mut readings, latest: (end, current), .. } =
        table.ok_or_else(|| at(line, "there are no readings"))?;
    Ok(History { current, ..readings::history(&mut readings, end) })
}

struct Table {
    places: [Option<usize>; COLUMNS.len()],
    width: usize,
    has_decimal_commas: bool,
    readings: Vec<Reading>,
    /// The latest time, with the size then.
    latest: (f64, Size),
}

impl Table {
    fn new(header: &StringRecord, delimiter: u8) -> Result<Self, String> {
        let places = COLUMNS.map(|name| {
            header.iter().position(|it| it.trim_matches('"').eq_ignore_ascii_case(name))
        });
        if let Some((_, name)) =
            places.iter().zip(COLUMNS).take(REQUIRED).find(|(place, _)| place.is_none())
        {
            return Err(format!(
                "there is no column {name}. The header must have {}",
                COLUMNS[..REQUIRED].join(",")
            ));
        }
        let (readings, latest) = (Vec::new(), (f64::MIN, Size::default()));
        Ok(Self {
            places,
            width: header.len(),
            has_decimal_commas: delimiter != b',',
            readings,
            latest,
        })
    }

    fn number(&self, row: &StringRecord, column: usize) -> Result<Option<f64>, String> {
        let cell =
            self.places[column].and_then(|it| row.get(it)).map(|it| it.trim_matches('"').trim());
        let Some(text) = cell.filter(|it| !it.is_empty()) else { return Ok(None) };
        let plain = if self.has_decimal_commas { text.replace(',', ".") } else { text.to_owned() };
        let number = plain.parse().ok().filter(|it: &f64| (0.0..1e18).contains(it));
        let hint = "Write a number from 0, with no unit and no separator between thousands";
        number
            .map(Some)
            .ok_or_else(|| format!("{} cannot be `{text:.40}`. {hint}", COLUMNS[column]))
    }

    fn add(&mut self, row: &StringRecord) -> Result<(), String> {
        let is_short = self.places[..REQUIRED].iter().any(|it| *it >= Some(row.len()));
        if is_short || row.iter().skip(self.width).any(|it| !it.is_empty()) {
            return Err(format!("it has {} fields, and the header has {}", row.len(), self.width));
        }
        if self.readings.len() == MAX_ROWS {
            return Err(format!("there are more than {MAX_ROWS} rows. Use a longer step"));
        }
        let mut cells = [None; COLUMNS.len()];
        for (column, cell) in cells.iter_mut().enumerate() {
            *cell = self.number(row, column)?;
        }
        let [time, rest @ ..] = cells;
        let time = time.ok_or("seconds is empty")?;
        let [
            cpu,
            memory,
            need,
            reach,
            cpu_peak,
            kills,
            periods,
            throttled,
            cpu_request,
            cpu_limit,
            memory_request,
            memory_limit,
        ] = rest.map(|it| it.map(|it| it.round() as u64));
        let kills = kills.unwrap_or(0);
        let memory_cut_off = memory.filter(|_| kills > 0);
        let cpu_cut_off =
            cpu_limit.filter(|_| throttled.zip(periods).is_some_and(|(part, all)| part > all / 20));
        let need = need.or(memory).max(memory_cut_off);
        self.readings.push((
            time,
            Day {
                need,
                reach,
                cpu,
                cpu_peak,
                memory_cut_off,
                cpu_cut_off,
                kills,
                ..Day::default()
            },
        ));
        if time >= self.latest.0 {
            let known = |cpu: Option<u64>, memory: Option<u64>| {
                [(Resource::Cpu, cpu), (Resource::Memory, memory)]
                    .into_iter()
                    .filter_map(|(of, it)| Some((of, it?)))
            };
            let limits =
                known(cpu_limit, memory_limit).map(|(of, it)| (of, Limit::At(it))).collect();
            self.latest =
                (time, Size { requests: known(cpu_request, memory_request).collect(), limits });
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str = "seconds,cpu_millicores,memory_bytes\n0,10.5,100\n60,30,300\n120,20,200\n";

    #[test]
    fn a_file_as_people_save_it_reads_like_a_clean_one() {
        let saved = [
            "\u{feff}seconds;cpu_millicores;memory_bytes\r\n120;20;200\r\n;;\r\n\r\n0;10,5;1,0E+02\r\n60;30;300",
            "\n\nsep=,\n Memory_Bytes , \"SECONDS\",note,cpu_millicores,\n100, 0,a,10.5,\n\"300\",60,\"b,\nc\",30,\n200,120,,20,\n",
            "seconds\tcpu_millicores\tmemory_bytes\r0\t10.5\t100\r60\t30\t300\r120\t20\t200\r",
        ];
        let clean = parse(CLEAN.as_bytes()).unwrap().days;
        assert_eq!(
            (clean[0].need, clean[0].cpu, clean[0].observed.0),
            (Some(300), Some(30), 180_000_000_000)
        );
        for text in saved {
            assert_eq!(parse(text.as_bytes()).unwrap().days, clean, "{text}");
        }
    }

    #[test]
    fn a_mistake_gets_its_line_and_its_cause() {
        let cases: [(&[u8], _); 7] = [
            (b"", "line 1: there is no header"),
            (b"\n0,1,2\n", "line 2: there is no column seconds"),
            (b"\xff\xfes\0e\0", "line 1: it is in another encoding"),
            (b"seconds,cpu_millicores,memory_bytes\n0,,\n", "line 2: there are no readings"),
            (b"\nseconds,cpu_millicores,memory_bytes\n0,1,2\n1,0,5,7\n", "line 4: it has 4 fields"),
            (
                b"seconds;cpu_millicores;memory_bytes\r\n0;1;2\r\n\r\n1;1;1.024.000\r\n",
                "line 4: memory_bytes cannot be `1.024.000`",
            ),
            (
                b"seconds,cpu_millicores,memory_bytes\n0,-1,NaN\n",
                "line 2: cpu_millicores cannot be `-1`",
            ),
        ];
        for (text, expected) in cases {
            let error = parse(text).unwrap_err().to_string();
            assert!(error.starts_with(expected), "{error}");
        }
    }

    #[test]
    fn an_empty_cell_is_unknown_and_the_need_stands_for_the_usage() {
        let day =
            parse("seconds,cpu_millicores,memory_bytes,memory_need_bytes\n0,,900,40\n".as_bytes())
                .unwrap()
                .days[0];
        assert_eq!((day.cpu, day.need), (None, Some(40)));
    }
}
