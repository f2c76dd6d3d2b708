//! The architectures' defaults: winners for common layers, which `bench/ship` measures.

use std::sync::LazyLock;

use tunesmith_store::{Body, Key, Record, TaskText};

use super::device_similarity::Similarity;
use super::loop_signature::LoopSignature;
use super::{Offer, thread_gap};
use crate::Origin;
use crate::ablation::is_omitted;

static RECORDS: LazyLock<Vec<Record>> = LazyLock::new(|| {
    let lines = include_str!("../../shipped/defaults.jsonl").lines();
    lines.map(|line| serde_json::from_str(line).expect("a test reads every line")).collect()
});

/// Those for this nest and architecture, the best suited to the key's thread count first.
pub fn offers(key: &Key, text: &TaskText) -> Vec<Offer> {
    let mark = LoopSignature::mark(text);
    let mut found = Vec::from_iter(RECORDS.iter().filter(|record| {
        record.isa == key.isa
            && record.expression.contains(mark)
            && Similarity::between(&key.device, &record.device) <= Similarity::Architecture
            && !is_omitted("shipped")
            && LoopSignature::is_shared(text, &text_in(record))
    }));
    found.sort_by_key(|record| thread_gap(key.threads, record.threads as usize));
    let offers = found.into_iter().filter_map(|record| {
        let Body::Winner { schedule, .. } = &record.body else { return None };
        let is_sure = record.threads as usize >= key.threads;
        Some(Offer { schedule: schedule.clone(), origin: Origin::Shipped, is_sure })
    });
    offers.collect()
}

fn text_in(record: &Record) -> TaskText {
    TaskText { expression: record.expression.clone(), layouts: record.layouts.clone() }
}

#[cfg(test)]
mod tests {
    use tunesmith_ir::{Caches, Isa, Numerics, Target, Task, language};
    use tunesmith_runtime::Host;

    use super::*;
    use crate::{Model, Options, Purpose, records, targets, zoo};

    fn key_of(Record { task, device, isa, threads, .. }: &Record) -> Key {
        Key {
            task: task.clone(),
            device: device.clone(),
            isa: isa.clone(),
            threads: *threads as usize,
        }
    }

    #[test]
    fn each_winner_is_legal_and_is_offered_only_to_its_own_architecture() {
        assert!(!RECORDS.is_empty());
        for record in RECORDS.iter() {
            let (key, text) = (key_of(record), text_in(record));
            let mut task = Task::row_major(language::parse(&text.expression).unwrap());
            for (name, layout) in text.layouts.split(", ").filter_map(|own| own.split_once(' ')) {
                let tensor = task.func.find(name).unwrap();
                task.layouts[tensor.0] = layout.trim_matches(['[', ']']).parse().unwrap();
            }
            assert_eq!(task.key(), key.task);
            task.func.numerics = Numerics::Loose;
            let isa = [Isa::Avx2, Isa::Avx512].into_iter().find(|own| own.to_string() == key.isa);
            let caches = Caches { l1: 32 << 10, l2: 1 << 20, l3: 8 << 20 };
            let target = Target { isa: isa.unwrap(), caches, threads: key.threads, cold: true };
            let own = &offers(&key, &text)[0];
            assert!(own.is_sure && own.rate(&task, &target).is_some(), "{record:?}");

            let crowded = offers(&Key { threads: 4096, ..key.clone() }, &text);
            assert!(crowded.iter().all(|own| !own.is_sure));
            assert!(offers(&Key { device: "Abacus-1-1".into(), ..key }, &text).is_empty());
        }
    }

    /// Or their untuned speed would say nothing about other models'.
    #[test]
    fn none_is_for_a_built_in_model() {
        let options = Options { database: None, ..Options::default() };
        let target = targets::target_on(&Host::detect(), &options, Purpose::Read).unwrap();
        for (name, _) in zoo::entries() {
            let whole = Model::open(format!("zoo:{name}")).unwrap().import_whole(&options).unwrap();
            let graph = tunesmith_graph::optimize(whole.graph, &target).graph;
            for node in &graph.nodes {
                let text = records::task_text(&tunesmith_graph::task_of(&graph, node));
                assert!(
                    !RECORDS.iter().any(|own| LoopSignature::is_shared(&text, &text_in(own))),
                    "{name}"
                );
            }
        }
    }
}
