//! How far apart two sizes of one operator are, from the text that the database has of each.

use std::cmp::Ordering;

use tunesmith_store::TaskText;

/// Two sizes count as nearby if no number in them differs by more than this factor.
pub const NEARBY_FACTOR: i64 = 2;

#[derive(Debug, PartialEq)]
pub struct ShapeDistance {
    /// The sum of the logarithms of the numbers' ratios.
    pub distance: f64,
    /// Whether the weights have the same shapes. If so, both are the same layer at another length,
    /// batch size or resolution.
    pub has_same_weights: bool,
}

impl ShapeDistance {
    /// Returns `None` unless the two texts differ only in numbers, and in none by more than a
    /// factor of `farthest`.
    pub fn between(first: &TaskText, second: &TaskText, farthest: f64) -> Option<Self> {
        let [a, b] = [first, second].map(|text| words(&text.expression));
        if a.len() != b.len() || first.layouts != second.layouts {
            return None;
        }
        let (mut total, mut has_same_weights, mut is_in_weight) = (0.0, true, false);
        for (word, other) in a.iter().zip(&b) {
            is_in_weight = *word == "const" || (is_in_weight && !word.contains(']'));
            if word != other {
                let [word, other] = [word.parse::<f64>().ok()?, other.parse::<f64>().ok()?];
                let ratio = word.max(other) / word.min(other);
                (ratio <= farthest).then_some(())?;
                total += ratio.ln();
                has_same_weights &= !is_in_weight;
            }
        }
        Some(Self { distance: total, has_same_weights })
    }

    /// Sorts those with the same weights first, and then by distance.
    pub fn order(&self, other: &Self) -> Ordering {
        let by_weights = other.has_same_weights.cmp(&self.has_same_weights);
        by_weights.then(self.distance.total_cmp(&other.distance))
    }
}

/// Splits text into names, numbers, and the runs of punctuation between them.
fn words(text: &str) -> Vec<&str> {
    let is_in_word = |byte: &u8| byte.is_ascii_alphanumeric() || b"._".contains(byte);
    let chunks = text.as_bytes().chunk_by(|a, b| is_in_word(a) == is_in_word(b));
    chunks.filter_map(|chunk| str::from_utf8(chunk).ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_sizes_may_differ() {
        let text = |rows: i64, depth: i64, tensor: &str| TaskText {
            expression: format!(
                "def f(X0: f32[{rows}, {depth}], W0: const f32[{depth}]) -> Y0 {{
                    Y0[i < {rows}] = sum[r < {depth}]({tensor}[i, r] * W0[r])
                }}"
            ),
            layouts: String::new(),
        };
        let to = |other| ShapeDistance::between(&text(100, 64, "X0"), &other, NEARBY_FACTOR as f64);
        let twice = ShapeDistance { distance: 2.0 * 2f64.ln(), has_same_weights: true };
        assert_eq!(to(text(200, 64, "X0")), Some(twice));
        assert!(!to(text(100, 96, "X0")).unwrap().has_same_weights);
        assert_eq!((to(text(49, 64, "X0")), to(text(100, 64, "X1"))), (None, None));
    }
}
