//! Hashes that tell when two constants are the same, so that plans can share them.

use twox_hash::XxHash3_128;

/// Equal for constants with equal bytes, because they are made in one way from the same weights.
pub type Identity = u128;

/// That of what a `recipe` makes from other constants.
pub fn derived(recipe: &str, sources: impl IntoIterator<Item = Identity>) -> Identity {
    let mut bytes: Vec<u8> = recipe.len().to_le_bytes().into_iter().chain(recipe.bytes()).collect();
    bytes.extend(sources.into_iter().flat_map(Identity::to_le_bytes));
    XxHash3_128::oneshot(&bytes)
}
