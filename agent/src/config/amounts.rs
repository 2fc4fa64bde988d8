//! Tables of amounts, such as `{ cpu = 2, memory = "1Gi" }`.

use std::collections::BTreeMap;

use cgwarden_common::model::{Amount, Resources, Size};
use serde::Deserialize;
use toml::{Spanned, Value};

use super::{Mistake, scalars};
use crate::policy::check_size;

#[derive(Default, Deserialize)]
pub struct Table(BTreeMap<Spanned<String>, Value>);

impl Table {
    /// Reads the amounts. `as_size` says what they stand for, so that one which the kernel would
    /// not take is reported on its own line.
    pub fn read<A: Amount>(
        &self,
        as_size: impl Fn(Resources<A>) -> Size,
    ) -> Result<Resources<A>, Mistake> {
        let mut amounts = Resources::default();
        for (name, value) in &self.0 {
            let text = scalars::text(value);
            amounts
                .insert_parsed(name.get_ref(), &text)
                .map_err(|error| Mistake::at(name, error))?;
            check_size(&as_size(amounts.clone())).map_err(|refusal| Mistake::at(name, refusal))?;
        }
        Ok(amounts)
    }
}
