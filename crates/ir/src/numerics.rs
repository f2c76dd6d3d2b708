//! How far an operator's arithmetic may depart from a plain evaluation of its definition.

use serde::{Deserialize, Serialize};

/// Each level allows what those before it do.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub enum Numerics {
    /// Only the order of a sum's terms may change, and its products may be fused with it.
    Exact,
    /// Constants may be folded into weights, any multiply-add fused, and a sum of products may drop
    /// subnormals. An output still depends on its own terms alone.
    Direct,
    /// Winograd's algorithm, whose error spreads over a tile, and regrouped products.
    #[default]
    Guarded,
    /// Strassen's algorithm, whose error spreads over rows and columns.
    Loose,
}

impl Numerics {
    /// Whether every schedule must add up the very terms of the definition.
    pub fn keeps_terms(self) -> bool {
        self <= Self::Direct
    }
}
