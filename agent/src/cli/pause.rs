//! `cgwarden pause` and `cgwarden resume`.

use anyhow::Result;

use super::flags::Globals;
use super::session::Session;
use super::{Status, output};

pub async fn run(paused: bool, globals: &Globals) -> Result<Status> {
    let state = Session::controlling(globals, None).await?.client.set_paused(paused).await?;
    if globals.json {
        output::json_lines([state])?;
    } else if state.paused {
        output::line("control is paused: limits stay as they are until `cgwarden resume`")?;
    } else {
        output::line("control is on")?;
    }
    Ok(Status::Yes)
}
