//! The record of which nodes of a graph leave their blocked layouts.

use tunesmith_graph::LayoutChoice;

/// `b` is the rule's layout and `p` plain order, for a node's inputs and then for its outputs.
const WORDS: [(&str, bool, bool); 4] =
    [("bb", false, false), ("pb", true, false), ("bp", false, true), ("pp", true, true)];

pub fn to_text(sides: &[LayoutChoice]) -> String {
    let word = |own: &LayoutChoice| {
        WORDS[usize::from(own.plain_inputs) + 2 * usize::from(own.plain_outputs)].0
    };
    sides.iter().map(word).collect::<Vec<_>>().join(" ")
}

/// `None` unless the text has a word for each of so many nodes. Any such text is legal.
pub fn parse(text: &str, nodes: usize) -> Option<Vec<LayoutChoice>> {
    let sides = text.split_whitespace().map(|word| {
        let &(_, plain_inputs, plain_outputs) = WORDS.iter().find(|known| known.0 == word)?;
        Some(LayoutChoice { plain_inputs, plain_outputs })
    });
    sides.collect::<Option<Vec<_>>>().filter(|sides| sides.len() == nodes)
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
