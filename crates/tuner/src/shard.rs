//! Shares a model's tasks among jobs that cannot talk to each other.

use tunesmith_compile::{Error, Result};

#[derive(Debug, PartialEq)]
pub struct Shard {
    /// For each task, whether this job tunes it.
    pub owns: Vec<bool>,
    /// Added to the search's seed. With more jobs than tasks, several jobs get the same task, and
    /// they must search differently.
    pub seed: u64,
}

impl Shard {
    /// `work` is each task's share of a call, or `None` for one that is not tuned. It must not come
    /// from timing, on which the jobs would disagree.
    pub fn new((part, parts): (usize, usize), work: &[Option<f64>]) -> Result<Self> {
        if parts == 0 || part > parts {
            return Err(Error::refused(format!("there is no shard {part} of {parts}")));
        }
        let mut tasks: Vec<_> =
            work.iter().enumerate().filter_map(|(at, &work)| Some((at, work?))).collect();
        tasks.sort_by(|(_, a), (_, b)| b.total_cmp(a));
        let (part, mut loads) = (part % parts, vec![0.0f64; parts.min(tasks.len()).max(1)]);
        let mut owns = vec![false; work.len()];
        for (task, work) in tasks {
            let lightest =
                (0..loads.len()).min_by(|&a, &b| loads[a].total_cmp(&loads[b])).unwrap_or(0);
            loads[lightest] += work.max(1.0);
            owns[task] = lightest == part % loads.len();
        }
        Ok(Self { owns, seed: (part / loads.len()) as u64 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_is_even_and_spare_jobs_get_other_seeds() {
        let work = [Some(3.0), None, Some(9.0), Some(5.0)];
        let shard = |part, parts| Shard::new((part, parts), &work).unwrap();
        assert_eq!(shard(0, 2).owns, [false, false, true, false]);
        assert_eq!(shard(1, 2).owns, [true, false, false, true]);
        assert_eq!(shard(2, 2), shard(0, 2));
        assert_eq!(shard(4, 8), Shard { seed: 1, ..shard(1, 8) });
        assert!(Shard::new((3, 2), &work).is_err());
    }
}
