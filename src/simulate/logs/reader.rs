//! Reads logs line by line, finds the format of each, and holds requests back to put them in order.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use flate2::read::MultiGzDecoder;

use super::formats::{self, LineError};
use super::progress::Progress;
use super::record::{LoggedRequest, Reading};
use super::sample::{Sample, shown};
use super::summary::{LogSummary, Skip};
use super::translate::{Arrival, Parsed, Translator};
use crate::algorithm::Micros;
use crate::failure::Failure;
use crate::input;
use crate::simulate::arrivals::{TimeReader, not_a_time};

const MAX_LINE_BYTES: u64 = 1 << 20;
const MAX_SERVICES_NAMED: usize = 5;
const FORMATS: &str = "A log has one request a line: in Envoy's default format, in the combined format, as a JSON object, \
                       or as TIME DOMAIN DESCRIPTOR... A JSON array becomes such lines with `jq -c '.[]'`.";

pub struct Logs<'a> {
    logs: Vec<Log>,
    pub(super) shared: Shared<'a>,
    has_given_any: bool,
}

/// What the logs of one run have in common.
pub(super) struct Shared<'a> {
    translator: Translator<'a>,
    reading: Reading<'a>,
    /// The services of Compose whose lines were requests.
    services: BTreeSet<String>,
    pub(super) summary: LogSummary,
    progress: Progress,
}

impl<'a> Logs<'a> {
    /// Each log holds back `reorder` lines, since a line is written when its request ends.
    pub fn open(
        paths: &[PathBuf],
        translator: Translator<'a>,
        reading: Reading<'a>,
        reorder: usize,
    ) -> Result<Self, Failure> {
        let logs = paths.iter().map(|path| Log::open(path, reorder)).collect::<Result<_, _>>()?;
        let size =
            |path: &PathBuf| Some(path.metadata().ok().filter(|it| it.is_file() && !is_packed(path))?.len());
        let progress = Progress::new(paths.iter().map(size).sum());
        let shared = Shared {
            translator,
            reading,
            services: BTreeSet::new(),
            summary: LogSummary::default(),
            progress,
        };
        Ok(Self { logs, shared, has_given_any: false })
    }

    pub fn next_arrival(&mut self) -> Result<Option<Arrival>, Failure> {
        self.logs.iter_mut().try_for_each(|log| log.fill(&mut self.shared))?;
        let waiting = self.logs.iter_mut().filter_map(|log| Some((log.next_time()?, log)));
        let arrival = waiting.min_by_key(|(time, _)| *time).and_then(|(_, log)| log.take());
        self.has_given_any |= arrival.is_some();
        Ok(arrival)
    }

    /// Fails if no line had a descriptor, so that a log which was not understood cannot pass for one without refusals.
    pub fn finish(self) -> Result<LogSummary, Failure> {
        let Shared { translator, mut summary, services, .. } = self.shared;
        summary.notes = translator.notes();
        if services.len() > 1 {
            let services = Vec::from_iter(services).join(", ");
            let fix = "A request that passed several counts for each; name only the proxy to `docker compose logs`.";
            summary.notes.push(format!("The requests come from several services: {services}. {fix}"));
        }
        if !self.has_given_any && summary.skipped.contains_key(&Skip::Format) {
            summary.notes.push(FORMATS.to_owned());
        }
        if !self.has_given_any || translator.has_made_nothing() {
            return Err(format!("there are no requests to replay\n{summary}").trim_end().into());
        }
        Ok(summary)
    }
}

#[derive(Clone, Copy)]
enum Format {
    Json,
    Envoy,
    Combined,
    Requests,
}

struct Log {
    name: String,
    /// `None` after the end.
    reader: Option<Box<dyn BufRead>>,
    line: Vec<u8>,
    line_number: u64,
    /// The format of the first line that had one. Other programs' lines in the same file are skipped.
    format: Option<Format>,
    times: TimeReader,
    /// Keyed by time and then by line.
    held: BTreeMap<(Micros, u64), Arrival>,
    max_held: usize,
    last_given: Micros,
}

fn is_packed(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "gz")
}

impl Log {
    fn open(path: &Path, reorder: usize) -> Result<Self, Failure> {
        let name = input::name(path);
        let input = input::open(path).map_err(|cause| format!("{name}: {cause}"))?;
        let input = if is_packed(path) { Box::new(MultiGzDecoder::new(input)) } else { input };
        Ok(Self {
            name,
            reader: Some(Box::new(BufReader::with_capacity(1 << 16, input::decode(input)))),
            line: Vec::new(),
            line_number: 0,
            format: None,
            times: TimeReader::default(),
            held: BTreeMap::new(),
            max_held: reorder.max(1),
            last_given: 0,
        })
    }

    fn next_time(&self) -> Option<Micros> {
        self.held.first_key_value().map(|((time, _), _)| *time)
    }

    /// The earliest of the requests that are held.
    fn take(&mut self) -> Option<Arrival> {
        let (_, arrival) = self.held.pop_first()?;
        self.last_given = arrival.time;
        Some(arrival)
    }

    /// Reads until enough requests are held, or the log ends.
    fn fill(&mut self, shared: &mut Shared<'_>) -> Result<(), Failure> {
        while self.held.len() < self.max_held
            && let Some(length) = self.read_line().map_err(|cause| format!("{}: {cause}", self.name))?
        {
            shared.progress.count_line(length);
            if matches!(self.line.trim_ascii_start(), [] | [b'#', ..]) {
                continue;
            }
            shared.summary.lines += 1;
            let parsed = if length > self.line.len() { Err(Skip::TooLong) } else { self.parse(shared)? };
            let place = || format!("{}:{}", self.name, self.line_number);
            match parsed {
                // To replay it now would crowd requests together that were not.
                Ok((arrival, _)) if arrival.time < self.last_given => {
                    shared.summary.skip(Skip::OutOfOrder, place)
                }
                Ok((arrival, has_429)) => {
                    shared.summary.logged_429 += u64::from(has_429);
                    self.held.insert((arrival.time, self.line_number), arrival);
                }
                Err(reason) => shared.summary.skip(reason, place),
            }
        }
        Ok(())
    }

    /// Puts the next line in `line`, or its start if it is too long. Returns its whole length.
    fn read_line(&mut self) -> io::Result<Option<usize>> {
        let Some(reader) = &mut self.reader else { return Ok(None) };
        self.line.clear();
        self.line_number += 1;
        let mut length = reader.take(MAX_LINE_BYTES).read_until(b'\n', &mut self.line)?;
        if length == 0 {
            self.reader = None;
            return Ok(None);
        }
        if length as u64 == MAX_LINE_BYTES && !self.line.ends_with(b"\n") {
            length += reader.skip_until(b'\n')?;
        }
        Ok(Some(length))
    }

    fn parse(&mut self, shared: &mut Shared<'_>) -> Result<Parsed, Failure> {
        if self.line.trim_ascii().contains(&b'\r') {
            return Ok(Err(Skip::CarriageReturn));
        }
        formats::remove_colours(&mut self.line);
        if let Some(inner) = formats::inside_docker_record(&self.line) {
            self.line = inner.into_bytes();
        }
        if let Some(format) = self.format {
            return self.parse_as(format, shared);
        }
        for format in [Format::Json, Format::Envoy, Format::Combined, Format::Requests] {
            match self.parse_as(format, shared)? {
                Err(Skip::Format) => {}
                parsed => {
                    self.format = parsed.is_ok().then_some(format);
                    return Ok(parsed);
                }
            }
        }
        Ok(Err(Skip::Format))
    }

    fn parse_as(&mut self, format: Format, shared: &mut Shared<'_>) -> Result<Parsed, Failure> {
        let line =
            self.line.strip_prefix(input::BYTE_ORDER_MARK.as_bytes()).unwrap_or(&self.line).trim_ascii();
        let record = match format {
            Format::Json => formats::json(line),
            Format::Envoy => formats::envoy(line),
            Format::Combined => formats::combined(line),
            Format::Requests => {
                return match formats::request(line, &mut self.times) {
                    Ok((time, request)) => {
                        Ok(Ok((Arrival { time, request, under_old_rules: None, duration: None }, false)))
                    }
                    Err(LineError::Skip(reason)) => Ok(Err(reason)),
                    Err(LineError::NotATime(text)) => Err(not_a_time(&self.name, self.line_number, &text)),
                };
            }
        };
        let Some(record) = record else { return Ok(Err(Skip::Format)) };
        if !record.is_request() {
            return Ok(Err(Skip::NotHttp));
        }
        let logged = LoggedRequest { record: &record, reading: shared.reading };
        let parsed = shared.translator.translate(&logged, &self.name)?;
        if let Ok((arrival, _)) = &parsed {
            if shared.summary.samples.iter().all(|sample| sample.format != record.writer.format()) {
                let place = format!("{}:{}", self.name, self.line_number);
                shared.summary.samples.push(Sample::new(place, &logged, &arrival.request));
            }
            let service =
                formats::compose_service(line).filter(|_| shared.services.len() < MAX_SERVICES_NAMED);
            shared.services.extend(service.map(|name| shown(name.as_bytes())));
        }
        Ok(parsed)
    }
}
