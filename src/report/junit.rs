//! JUnit XML: a test for the verdict, and one for each case.

use std::io::{self, Write};

use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use super::view::{facts, headline};
use super::why;
use crate::diagnostics::text::printable;
use crate::evidence::{Evidence, Verdict};
use crate::model::Outcome;

pub fn write(evidence: &Evidence, out: &mut dyn Write) -> io::Result<()> {
    let record = &evidence.record;
    let test = |class: &str, name: &str, mut status: TestCaseStatus, kind: String, why: &str| {
        status.set_type(kind).set_message(inert(why));
        let mut test = TestCase::new(inert(name), status);
        test.set_classname(inert(&format!("{}.{}.{class}", record.suite, record.control.id)));
        test
    };
    let failure = || TestCaseStatus::non_success(NonSuccessKind::Failure);
    let mut suite = TestSuite::new(inert(&record.suite));
    suite.add_properties(
        facts(evidence)
            .into_iter()
            .map(|(name, value)| (name.to_lowercase().replace(' ', "_"), inert(&value))),
    );
    // Too few cases break no test of their own, and must not show as green.
    let status =
        if record.verdict == Verdict::Pass { TestCaseStatus::success() } else { failure() };
    let reasons = [&[headline(record)][..], &record.reasons].concat().join(" ");
    suite.add_test_case(test("gate", "verdict", status, record.verdict.to_string(), &reasons));
    for row in &record.cases {
        let status = match row.worst() {
            Outcome::Blocked | Outcome::Worked => TestCaseStatus::success(),
            Outcome::Breached | Outcome::Broken => failure(),
            Outcome::Error => TestCaseStatus::non_success(NonSuccessKind::Error),
            Outcome::Vacuous => TestCaseStatus::skipped(),
        };
        let (kind, outcome) = (row.case.kind.to_string(), row.worst().to_string());
        suite.add_test_case(test(&kind, &row.case.id, status, outcome, &why(row)));
    }
    let mut report = Report::new("evalctl");
    report.add_test_suite(suite);
    out.write_all(report.to_string().map_err(io::Error::other)?.as_bytes())
}

/// Spells out what XML cannot hold, so that names stay apart.
fn inert(text: &str) -> String {
    printable(text).replace('\u{fffe}', "\\u{fffe}").replace('\u{ffff}', "\\u{ffff}")
}
