//! Brings an imported segment to its final symbols, and labels the tensors that leave it.

use tunesmith_ir::{Graph, Size, SizeSymbol};

use crate::openness::{Label, Openness};
use crate::segment::{Imported, Obstacle, ResultSource, ResultTensor, SymbolValue};
use crate::values::LiveTensor;
use crate::witness::{Settled, Witness};

/// Settles the segment that starts with these tensors, at a position in a body. Returns `None` if
/// it has no valid open form.
pub fn settle(
    imported: Imported,
    witness: Witness,
    tensors: &[LiveTensor],
    [body, position]: [usize; 2],
) -> Option<Imported> {
    let (Imported { mut graph, mut segment }, is_open) = (imported, witness.is_open());
    let Settled { domain, sizes, classes } = witness.settle()?;
    let replace = |symbol: SizeSymbol| sizes[symbol.number];
    if !sizes.is_empty() {
        settle_graph(&mut graph, &replace)?;
    }
    // The classes of the model's inputs are the numbers below those of any segment.
    let first_class = (((body as i64 + 1) << 24) + position as i64) << 16;
    let mut labeller = Labeller { classes, first_class };
    let settle_all = |sizes: &mut [Size]| {
        sizes.iter_mut().for_each(|size| *size = size.substitute(&replace));
    };

    let results = segment.results.iter_mut().flat_map(|(_, value)| match value {
        SymbolValue::Tensor(tensor) => std::slice::from_mut(tensor),
        SymbolValue::List(_, members) => members,
        SymbolValue::OpaqueList(_) | SymbolValue::Absent => &mut [],
    });
    for ResultTensor { source, openness, .. } in results {
        *openness = match source {
            ResultSource::Input(at) if !is_open => tensors[*at].openness.clone(),
            ResultSource::Input(at) => {
                let elements = tensors[*at].openness.elements().to_vec();
                Openness::new(labeller.labels(&domain.shapes[*at]), elements)
            }
            ResultSource::Output(at) => labeller.of_shape(&graph.value(graph.outputs[*at]).shape),
            ResultSource::Known(_) => Openness::default(),
            ResultSource::Sizes { shape, elements } => {
                settle_all(shape);
                settle_all(elements);
                Openness::new(labeller.labels(shape), labeller.labels(elements))
            }
        };
    }
    if let Some(Obstacle::HostRoutine(call)) = &mut segment.obstacle {
        let mut label = |size: &Option<Size>| match size {
            Some(size) => labeller.label(size.substitute(&replace)),
            None => Some(Label::UNRELATED),
        };
        let labels = call.shapes.iter().map(|shape| shape.iter().map(&mut label).collect());
        call.openness = labels.map(|axes| Openness::new(axes, Vec::new())).collect();
    }
    segment.is_whole &= !domain.depends_on_elements();
    segment.domain = domain;
    Some(Imported { graph, segment })
}

fn settle_graph(graph: &mut Graph, replace: &impl Fn(SizeSymbol) -> Size) -> Option<()> {
    // Most of a model's arithmetic on shapes is dead by now, and not worth verifying.
    let mut is_needed = graph.output_flags();
    for node in graph.nodes.iter().rev() {
        if is_needed[node.outputs[0].0] {
            node.inputs.iter().for_each(|input| is_needed[input.0] = true);
        }
    }
    graph.nodes.retain(|node| is_needed[node.outputs[0].0]);
    graph.map_sizes(replace);
    for node in &mut graph.nodes {
        // Nearly all reads are proved to stay inside, and this proves each of them only once.
        if node.func.verify().is_err() {
            node.func.fill_unproven_reads();
            node.func.verify().ok()?;
        }
    }
    Some(())
}

/// Gives equal sizes the same class.
struct Labeller {
    classes: Vec<(Size, i64)>,
    first_class: i64,
}

impl Labeller {
    fn label(&mut self, size: Size) -> Option<Label> {
        size.open()?;
        let known = self.classes.iter().find(|(other, _)| *other == size).map(|&(_, class)| class);
        let class = known.unwrap_or(self.first_class + self.classes.len() as i64);
        self.classes.extend(known.is_none().then_some((size, class)));
        let typical = size.typical().saturating_abs().clamp(1, SizeSymbol::MAX);
        Some(Label { class: Some(class), typical })
    }

    fn labels(&mut self, sizes: &[Size]) -> Vec<Option<Label>> {
        sizes.iter().map(|&size| self.label(size)).collect()
    }

    fn of_shape(&mut self, shape: &[Size]) -> Openness {
        Openness::new(self.labels(shape), Vec::new())
    }
}
