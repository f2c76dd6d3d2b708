//! Picks a batch that scores well and is also diverse, so that the model learns more from it.

use rustc_hash::FxHashSet;

use crate::score_cache::ScoredConfig;

/// The score that a candidate gains if every one of its knobs has a value new to the batch.
const NOVELTY_BONUS: f32 = 4.0;

/// Greedily maximises the sum of the scores plus a reward for each knob value covered.
pub fn select(mut candidates: Vec<ScoredConfig>, count: usize) -> Vec<ScoredConfig> {
    let mut covered = FxHashSet::default();
    let mut pick = || {
        let objective = |ScoredConfig { config, score, .. }: &ScoredConfig| {
            let settings = config.iter().copied().enumerate();
            let new = settings.filter(|setting| !covered.contains(setting)).count();
            score + NOVELTY_BONUS * new as f32 / config.len().max(1) as f32
        };
        let objectives = candidates.iter().map(objective).enumerate();
        let (best, _) = objectives.min_by(|(_, a), (_, b)| b.total_cmp(a))?;
        let chosen = candidates.remove(best);
        covered.extend(chosen.config.iter().copied().enumerate());
        Some(chosen)
    };
    (0..count).map_while(|_| pick()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variety_outweighs_a_small_loss_of_score_but_not_a_large_one() {
        let scored: [(&[u16], f32); 4] =
            [(&[0, 0, 0], 9.0), (&[0, 0, 1], 8.9), (&[1, 1, 2], 8.5), (&[2, 2, 3], 1.0)];
        let candidates = (0..).zip(scored);
        let candidates =
            candidates.map(|(schedule, (config, score))| ScoredConfig { config, schedule, score });
        let chosen = select(candidates.collect(), 3);
        assert_eq!(chosen.iter().map(|each| each.schedule).collect::<Vec<_>>(), [0, 2, 1]);
    }
}
