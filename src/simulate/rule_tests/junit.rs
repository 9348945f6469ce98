//! The results as JUnit XML, which CI systems show test by test.

use std::fmt::Write;

use super::runner::TestResult;
use crate::simulate::xml::escape;

/// One suite for each file of tests.
pub fn write(results: &[TestResult<'_>]) -> String {
    let counts = |results: &[TestResult<'_>]| {
        let failures = results.iter().filter(|result| result.failure.is_some()).count();
        format!(r#"tests="{}" failures="{failures}" errors="0""#, results.len())
    };
    let mut xml = format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites name=\"weir\" {}>\n",
        counts(results)
    );
    for suite in results.chunk_by(|one, next| one.test.location.source == next.test.location.source) {
        let file = escape(&suite[0].test.location.source);
        let _ = writeln!(xml, r#"  <testsuite name="{file}" {}>"#, counts(suite));
        for TestResult { test, failure, .. } in suite {
            let (name, domain, line) =
                (escape(&test.name), escape(&test.domain), test.location.line.unwrap_or(1));
            let _ = write!(
                xml,
                r#"    <testcase name="{name}" classname="{domain}" file="{file}" line="{line}""#
            );
            let _ = match failure {
                None => writeln!(xml, "/>"),
                Some(failure) => {
                    let lines: Vec<String> = failure.to_string().lines().map(escape).collect();
                    let (message, text) = (escape(&failure.summary), lines.join("\n"));
                    writeln!(xml, ">\n      <failure message=\"{message}\">{text}</failure>\n    </testcase>")
                }
            };
        }
        xml += "  </testsuite>\n";
    }
    xml + "</testsuites>\n"
}
