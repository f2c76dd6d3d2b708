//! Hashes that tell when two constants are the same, so that plans can share them.

use twox_hash::XxHash3_128;

/// A constant's fingerprint. Constants that are computed in the same way from the same weights have
/// the same identity, and so the same bytes.
pub type Identity = u128;

/// The identity of the constant that the computation named `recipe` makes from `sources`.
pub fn derived_identity(recipe: &str, sources: impl IntoIterator<Item = Identity>) -> Identity {
    let mut bytes: Vec<u8> = recipe.len().to_le_bytes().into_iter().chain(recipe.bytes()).collect();
    bytes.extend(sources.into_iter().flat_map(Identity::to_le_bytes));
    XxHash3_128::oneshot(&bytes)
}
