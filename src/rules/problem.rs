//! What is wrong with rules, and where.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

/// At most this many errors are listed, and as many warnings. The rest are only counted.
const MAX_LISTED: usize = 100;

/// Where something was written: a file or an xDS resource, and the line if there is one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Location {
    pub source: Arc<str>,
    pub line: Option<usize>,
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.source)?;
        self.line.map_or(Ok(()), |line| write!(f, ":{line}"))
    }
}

/// Where a mapping and its keys were written. The default suits a source without lines.
#[derive(Clone, Debug, Default)]
pub struct Origin {
    /// The file, if the mapping is an amendment's and so may end up in another source's rules.
    pub(super) source: Option<Arc<str>>,
    pub(super) line: Option<usize>,
    pub(super) key_lines: Vec<(&'static str, Option<usize>)>,
    /// The key that holds this mapping, and the index if that key holds a list.
    pub(super) parent: Option<(&'static str, Option<usize>)>,
    /// One of the keys could not be read. That error has been reported, so the errors that only follow
    /// from the key's absence are left out.
    pub damaged: bool,
}

impl Origin {
    pub fn line_of(&self, key: &str) -> Option<usize> {
        self.key_lines.iter().find(|(name, _)| *name == key).map_or(self.line, |(_, line)| *line)
    }

    /// Where the key was written, if in an amendment.
    pub(super) fn amendment(&self, key: &str) -> Option<Location> {
        self.source.clone().map(|source| Location { source, line: self.line_of(key) })
    }

    pub(super) fn field(&self, key: &str) -> String {
        match self.parent {
            Some((parent, Some(index))) => format!("{parent}[{index}].{key}"),
            Some((parent, None)) => format!("{parent}.{key}"),
            None => key.to_owned(),
        }
    }
}

/// Layout is no part of a rule set's version.
impl Hash for Origin {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub location: Location,
    /// The key at fault within its descriptor, such as `rate_limits[1].burst`.
    pub field: Option<String>,
    /// The cause and the fix.
    pub message: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.location, self.message)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Problems {
    pub listed: Vec<Problem>,
    pub unlisted: usize,
}

impl Problems {
    pub fn count(&self) -> usize {
        self.listed.len() + self.unlisted
    }

    pub fn add(&mut self, location: Location, message: String) {
        self.push(Problem { location, field: None, message });
    }

    fn push(&mut self, problem: Problem) {
        // An anchor's mistake is met again at each of its aliases.
        if self.listed.contains(&problem) {
            return;
        }
        if self.listed.len() < MAX_LISTED {
            self.listed.push(problem);
        } else {
            self.unlisted += 1;
        }
    }

    fn sorted(mut self) -> Self {
        self.listed.sort_by_key(|problem| (problem.location.source.clone(), problem.location.line));
        self
    }
}

/// Why rules were rejected. It displays as one line for each error.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LoadError {
    pub errors: Problems,
    pub warnings: Problems,
}

impl LoadError {
    /// An error about a whole file or folder.
    pub fn new(source: &str, message: impl Into<String>) -> Self {
        let mut report = Report::about(source);
        report.error_at(None, message);
        Self { errors: report.errors, warnings: report.warnings }
    }
}

impl fmt::Display for LoadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines: Vec<String> = self.errors.listed.iter().map(Problem::to_string).collect();
        f.write_str(&lines.join("\n"))?;
        match self.errors.unlisted {
            0 => Ok(()),
            more => write!(f, "\nand {more} more"),
        }
    }
}

impl std::error::Error for LoadError {}

/// Joins the problems of several loads.
impl FromIterator<Self> for LoadError {
    fn from_iter<I: IntoIterator<Item = Self>>(loads: I) -> Self {
        let mut all = Self { errors: Problems::default(), warnings: Problems::default() };
        for Self { errors, warnings } in loads {
            for (all, more) in [(&mut all.errors, errors), (&mut all.warnings, warnings)] {
                all.unlisted += more.unlisted;
                more.listed.into_iter().for_each(|problem| all.push(problem));
            }
        }
        all
    }
}

/// Collects problems, so that one run shows them all.
#[derive(Default)]
pub struct Report {
    /// The file or resource that is being read.
    pub source: Arc<str>,
    errors: Problems,
    warnings: Problems,
    /// The number of errors so far, repeats included. A step has failed if this rose while it ran.
    pub failures: usize,
    /// Each mapping that is read remembers its file.
    pub(super) marks_origins: bool,
}

impl Report {
    pub fn about(source: &str) -> Self {
        Self { source: source.into(), ..Self::default() }
    }

    pub fn location(&self, line: Option<usize>) -> Location {
        Location { source: self.source.clone(), line }
    }

    fn location_of(&self, origin: &Origin, key: &str) -> Location {
        origin.amendment(key).unwrap_or_else(|| self.location(origin.line_of(key)))
    }

    pub fn error(&mut self, origin: &Origin, key: &str, message: impl Into<String>) {
        self.failures += 1;
        let location = self.location_of(origin, key);
        self.errors.push(Problem { location, field: Some(origin.field(key)), message: message.into() });
    }

    pub fn error_at(&mut self, line: Option<usize>, message: impl Into<String>) {
        self.error_in(line, None, message);
    }

    pub fn error_in(&mut self, line: Option<usize>, field: Option<String>, message: impl Into<String>) {
        self.failures += 1;
        self.errors.push(Problem { location: self.location(line), field, message: message.into() });
    }

    pub fn warn(&mut self, origin: &Origin, key: &str, message: impl Into<String>) {
        self.warn_at(self.location_of(origin, key), message);
    }

    pub fn warn_at(&mut self, location: Location, message: impl Into<String>) {
        self.warnings.add(location, message.into());
    }

    /// Returns the warnings, or fails if any error was reported.
    pub fn finish(self) -> Result<Problems, LoadError> {
        let warnings = self.warnings.sorted();
        if self.failures == 0 {
            Ok(warnings)
        } else {
            Err(LoadError { errors: self.errors.sorted(), warnings })
        }
    }
}
