//! What the commands that read the recording share: their times, and how a name is looked up.

use anyhow::{Result, anyhow};
use jiff::Timestamp;

use super::flags::Globals;
use super::names::{self, Called};
use super::{output, past, values};
use crate::answers::{Kept, Question};
use crate::api::{Client, ClientError};
use crate::recording::MINUTE;

/// How many of the cgroups that have had a name fit in a request.
const MAX_CGROUPS: usize = 20;

// They are text here, so that a mistake can be answered with what there is.
#[derive(clap::Args)]
pub struct Period {
    /// From this time: 2h (ago), 14:00, 2026-03-01 or 2026-03-01T14:00:00Z [default: its last hour]
    #[arg(long, value_name = "TIME")]
    pub since: Option<String>,
    /// Until this time [default: now]
    #[arg(long, value_name = "TIME")]
    pub until: Option<String>,
}

pub async fn time(globals: &Globals, flag: &str, text: Option<&str>) -> Result<Option<Timestamp>> {
    let Some(text) = text else { return Ok(None) };
    let hint = match values::time(text) {
        Ok(time) => return Ok(Some(time)),
        Err(hint) => hint,
    };
    let kept = past::ask(globals, async |client| client.kept().await).await?;
    Err(anyhow!("{flag} cannot be {text:?}: {hint}. {kept}"))
}

impl Period {
    pub async fn question(&self, globals: &Globals) -> Result<Question> {
        let since = time(globals, "--since", self.since.as_deref()).await?;
        let until = time(globals, "--until", self.until.as_deref()).await?;
        Ok(Question { since, until, ..Question::default() })
    }
}

/// Asks about `name`, and leaves it in the `question`. The recording knows most names at once. For a
/// cgroup that it has missed, the records are searched.
pub async fn about<T>(
    globals: &Globals,
    name: Option<&Called>,
    question: &mut Question,
    ask: impl AsyncFn(Client, &Question) -> Result<T, ClientError>,
) -> Result<T> {
    if let Some(Called::Name(name)) = name {
        let by_name = Question { name: Some(name.clone()), ..question.clone() };
        match past::ask(globals, async |client| ask(client, &by_name).await).await {
            Err(error) if matches!(error.downcast_ref(), Some(ClientError::NotFound(_))) => {}
            answer => {
                *question = by_name;
                return answer;
            }
        }
    }
    question.cgroups = names::living_or_ended(globals, name.cloned().as_slice()).await?;
    question.cgroups.truncate(MAX_CGROUPS);
    past::ask(globals, async |client| ask(client, question).await).await
}

pub fn remark_if_cut(question: &Question, kept: Kept) {
    let is_cut = |(since, range): (Timestamp, crate::recording::Period)| {
        since.as_millisecond() < range.from - MINUTE
    };
    if question.since.zip(kept.range).is_some_and(is_cut) {
        output::remark(format_args!("note: that reaches further back than what is kept. {kept}"));
    }
}
