//! What an import has to say, and about which line.

use std::cell::RefCell;
use std::fmt::{self, Display};

use cgwarden_common::model::Printable;

#[derive(Debug, serde::Serialize)]
pub struct Remark {
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<usize>,
    message: String,
}

/// Always one line, so that it can be a comment.
impl Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = match (&self.file, self.line) {
            (Some(file), Some(line)) => format!("{file}:{line}: {}", self.message),
            (Some(file), None) => format!("{file}: {}", self.message),
            (None, _) => self.message.clone(),
        };
        Printable::from(&*text).fmt(f)
    }
}

#[derive(Default)]
pub struct Report {
    notes: RefCell<Vec<Remark>>,
    mistakes: RefCell<Vec<Remark>>,
}

impl Report {
    pub fn nowhere(&self) -> Place<'_> {
        Place { report: self, file: None, line: None }
    }

    pub fn at<'a>(&'a self, file: &'a str, line: Option<usize>) -> Place<'a> {
        Place { report: self, file: Some(file), line }
    }

    pub fn has_mistakes(&self) -> bool {
        !self.mistakes.borrow().is_empty()
    }

    /// The notes and the mistakes, each by file and line.
    pub fn finish(&self) -> (Vec<Remark>, Vec<Remark>) {
        let sorted = |mut remarks: Vec<Remark>| {
            remarks.sort_by(|a, b| (&a.file, a.line).cmp(&(&b.file, b.line)));
            remarks
        };
        (sorted(self.notes.take()), sorted(self.mistakes.take()))
    }
}

/// Something to make remarks about.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    report: &'a Report,
    file: Option<&'a str>,
    line: Option<usize>,
}

impl Place<'_> {
    pub fn note(self, message: impl Display) {
        self.report.notes.borrow_mut().push(self.remark(message));
    }

    pub fn leave_out(self, what: impl Display) {
        self.note(format_args!("not carried over: {what}"));
    }

    pub fn refuse(self, message: impl Display) {
        self.report.mistakes.borrow_mut().push(self.remark(message));
    }

    /// What `result` holds, unless that is a mistake, which is then reported here.
    pub fn accept<T>(self, result: Result<T, impl Display>) -> Option<T> {
        result.map_err(|mistake| self.refuse(mistake)).ok()
    }

    fn remark(self, message: impl Display) -> Remark {
        Remark { file: self.file.map(str::to_owned), line: self.line, message: message.to_string() }
    }
}
