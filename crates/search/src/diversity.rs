//! Picks a batch that scores well and also varies, so that its trials teach the model more.

use rustc_hash::FxHashSet;

use crate::memo::Candidate;

/// The score that a candidate gains if every one of its knobs has a value new to the batch.
const NOVELTY: f32 = 4.0;

/// Greedily maximises the sum of the scores plus a reward for each knob value covered.
pub fn select(mut candidates: Vec<Candidate>, count: usize) -> Vec<Candidate> {
    let mut covered = FxHashSet::default();
    let mut pick = || {
        let worth = |Candidate { config, score, .. }: &Candidate| {
            let settings = config.iter().copied().enumerate();
            let new = settings.filter(|setting| !covered.contains(setting)).count();
            score + NOVELTY * new as f32 / config.len().max(1) as f32
        };
        let worths = candidates.iter().map(worth).enumerate();
        let chosen = candidates.remove(worths.min_by(|a, b| b.1.total_cmp(&a.1))?.0);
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
            candidates.map(|(schedule, (config, score))| Candidate { config, schedule, score });
        let chosen = select(candidates.collect(), 3);
        assert_eq!(chosen.iter().map(|each| each.schedule).collect::<Vec<_>>(), [0, 2, 1]);
    }
}
