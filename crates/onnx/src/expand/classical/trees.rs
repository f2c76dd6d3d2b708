//! Reads the tree ensembles from their attributes.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use tunesmith_ir::{DType, Data, Number};

use super::forest::{Aggregate, Comparison, Forest, Node};
use super::scores::{TRANSFORMS, Transform};
use crate::element::Element;
use crate::error::{Result, refuse, require};
use crate::expand::{Expansion, Wire};
use crate::tensors;

const MAX_TARGETS: i64 = 1 << 20;

/// Each comparison and aggregate by name. Their positions are their numbers in `TreeEnsemble`.
const COMPARISONS: [(&str, Comparison); 7] = [
    ("BRANCH_LEQ", Comparison::AtMost),
    ("BRANCH_LT", Comparison::Below),
    ("BRANCH_GTE", Comparison::AtLeast),
    ("BRANCH_GT", Comparison::Above),
    ("BRANCH_EQ", Comparison::Among),
    ("BRANCH_NEQ", Comparison::Differs),
    ("BRANCH_MEMBER", Comparison::Among),
];
const AGGREGATES: [(&str, Aggregate); 4] = [
    ("AVERAGE", Aggregate::Average),
    ("SUM", Aggregate::Sum),
    ("MIN", Aggregate::Min),
    ("MAX", Aggregate::Max),
];

/// The numbers in a tensor attribute, and their type.
fn stored(x: &mut Expansion, name: &str) -> Result<Option<(DType, Vec<f64>)>> {
    let Some(proto) = x.tensor_proto(name)? else { return Ok(None) };
    let (tensor, count) = (tensors::load(proto, None)?, tensors::count(&proto.dims)? as usize);
    let numbers = (0..count).map(|at| Number::from(tensor.get(at)).as_f64()).collect();
    Ok(Some((if tensor.dtype() == DType::F64 { DType::F64 } else { DType::F32 }, numbers)))
}

/// A list of floats, which may also be given as a tensor.
fn reals(x: &mut Expansion, name: &str) -> Result<(DType, Vec<f64>)> {
    let listed = x.floats(name)?.unwrap_or_default().iter().map(|&value| value.into());
    Ok(stored(x, &format!("{name}_as_tensor"))?.unwrap_or_else(|| (DType::F32, listed.collect())))
}

/// Lists of integers that must each have `count` entries.
fn lists<'a, const N: usize>(
    x: &mut Expansion<'a>,
    prefix: &str,
    names: [&str; N],
    count: usize,
) -> Result<[&'a [i64]; N]> {
    let mut lists = [&[][..]; N];
    for (list, name) in lists.iter_mut().zip(names) {
        let name = format!("{prefix}_{name}");
        *list = x.ints(&name)?.unwrap_or_default();
        require!(list.len() == count, "attribute `{name}` has {} entries, not {count}", list.len());
    }
    Ok(lists)
}

fn target(number: i64, targets: usize) -> Result<usize> {
    require!((0..targets as i64).contains(&number), "a leaf is for target {number}, of {targets}");
    Ok(number as usize)
}

fn target_count(x: &mut Expansion) -> Result<usize> {
    let count = x.required_int("n_targets")?;
    require!((1..=MAX_TARGETS).contains(&count), "attribute `n_targets` is {count}");
    Ok(count as usize)
}

/// The forest of the older operators, whose leaves' attributes start with `prefix`.
fn listed_forest(x: &mut Expansion, prefix: &str, targets: usize) -> Result<Forest> {
    reals(x, "nodes_hitrates")?;
    let (modes, (_, values)) =
        (x.texts("nodes_modes")?.unwrap_or_default(), reals(x, "nodes_values")?);
    require!(modes.len() == values.len(), "its nodes' modes and values differ in number");
    let names = ["treeids", "nodeids", "featureids", "truenodeids", "falsenodeids"];
    let [trees, ids, features, yes, no] = lists(x, "nodes", names, modes.len())?;
    let missing = x.ints("nodes_missing_value_tracks_true")?.unwrap_or_default();
    let positions: HashMap<_, _> = (0..modes.len()).map(|at| ((trees[at], ids[at]), at)).collect();
    let position = |tree: i64, id: i64| match positions.get(&(tree, id)) {
        Some(&position) => Ok(position),
        None => refuse!("tree {tree} has no node {id}"),
    };
    let node =
        |(at, mode): (usize, &String)| match COMPARISONS[..6].iter().find(|(name, _)| name == mode)
        {
            Some(&(_, comparison)) => Ok(Node::Branch {
                feature: features[at],
                comparison,
                values: vec![values[at]],
                is_missing_true: missing.get(at).is_some_and(|&flag| flag != 0),
                children: [position(trees[at], yes[at])?, position(trees[at], no[at])?],
            }),
            None if mode == "LEAF" => Ok(Node::Leaf(Vec::new())),
            None => refuse!("a node has the unknown mode `{mode}`"),
        };
    let mut nodes = modes.iter().enumerate().map(node).collect::<Result<Vec<_>>>()?;
    let (dtype, weights) = reals(x, &format!("{prefix}_weights"))?;
    let [owners, leaves, ids] = lists(x, prefix, ["treeids", "nodeids", "ids"], weights.len())?;
    for (at, weight) in weights.into_iter().enumerate() {
        // Older converters give weights to branches too, which ONNX Runtime ignores.
        if let Node::Leaf(weights) = &mut nodes[position(owners[at], leaves[at])?] {
            weights.push((target(ids[at], targets)?, weight));
        }
    }
    // A tree's first node is its root.
    let roots: BTreeMap<_, _> =
        trees.iter().enumerate().map(|(at, tree)| (tree, at)).rev().collect();
    Ok(Forest { nodes, roots: roots.into_values().collect(), targets, dtype })
}

/// The scores plus the base values, as `f32`.
fn based(x: &mut Expansion, forest: &Forest, scores: Wire, base: &[f64]) -> Result<Wire> {
    let data = Data::collect(forest.dtype, base.iter().map(|&value| Number::Float(value)));
    let base =
        if base.is_empty() { None } else { x.table("base_values", &[forest.targets], data)? };
    let sum = x.maybe("Add", scores, base);
    Ok(x.cast(sum, Element::Float))
}

pub fn regressor(x: &mut Expansion) -> Result<Vec<Wire>> {
    let (targets, transform) = (target_count(x)?, x.post_transform()?);
    let aggregate =
        x.choice("aggregate_function", &[&AGGREGATES[1..], &AGGREGATES[..1]].concat())?;
    let (forest, (_, base)) = (listed_forest(x, "target", targets)?, reals(x, "base_values")?);
    let scores = forest.scores(x, aggregate)?;
    let scores = based(x, &forest, scores, &base)?;
    Ok(vec![x.transformed(scores, transform)])
}

pub fn classifier(x: &mut Expansion) -> Result<Vec<Wire>> {
    let (classes, transform) =
        (x.keys("classlabels_int64s", "classlabels_strings")?, x.post_transform()?);
    let (mut forest, (_, mut base)) =
        (listed_forest(x, "class", classes.count())?, reals(x, "base_values")?);
    let scored = BTreeSet::from_iter(x.ints("class_ids")?.unwrap_or_default());
    if (classes.count(), scored.len()) != (2, 1) {
        if let ([_], 2) = (&base[..], classes.count()) {
            base.push(0.0);
        }
        let scores = forest.scores(x, Aggregate::Sum)?;
        let scores = based(x, &forest, scores, &base)?;
        return Ok(vec![x.best_label(&classes, scores), x.transformed(scores, transform)]);
    }

    // One score stands for both classes. It is the second's probability if no weight is negative and
    // nothing transforms it, and otherwise a margin.
    let (mut is_probability, last) =
        (transform != Transform::Logistic, base.len().saturating_sub(1));
    forest.targets = 1;
    for node in &mut forest.nodes {
        let Node::Leaf(weights) = node else { continue };
        is_probability &= weights.iter().all(|&(_, weight)| weight >= 0.0);
        weights.iter_mut().for_each(|(target, _)| *target = 0);
    }
    let score = forest.scores(x, Aggregate::Sum)?;
    let score = based(x, &forest, score, &base[last..])?;
    let label = x.binary_label(&classes, score, if is_probability { 0.5 } else { 0.0 });
    if transform == Transform::Probit {
        return Ok(vec![label, x.transformed(score, transform)]);
    }
    let other = if is_probability { x.complement(score) } else { x.op("Neg", &[score]) };
    let both = x.side_by_side(&[other, score]);
    Ok(vec![label, if transform == Transform::Logistic { x.op("Sigmoid", &[both]) } else { both }])
}

/// The entry of a table that an attribute gives by number.
fn numbered<T: Copy>(table: &[(&str, T)], name: &str, number: i64) -> Result<T> {
    match usize::try_from(number).ok().and_then(|at| table.get(at)) {
        Some(&(_, value)) => Ok(value),
        None => refuse!("attribute `{name}` has the unknown value {number}"),
    }
}

pub fn ensemble(x: &mut Expansion) -> Result<Vec<Wire>> {
    let aggregate =
        numbered(&AGGREGATES, "aggregate_function", x.int("aggregate_function")?.unwrap_or(1))?;
    let transform = numbered(&TRANSFORMS, "post_transform", x.int("post_transform")?.unwrap_or(0))?;
    let mut numbers =
        |name| Ok::<_, crate::Error>(stored(x, name)?.unwrap_or((DType::F32, Vec::new())));
    let [(_, modes), (_, splits), (_, members), (dtype, weights), _] = [
        numbers("nodes_modes")?,
        numbers("nodes_splits")?,
        numbers("membership_values")?,
        numbers("leaf_weights")?,
        numbers("nodes_hitrates")?,
    ];
    require!(modes.len() == splits.len(), "its nodes' modes and splits differ in number");
    let names = ["featureids", "truenodeids", "trueleafs", "falsenodeids", "falseleafs"];
    let [features, yes, yes_ends, no, no_ends] = lists(x, "nodes", names, modes.len())?;
    let missing = x.ints("nodes_missing_value_tracks_true")?.unwrap_or_default();
    let (targets, [ids]) = (target_count(x)?, lists(x, "leaf", ["targetids"], weights.len())?);

    // The leaves follow the branches.
    let child = |id: i64, is_leaf: i64| {
        let (first, count) =
            if is_leaf != 0 { (modes.len(), weights.len()) } else { (0, modes.len()) };
        require!((0..count as i64).contains(&id), "a tree refers to node {id}, of {count}");
        Ok(first + id as usize)
    };
    let (mut nodes, mut sets) = (Vec::new(), members.split(|value| value.is_nan()));
    for (at, &mode) in modes.iter().enumerate() {
        let is_set = mode as usize == COMPARISONS.len() - 1;
        nodes.push(Node::Branch {
            feature: features[at],
            comparison: numbered(&COMPARISONS, "nodes_modes", mode as i64)?,
            values: if is_set { sets.next().unwrap_or_default().into() } else { vec![splits[at]] },
            is_missing_true: missing.get(at).is_some_and(|&flag| flag != 0),
            children: [child(yes[at], yes_ends[at])?, child(no[at], no_ends[at])?],
        });
    }
    for (&id, &weight) in ids.iter().zip(&weights) {
        nodes.push(Node::Leaf(vec![(target(id, targets)?, weight)]));
    }
    let roots = x.ints("tree_roots")?.unwrap_or_default().iter().map(|&root| child(root, 0));
    let forest = Forest { nodes, roots: roots.collect::<Result<_>>()?, targets, dtype };
    let (scores, input) = (forest.scores(x, aggregate)?, x.input(0));
    let scores = x.transformed(scores, transform);
    Ok(vec![x.op("CastLike", &[scores, input])])
}
