//! A suggestion's report, as people read it.

use std::fmt;

use super::{Suggestion, ToolUse};
use crate::base::style::BOLD;
use crate::base::text::{self, join, plural, printable};

fn one_line(text: &str) -> String {
    text::one_line(text, 300)
}

fn joined(items: impl IntoIterator<Item = impl ToString>) -> String {
    printable(&join(items, ", "))
}

impl fmt::Display for ToolUse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let note = if self.granted == Some(false) { ", and not granted" } else { "" };
        writeln!(
            f,
            "{BOLD}{}{BOLD:#}  {}{note}",
            one_line(&self.name),
            plural(self.calls, "call")
        )?;
        let width =
            self.arguments.iter().map(|it| one_line(&it.name).chars().count()).max().unwrap_or(0);
        for argument in &self.arguments {
            writeln!(
                f,
                "  {:width$}  used     {}",
                one_line(&argument.name),
                one_line(&argument.used)
            )?;
            for granted in &argument.granted {
                writeln!(f, "  {:width$}  granted  {}", "", one_line(granted))?;
            }
        }
        if !self.unused_arguments.is_empty() {
            writeln!(f, "  never used: {}", joined(&self.unused_arguments))?;
        }
        writeln!(f)
    }
}

impl fmt::Display for Suggestion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.tools.iter().try_for_each(|tool| tool.fmt(f))?;
        let sql = &self.sql;
        let tables =
            sql.tables.iter().map(|(table, verbs)| format!("{} on {table}", joined(verbs)));
        let mut lines: Vec<_> = tables.collect();
        if !sql.functions.is_empty() {
            lines.push(format!("functions: {}", joined(&sql.functions)));
        }
        lines.extend(sql.statements.iter().map(|text| format!("other: {}", one_line(text))));
        let granted = self.sql_granted.iter().map(|it| {
            let used = match it.used.as_slice() {
                [] => "never used".into(),
                uses => format!("used for {}", joined(uses)),
            };
            format!("{} on {}: {used}", printable(&it.privilege), it.on)
        });
        for (title, lines) in [("SQL used", lines), ("SQL granted", granted.collect())] {
            if !lines.is_empty() {
                writeln!(f, "{BOLD}{title}{BOLD:#}\n  {}\n", lines.join("\n  "))?;
            }
        }
        match self.unused_tools.as_deref() {
            None => writeln!(f, "to compare with what is granted, give --policy or --tools")?,
            Some([]) => writeln!(f, "every granted tool was used")?,
            Some(unused) => {
                let names =
                    unused.iter().map(|name| if name == "*" { "any other tool" } else { name });
                writeln!(f, "granted, and never used: {}", joined(names))?;
            }
        }
        write!(f, "learnt from {}", plural(self.calls, "call"))?;
        if self.left_out > 0 {
            write!(f, ", leaving out {} denied, failed or from negative cases", self.left_out)?;
        }
        match self.denied_by_draft {
            0 => writeln!(f, "; the draft passes every one"),
            denied => writeln!(f, "; the draft denies {denied}"),
        }
    }
}
