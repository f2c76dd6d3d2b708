//! A solver for partitioned Boolean quadratic problems (PBQP). It picks one choice for each
//! variable so as to minimize the sum of the costs on variables and on pairs of them.
//!
//! A variable with one neighbour is folded into that neighbour, which along a chain is dynamic
//! programming. One with two neighbours is folded into the edge between them. Both reductions are
//! exact, and they suffice for chains, trees and nested branches. When neither applies, the
//! variable with the most neighbours is fixed greedily.

use std::collections::{BTreeMap, BTreeSet};

/// The costs on an edge, indexed by the choice of one variable and then by that of the other.
type Matrix = Vec<Vec<f64>>;

#[derive(Clone, Default)]
pub struct Pbqp {
    costs: Vec<Vec<f64>>,
    /// Each edge is kept at both of its ends, with that end's choices as rows.
    edges: Vec<BTreeMap<usize, Matrix>>,
}

/// A variable's costs and edges at the time that it was removed from the problem.
struct Removed {
    variable: usize,
    costs: Vec<f64>,
    edges: BTreeMap<usize, Matrix>,
}

impl Removed {
    /// The variable's best choice and its cost, given the choices of its neighbours.
    fn best(&self, choice_of: impl Fn(usize) -> usize) -> (usize, f64) {
        let total = |choice: usize| {
            let shared = self.edges.iter().map(|(&other, matrix)| matrix[choice][choice_of(other)]);
            self.costs[choice] + shared.sum::<f64>()
        };
        cheapest((0..self.costs.len()).map(total))
    }
}

/// The position and value of the least cost. The first wins a tie.
fn cheapest(costs: impl Iterator<Item = f64>) -> (usize, f64) {
    costs.enumerate().min_by(|(_, a), (_, b)| a.total_cmp(b)).expect("a variable has a choice")
}

impl Pbqp {
    /// Variables are numbered in the order that they are added.
    pub fn add_variable(&mut self, costs: Vec<f64>) {
        self.costs.push(costs);
        self.edges.push(BTreeMap::new());
    }

    /// Adds to the costs of each pair of choices of two different variables.
    pub fn add_edge(&mut self, a: usize, b: usize, cost: impl Fn(usize, usize) -> f64) {
        for (end, other) in [(a, b), (b, a)] {
            let zeros = vec![vec![0.0; self.costs[other].len()]; self.costs[end].len()];
            for (row, entries) in
                self.edges[end].entry(other).or_insert(zeros).iter_mut().enumerate()
            {
                for (column, entry) in entries.iter_mut().enumerate() {
                    *entry += if end == a { cost(row, column) } else { cost(column, row) };
                }
            }
        }
    }

    /// Returns the choice for each variable.
    pub fn solve(mut self) -> Vec<usize> {
        let by_degree = |variable: usize| (self.edges[variable].len(), variable);
        let mut queue: BTreeSet<_> = (0..self.costs.len()).map(by_degree).collect();
        let mut stack = Vec::new();
        while let Some(&(degree, sparsest)) = queue.first() {
            let busiest = queue.last().map_or(sparsest, |&(_, last)| last);
            let variable = if degree <= 2 { sparsest } else { busiest };
            let neighbours: Vec<usize> = self.edges[variable].keys().copied().collect();
            for &touched in neighbours.iter().chain([&variable]) {
                queue.remove(&(self.edges[touched].len(), touched));
            }
            stack.push(self.remove(variable, &neighbours));
            queue.extend(neighbours.into_iter().map(|other| (self.edges[other].len(), other)));
        }
        let mut choices = vec![0; self.costs.len()];
        for removed in stack.iter().rev() {
            choices[removed.variable] = removed.best(|other| choices[other]).0;
        }
        choices
    }

    /// Removes a variable, and folds its costs into those of its neighbours.
    fn remove(&mut self, variable: usize, neighbours: &[usize]) -> Removed {
        neighbours.iter().for_each(|&other| _ = self.edges[other].remove(&variable));
        let (costs, edges) =
            (self.costs[variable].clone(), std::mem::take(&mut self.edges[variable]));
        let removed = Removed { variable, costs, edges };
        match *neighbours {
            [] => {}
            [only] => {
                for (choice, cost) in self.costs[only].iter_mut().enumerate() {
                    *cost += removed.best(|_| choice).1;
                }
            }
            [a, b] => {
                self.add_edge(a, b, |x, y| removed.best(|other| if other == a { x } else { y }).1)
            }
            _ => self.fix_greedily(&removed),
        }
        removed
    }

    /// Fixes the variable at the choice that would be best if its neighbours had no other edges.
    fn fix_greedily(&mut self, Removed { costs, edges, .. }: &Removed) {
        let lower_bound = |choice: usize| {
            let best_with = |(&other, matrix): (&usize, &Matrix)| {
                cheapest(matrix[choice].iter().zip(&self.costs[other]).map(|(a, b)| a + b)).1
            };
            costs[choice] + edges.iter().map(best_with).sum::<f64>()
        };
        let (choice, _) = cheapest((0..costs.len()).map(lower_bound));
        for (&other, matrix) in edges {
            self.costs[other]
                .iter_mut()
                .zip(&matrix[choice])
                .for_each(|(cost, more)| *cost += more);
        }
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    impl Pbqp {
        fn total(&self, choices: &[usize]) -> f64 {
            let cost_at = |at: usize| {
                let shared = self.edges[at].range(..at).map(|(&to, m)| m[choices[at]][choices[to]]);
                self.costs[at][choices[at]] + shared.sum::<f64>()
            };
            (0..choices.len()).map(cost_at).sum()
        }
    }

    /// The ratio of the solver's total cost to the optimum, for random costs on these edges.
    fn excess(edges: &[(usize, usize)], rng: &mut Rng) -> f64 {
        let mut problem = Pbqp::default();
        for _ in 0..=edges.iter().map(|&(a, b)| a.max(b)).max().unwrap() {
            problem.add_variable((0..rng.usize(1..=3)).map(|_| rng.f64()).collect());
        }
        for &(a, b) in edges {
            let costs: [f64; 9] = std::array::from_fn(|_| rng.f64());
            problem.add_edge(a, b, |x, y| costs[3 * x + y]);
        }
        let all = problem.costs.iter().fold(vec![Vec::new()], |all, costs| {
            let with =
                |choice| all.iter().map(move |prefix: &Vec<_>| [&prefix[..], &[choice]].concat());
            (0..costs.len()).flat_map(with).collect()
        });
        problem.total(&problem.clone().solve())
            / cheapest(all.iter().map(|choices| problem.total(choices))).1
    }

    #[test]
    fn chains_and_nested_branches_are_solved_exactly() {
        let mut rng = Rng::with_seed(1);
        for _ in 0..300 {
            // Each new variable cuts an edge in two, bypasses one, or hangs from its end.
            let mut edges = vec![(0, 1)];
            for new in 2..rng.usize(2..9) {
                let at = rng.usize(..edges.len());
                let (kind, (a, b)) = (rng.u8(..3), edges[at]);
                edges.push((a, new));
                edges.extend((kind > 0).then_some((new, b)));
                if kind == 1 {
                    edges.remove(at);
                }
            }
            assert!(excess(&edges, &mut rng) < 1.0 + 1e-12, "{edges:?}");
        }
    }

    #[test]
    fn dense_graphs_are_solved_nearly() {
        let (mut rng, pairs) =
            (Rng::with_seed(2), (0..7).flat_map(|a| (0..a).map(move |b| (a, b))));
        let edges: Vec<_> = pairs.collect();
        let mean = (0..200).map(|_| excess(&edges, &mut rng)).sum::<f64>() / 200.0;
        assert!((1.0 - 1e-12..1.05).contains(&mean), "{mean}");
    }
}
