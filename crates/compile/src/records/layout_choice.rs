//! The text form of a graph's layout choices, which say where each node gives up blocked layouts.

use tunesmith_graph::LayoutChoice;

/// One word for each node: a letter for its inputs, and one for its outputs. `b` is the blocked
/// layout that the graph passes chose, and `p` is plain row-major order.
const WORDS: [(&str, bool, bool); 4] =
    [("bb", false, false), ("pb", true, false), ("bp", false, true), ("pp", true, true)];

pub fn to_text(choices: &[LayoutChoice]) -> String {
    let word = |choice: &LayoutChoice| {
        WORDS[usize::from(choice.plain_inputs) + 2 * usize::from(choice.plain_outputs)].0
    };
    choices.iter().map(word).collect::<Vec<_>>().join(" ")
}

/// Returns `None` unless the text has a valid word for each node. Any mix of words is legal.
pub fn parse(text: &str, nodes: usize) -> Option<Vec<LayoutChoice>> {
    let choices = text.split_whitespace().map(|word| {
        let &(_, plain_inputs, plain_outputs) = WORDS.iter().find(|(known, ..)| *known == word)?;
        Some(LayoutChoice { plain_inputs, plain_outputs })
    });
    choices.collect::<Option<Vec<_>>>().filter(|choices| choices.len() == nodes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_survives_printing_and_a_wrong_one_is_ignored() {
        assert_eq!(to_text(&parse("pb bb pp bp", 4).unwrap()), "pb bb pp bp");
        assert_eq!((parse("pb bb", 3), parse("pb xx", 2)), (None, None));
    }
}
