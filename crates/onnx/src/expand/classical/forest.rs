//! Decision trees as tables, which every row walks in step for a fixed number of levels.
//!
//! Each test becomes `X[row, column] <= bound`, where a column is a feature or its negation. NaN
//! fails it, so the negation says which way a missing value goes. A test's two children have
//! neighbouring slots, the one for failure first:
//!
//! ```text
//! link = (slot - first child's slot) * stride + column
//! ```
//!
//! A leaf's link is 0 and its bound is NaN, so a walk that has reached it stays there.

use std::collections::HashMap;

use tunesmith_ir::{DType, Data, Number};

use crate::builder::int;
use crate::error::{Result, refuse, require};
use crate::expand::{Expansion, Wire};

/// The most levels in a tree. It also stops a file whose nodes form a cycle.
const MAX_DEPTH: usize = 512;
/// Trees are walked in groups of like depth, each with at least this many if there are enough.
const MIN_GROUP: usize = 32;

#[derive(Clone, Copy, PartialEq)]
pub enum Comparison {
    AtMost,
    Below,
    AtLeast,
    Above,
    /// Equal to one of the values.
    Among,
    Differs,
}

pub enum Node {
    /// What the leaf adds to some of the targets.
    Leaf(Vec<(usize, f64)>),
    Branch {
        feature: i64,
        comparison: Comparison,
        /// There is one, except for [`Comparison::Among`].
        values: Vec<f64>,
        is_missing_true: bool,
        /// The nodes for true, and for false.
        children: [usize; 2],
    },
}

#[derive(Clone, Copy, PartialEq)]
pub enum Aggregate {
    Sum,
    Average,
    Min,
    Max,
}

pub struct Forest {
    pub nodes: Vec<Node>,
    pub roots: Vec<usize>,
    pub targets: usize,
    /// The type of the leaves' weights, and of the scores.
    pub dtype: DType,
}

/// What a slot holds.
#[derive(Clone, Copy)]
enum Entry {
    /// A node that is a leaf, or one that adds nothing.
    Leaf(Option<usize>),
    Test {
        column: usize,
        bound: f64,
        first_child: usize,
    },
}

/// An entry, and the levels below it.
type Subtree = (Entry, usize);

#[derive(Default)]
struct Tables {
    slots: Vec<Entry>,
    /// Each column's feature, and whether it is negated.
    columns: HashMap<(i64, bool), usize>,
    /// The nodes of the current tree that have an entry, since a node may have several parents.
    built: HashMap<usize, Subtree>,
    /// The targets that the current tree adds to, each once. Two are enough to know.
    targets: Vec<usize>,
}

/// The largest number below this one. Nothing is at most the NaN that stands for none.
fn below(value: f64) -> f64 {
    if value == f64::NEG_INFINITY { f64::NAN } else { value.next_down() }
}

impl Tables {
    /// The test of whether a feature, or its negation, is at most `bound`.
    fn test(&mut self, column: (i64, bool), bound: f64, [yes, no]: [Subtree; 2]) -> Subtree {
        let next = self.columns.len();
        let (column, first_child) = (*self.columns.entry(column).or_insert(next), self.slots.len());
        self.slots.extend([no.0, yes.0]);
        (Entry::Test { column, bound, first_child }, 1 + yes.1.max(no.1))
    }

    /// The test of whether a feature is one of the sorted values, by binary search.
    fn among(&mut self, feature: i64, values: &[f64], [yes, no]: [Subtree; 2]) -> Subtree {
        let (low, high) = values.split_at(values.len().div_ceil(2));
        let Some(&last) = low.last() else { return no };
        let sides = match values {
            [only] => [self.test((feature, true), -only, [yes, no]), no],
            _ => [low, high].map(|half| self.among(feature, half, [yes, no])),
        };
        self.test((feature, false), last, sides)
    }

    fn subtree(&mut self, nodes: &[Node], at: usize, depth: usize) -> Result<Subtree> {
        require!(depth <= MAX_DEPTH, "a tree has a cycle, or more than {MAX_DEPTH} levels");
        if let Some(&known) = self.built.get(&at) {
            return Ok(known);
        }
        let (feature, comparison, values, is_missing_true, children) = match nodes.get(at) {
            None => refuse!("a tree refers to a node that it does not have"),
            Some(Node::Leaf(weights)) => {
                for (target, _) in weights {
                    let is_new = self.targets.len() < 2 && !self.targets.contains(target);
                    self.targets.extend(is_new.then_some(target));
                }
                return Ok((Entry::Leaf(Some(at)), 0));
            }
            Some(Node::Branch { feature, comparison, values, is_missing_true, children }) => {
                (*feature, *comparison, values, *is_missing_true, children)
            }
        };
        let yes = self.subtree(nodes, children[0], depth + 1)?;
        let no = self.subtree(nodes, children[1], depth + 1)?;
        let is_negated = matches!(comparison, Comparison::AtLeast | Comparison::Above);
        let subtree = match comparison {
            Comparison::Differs => self.among(feature, values, [no, yes]),
            Comparison::Among => {
                let mut sorted = values.clone();
                sorted.sort_by(f64::total_cmp);
                let found = self.among(feature, &sorted, [yes, no]);
                if is_missing_true {
                    self.test((feature, false), f64::INFINITY, [found, yes])
                } else {
                    found
                }
            }
            _ => {
                let bound = if is_negated { -values[0] } else { values[0] };
                let is_strict = matches!(comparison, Comparison::Below | Comparison::Above);
                match (is_missing_true, if is_strict { below(bound) } else { bound }) {
                    (false, bound) => self.test((feature, is_negated), bound, [yes, no]),
                    (true, bound) => {
                        let opposite = if bound.is_nan() { f64::INFINITY } else { below(-bound) };
                        self.test((feature, !is_negated), opposite, [no, yes])
                    }
                }
            }
        };
        self.built.insert(at, subtree);
        Ok(subtree)
    }

    /// Adds a tree. Returns its root's slot and its depth.
    fn add(&mut self, nodes: &[Node], root: usize) -> Result<(usize, usize)> {
        (self.built, self.targets) = Default::default();
        let (entry, depth) = self.subtree(nodes, root, 0)?;
        self.slots.push(entry);
        Ok((self.slots.len() - 1, depth))
    }

    /// The inputs of `WalkTrees` but the roots, and a number above every link.
    fn weights(&self, x: &mut Expansion) -> Result<([Wire; 4], i64)> {
        let mut columns = Vec::from_iter(self.columns.iter().map(|(&column, &at)| (at, column)));
        columns.sort_unstable();
        // The columns are the stride of the links, which a shift can then take apart.
        columns.resize(columns.len().next_power_of_two(), (0, (0, false)));
        let features = Vec::from_iter(columns.iter().map(|&(_, (feature, _))| feature));
        require!(features.iter().all(|&feature| feature >= 0), "a feature's number is negative");
        let signs = columns.iter().map(|&(_, (_, is_negated))| if is_negated { -1.0 } else { 1.0 });
        let signs = x.table("nodes_featureids", &[columns.len()], Data::F64(signs.collect()))?;
        let input = x.input(0);
        let input = x.op("tunesmith.AsFloat", &[input]);
        let rows = x.op_with("Flatten", &[input], &[int("axis", -1)]);
        let factors = [
            x.along("Gather", rows, &features, &[int("axis", 1)]),
            x.op("CastLike", &[signs, input]),
        ];

        let (stride, count) = (columns.len(), [self.slots.len()]);
        let fields = self.slots.iter().enumerate().map(|(slot, entry)| match *entry {
            Entry::Leaf(_) => Some((0, f64::NAN)),
            Entry::Test { column, bound, first_child } => {
                Some((i32::try_from((slot - first_child) * stride + column).ok()?, bound))
            }
        });
        let Some((links, bounds)) = fields.collect::<Option<(Vec<_>, Vec<_>)>>() else {
            refuse!("a tree's nodes times the features exceed the limit of 2^30")
        };
        // An `f32` is at most a bound exactly if it is at most this.
        let rounded_down = |&bound: &f64| match bound as f32 {
            near if f64::from(near) > bound => near.next_down(),
            near => near,
        };
        let narrow = Vec::from_iter(bounds.iter().map(rounded_down));
        let link_limit = links.iter().max().map_or(0, |&link| i64::from(link)) + 1;
        let inputs = [
            x.op("Mul", &factors),
            x.table("nodes", &count, Data::I32(links))?,
            x.table("nodes", &count, Data::F32(narrow.into()))?,
            x.table("nodes", &count, Data::F64(bounds))?,
        ];
        Ok((inputs, link_limit))
    }
}

impl Forest {
    /// A row of scores for each row of the node's input, with a column for each target.
    pub fn scores(&self, x: &mut Expansion, aggregate: Aggregate) -> Result<Wire> {
        let mut tables = Tables { slots: vec![Entry::Leaf(None)], ..Tables::default() };
        let mut trees = Vec::new();
        for &root in &self.roots {
            trees.push((tables.add(&self.nodes, root)?, tables.targets.clone()));
        }
        // If each tree has one target, as in boosting, each target walks only its own trees.
        let is_apart = trees.iter().all(|(_, targets)| targets.len() < 2);
        let (lists, width) = if is_apart { (self.targets, 1) } else { (1, self.targets) };
        let mut lists = vec![Vec::new(); lists];
        trees.sort_by_key(|&((_, depth), _)| std::cmp::Reverse(depth));
        for (tree, targets) in trees {
            lists[targets.first().filter(|_| is_apart).copied().unwrap_or(0)].push(tree);
        }

        let (reduce, combine, identity) = match aggregate {
            Aggregate::Sum | Aggregate::Average => ("ReduceSum", "Add", 0.0),
            Aggregate::Min => ("ReduceMin", "Min", f64::INFINITY),
            Aggregate::Max => ("ReduceMax", "Max", f64::NEG_INFINITY),
        };
        let leaves = self.leaves(&tables, width, aggregate, identity)?;
        let leaves = x.table("weights", &[tables.slots.len(), width], leaves)?;
        let ([rows, links, narrow, wide], link_limit) = tables.weights(x)?;
        let longest = lists.iter().map(Vec::len).max().unwrap_or(0).max(1);
        let tree =
            |list: &Vec<(usize, usize)>, at: usize| list.get(at).copied().unwrap_or_default();
        let depth_at = |at| lists.iter().map(|list| tree(list, at).1).max().unwrap_or(0);
        let (mut start, mut total) = (0, None);
        while start < longest {
            let depth = depth_at(start);
            let mut ends =
                (start..longest).step_by(MIN_GROUP).take_while(|end| end + MIN_GROUP <= longest);
            let end = ends.find(|&end| 5 * depth_at(end) < 4 * depth).unwrap_or(longest);
            let roots =
                lists.iter().flat_map(|list| (start..end).map(|at| tree(list, at).0 as i32));
            let roots =
                x.table("nodes", &[lists.len(), end - start], Data::I32(roots.collect()))?;
            let attributes = [int("depth", depth as i64), int("link_limit", link_limit)];
            let ends =
                x.op_with("tunesmith.WalkTrees", &[rows, roots, links, narrow, wide], &attributes);
            let weights = x.op("Gather", &[leaves, ends]);
            let part = x.along(reduce, weights, &[2], &[int("keepdims", 0)]);
            (start, total) = (end, x.maybe(combine, part, total));
        }
        let total = x.op("Flatten", &[total]);
        Ok(match aggregate {
            Aggregate::Sum => total,
            Aggregate::Average => x.with_number("Div", total, self.roots.len() as f64),
            // A target that no leaf adds to has a score of zero.
            Aggregate::Min | Aggregate::Max => {
                let is_empty = x.with_number("Equal", total, identity);
                let zero = x.scalar(Data::collect(self.dtype, [Number::Float(0.0)].into_iter()));
                x.op("Where", &[is_empty, zero, total])
            }
        })
    }

    /// A row of `width` weights for each slot.
    fn leaves(
        &self,
        tables: &Tables,
        width: usize,
        aggregate: Aggregate,
        identity: f64,
    ) -> Result<Data> {
        let mut all = Vec::new();
        let fits = all.try_reserve_exact(tables.slots.len().saturating_mul(width)).is_ok();
        require!(fits, "there is not enough memory for its leaves");
        all.resize(tables.slots.len() * width, identity);
        for (entry, row) in tables.slots.iter().zip(all.chunks_mut(width)) {
            let &Entry::Leaf(Some(node)) = entry else { continue };
            let Node::Leaf(weights) = &self.nodes[node] else { continue };
            for &(target, weight) in weights {
                let cell = &mut row[target % width];
                *cell = match aggregate {
                    Aggregate::Sum | Aggregate::Average => *cell + weight,
                    Aggregate::Min => cell.min(weight),
                    Aggregate::Max => cell.max(weight),
                };
            }
        }
        Ok(Data::collect(self.dtype, all.into_iter().map(Number::Float)))
    }
}
