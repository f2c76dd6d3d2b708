//! How far an operator's arithmetic may depart from a plain evaluation of its definition.

use serde::{Deserialize, Serialize};

/// Each `f32` addition may lose 2⁻²⁴ of the sum, so a chain this long stays within the promised 10⁻⁵.
pub const MAX_CHAIN: i64 = 160;

/// The rewrites of floating-point arithmetic that are allowed. Each level includes the earlier
/// ones.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub enum Numerics {
    /// Only the order of a sum's terms may change, and its products may be fused with it.
    Exact,
    /// Constants may be folded into weights, any multiply-add may be fused, and a sum of products
    /// may flush subnormals. An output element still depends only on its own terms.
    Direct,
    /// Allows regrouped products, and Winograd's algorithm, whose error spreads over a tile.
    #[default]
    Guarded,
    /// Allows Strassen's algorithm, whose error spreads over rows and columns.
    Loose,
    /// Allows a GPU's tensor cores to round the factors of `f32` products to 11 significant bits.
    Tf32,
}

impl Numerics {
    /// Whether every schedule must add up exactly the terms in the definition, which rules out
    /// Winograd's and Strassen's algorithms.
    pub fn keeps_terms(self) -> bool {
        self <= Self::Direct
    }
}
