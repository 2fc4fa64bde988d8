//! The `[metrics]` table.

use std::net::SocketAddr;
use std::str::FromStr;

use super::entry::Entry;

#[derive(Clone, Copy, Debug)]
pub struct Metrics {
    pub listen: Option<Listen>,
    /// Whether CPU and memory are also served under cAdvisor's names.
    pub cadvisor: bool,
    /// How many cgroups get series of their own.
    pub max_cgroups: usize,
}

impl Default for Metrics {
    fn default() -> Self {
        Self { listen: None, cadvisor: false, max_cgroups: 5_000 }
    }
}

/// Where TCP is served.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Listen {
    On(SocketAddr),
    Off,
}

impl FromStr for Listen {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim() {
            off if off.eq_ignore_ascii_case("off") => Ok(Self::Off),
            address => address.parse().map(Self::On).map_err(|_| {
                format!(
                    "`{address}` is not an IP address with a port. Write it as in 127.0.0.1:9747, \
                     0.0.0.0:9747 or [::]:9747, or write `off`"
                )
            }),
        }
    }
}

pub fn read(table: Entry) -> Metrics {
    let [listen, cadvisor, max_cgroups] = table.fields(["listen", "cadvisor", "max_cgroups"]);
    let usual = Metrics::default();
    Metrics {
        listen: listen.read(str::parse),
        cadvisor: cadvisor.flag().unwrap_or(usual.cadvisor),
        max_cgroups: max_cgroups.bounded(0..=1 << 20, str::parse).unwrap_or(usual.max_cgroups),
    }
}
