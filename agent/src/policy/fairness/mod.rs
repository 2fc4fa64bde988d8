//! Who goes first, and who is entitled to how much. Every ratio is exact.

mod order;
mod shares;

pub use self::order::{Contender, Standing, dominant};
pub use self::shares::{Claim, fair_shares};
