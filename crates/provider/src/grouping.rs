//! Joins the supported nodes into as few groups as can each run as one node.

/// A node of a graph, among others in which producers come first.
#[derive(Clone, Default)]
pub struct Vertex {
    pub is_supported: bool,
    /// The positions of the nodes whose outputs it reads.
    pub producers: Vec<usize>,
    /// Whether it reads something that is neither a node's output nor a constant.
    pub reads_input: bool,
}

/// The positions of each group's nodes. No path leaves a group and comes back to it.
pub fn groups(vertices: &[Vertex]) -> Vec<Vec<usize>> {
    // A node's level counts how often a path to it passes from a supported node to another kind.
    let (mut levels, mut is_constant) = (Vec::<usize>::new(), Vec::<bool>::new());
    for Vertex { is_supported, producers, reads_input } in vertices {
        let level =
            |&at: &usize| levels[at] + usize::from(vertices[at].is_supported && !is_supported);
        levels.push(producers.iter().map(level).max().unwrap_or(0));
        is_constant
            .push(*is_supported && !reads_input && producers.iter().all(|&at| is_constant[at]));
    }
    // A node that works on weights, such as one that dequantizes them, joins its first supported
    // consumer. In an earlier group it would give that consumer an input in place of a weight.
    let mut first_use: Vec<Option<usize>> = vec![None; vertices.len()];
    let mut is_needed_earlier = vec![usize::MAX; vertices.len()];
    let mut groups = vec![Vec::new(); levels.iter().max().map_or(0, |last| last + 1)];
    for (position, vertex) in vertices.iter().enumerate().rev() {
        let level = match is_constant[position] {
            true => first_use[position].filter(|&level| level < is_needed_earlier[position]),
            false => vertex.is_supported.then_some(levels[position]),
        };
        for &at in &vertex.producers {
            match level {
                Some(level) => {
                    first_use[at] = Some(first_use[at].map_or(level, |it| it.min(level)))
                }
                None => is_needed_earlier[at] = is_needed_earlier[at].min(levels[position]),
            }
        }
        level.inspect(|&level| groups[level].push(position));
    }
    groups.retain(|group| !group.is_empty());
    groups.iter_mut().for_each(|group| group.reverse());
    groups
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each node is supported or not, and reads these nodes, or else the graph's input.
    fn graph(nodes: &[(bool, &[usize])]) -> Vec<Vertex> {
        let vertex = |&(is_supported, producers): &(bool, &[usize])| Vertex {
            is_supported,
            producers: producers.to_vec(),
            reads_input: producers.is_empty(),
        };
        nodes.iter().map(vertex).collect()
    }

    #[test]
    fn only_a_node_between_two_others_parts_them() {
        let bypass = graph(&[(true, &[]), (false, &[0]), (true, &[0]), (true, &[1, 2])]);
        assert_eq!(groups(&bypass), [vec![0, 2], vec![3]]);
        let round = graph(&[(false, &[]), (true, &[0]), (true, &[]), (false, &[1, 2])]);
        assert_eq!(groups(&round), [[1, 2]]);
        assert!(groups(&graph(&[(false, &[])])).is_empty());
    }

    #[test]
    fn a_node_on_weights_goes_with_its_consumer() {
        let mut vertices =
            graph(&[(true, &[]), (true, &[]), (true, &[]), (false, &[2, 1]), (true, &[3, 0])]);
        (vertices[0].reads_input, vertices[1].reads_input) = (false, false);
        assert_eq!(groups(&vertices), [vec![2], vec![0, 4]]);
    }
}
