//! Who holds a container to its memory limit.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "mode", rename_all = "lowercase")]
pub enum Enforcement {
    /// The kernel.
    #[default]
    Strict,
}
