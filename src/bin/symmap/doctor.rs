//! `symmap doctor`: one report for the job.

use std::fmt::Write as _;
use std::io::Write as _;
use std::process::ExitCode;
use std::time::Duration;

use serde_json::{Value, json};

use crate::examination::{self, Interruption};
use crate::launcher::{self, FIRST_PROCESS_GRACE};
use crate::library::Library;

/// Examines this process, and prints the report on PE 0. Another PE prints only if its own examination was interrupted. `limit` is
/// the time for each check.
pub fn run(as_json: bool, limit: Duration) -> ExitCode {
    let mut findings = Vec::new();
    let is_complete = examine(limit, &mut findings);
    let transport = findings.iter().find(|finding| finding["check"] == "transport").map(|it| it["facts"].clone());
    let fact = |name| transport.as_ref()?[name].as_u64();
    let pe = launcher::rank().or(fact("pe")).unwrap_or(0);
    if let (Some(1), Some((_, processes @ 2..))) = (fact("pes"), launcher::size()) {
        findings.push(finding("launcher", "failed", launcher::mismatch(processes), json!({})));
    }
    if pe != 0 {
        // PE 0 reports for all, and a failing status from here would make the launcher end it before it has.
        if is_complete {
            return ExitCode::SUCCESS;
        }
        std::thread::sleep(FIRST_PROCESS_GRACE);
    }
    let is_ok = !findings.iter().any(has_failed);
    let report = if as_json {
        format!("{:#}\n", json!({ "version": env!("CARGO_PKG_VERSION"), "pe": pe, "ok": is_ok, "checks": findings }))
    } else {
        as_text(&findings, pe, is_ok)
    };
    let is_printed = std::io::stdout().write_all(report.as_bytes()).is_ok();
    if is_ok && is_printed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Finds the library and runs the examination, adding to `findings`. Returns whether the examination reached its end.
fn examine(limit: Duration, findings: &mut Vec<Value>) -> bool {
    let result = Library::find().map_err(|why| Interruption { check: "library".into(), why }).and_then(|library| {
        let path = library.path.to_string_lossy();
        findings.push(finding("library", "ok", path.to_string(), json!({ "path": path })));
        examination::watch(limit, |finding| findings.push(finding))
    });
    let Err(Interruption { check, why }) = result else { return true };
    // The examination stops by itself after a failure that it has explained.
    if !findings.last().is_some_and(|last| last["check"] == check && has_failed(last)) {
        findings.retain(|finding| finding["check"] != check);
        findings.push(finding(&check, "failed", why, json!({})));
    }
    false
}

/// A finding, in the form in which the library's `doctor` module sends them.
fn finding(check: &str, status: &str, text: String, facts: Value) -> Value {
    json!({ "check": check, "status": status, "text": text, "facts": facts })
}

fn has_failed(finding: &Value) -> bool {
    finding["status"] == "failed"
}

/// The report for people: a heading, a row for each finding, and a conclusion.
fn as_text(findings: &[Value], pe: u64, is_ok: bool) -> String {
    let mut text = format!("symmap {}, as PE {pe} finds it\n", env!("CARGO_PKG_VERSION"));
    for finding in findings {
        let field = |name| finding[name].as_str().unwrap_or_default();
        let heading = format!("  {:<8}{:<14}", field("status"), field("check"));
        let lines = field("text").replace('\n', &format!("\n{}", " ".repeat(heading.len())));
        let _ = writeln!(text, "{heading}{lines}");
    }
    text + if is_ok { "symmap works here.\n" } else { "symmap is not shown to work here. See what failed, above.\n" }
}
