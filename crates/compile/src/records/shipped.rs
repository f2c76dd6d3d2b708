//! The winners that Tunesmith ships for common layers on each architecture. `bench/ship` measures
//! them.

use std::sync::LazyLock;

use tunesmith_store::{Key, Record, RecordBody, TaskText};

use super::device_similarity::Similarity;
use super::loop_signature::LoopSignature;
use super::{StoredSchedule, thread_gap};
use crate::Origin;
use crate::ablation::is_omitted;

static RECORDS: LazyLock<Vec<Record>> = LazyLock::new(|| {
    let lines = include_str!("../../shipped/defaults.jsonl").lines();
    lines.map(|line| serde_json::from_str(line).expect("a test reads every line")).collect()
});

/// The shipped winners for this loop signature and architecture, ordered by how well they suit the
/// key's thread count.
pub fn winners(key: &Key, text: &TaskText) -> Vec<StoredSchedule> {
    let search_text = LoopSignature::search_text(text);
    let has_same_loops = LoopSignature::matcher(text);
    let mut found = Vec::from_iter(RECORDS.iter().filter(|record| {
        record.isa == key.isa
            && record.expression.contains(search_text)
            && Similarity::between(&key.device, &record.device) <= Similarity::Architecture
            && !is_omitted("shipped")
            && has_same_loops(&task_text_of(record))
    }));
    found.sort_by_key(|record| thread_gap(key.threads, record.threads as usize));
    let winners = found.into_iter().filter_map(|record| {
        let RecordBody::Winner { schedule, .. } = &record.body else { return None };
        let is_trusted = record.threads as usize == key.threads;
        Some(StoredSchedule { schedule: schedule.clone(), origin: Origin::Shipped, is_trusted })
    });
    winners.collect()
}

fn task_text_of(record: &Record) -> TaskText {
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
            let (key, text) = (key_of(record), task_text_of(record));
            let mut task = Task::row_major(language::parse(&text.expression).unwrap());
            for (name, layout) in text.layouts.split(", ").filter_map(|entry| entry.split_once(' '))
            {
                let tensor = task.func.find(name).unwrap();
                task.layouts[tensor.0] = layout.trim_matches(['[', ']']).parse().unwrap();
            }
            assert_eq!(task.key(), key.task);
            task.func.numerics = Numerics::Loose;
            let isa = [Isa::Avx2, Isa::Avx512].into_iter().find(|isa| isa.to_string() == key.isa);
            let caches = Caches { l1: 32 << 10, l2: 1 << 20, l3: 8 << 20 };
            let target = Target {
                isa: isa.unwrap(),
                extensions: tunesmith_ir::Extensions::NONE,
                caches,
                threads: key.threads,
                cold: true,
            };
            let best = &winners(&key, &text)[0];
            assert!(best.is_trusted && best.rate(&task, &target).is_some(), "{record:?}");

            let crowded = winners(&Key { threads: 4096, ..key.clone() }, &text);
            assert!(crowded.iter().all(|winner| !winner.is_trusted));
            assert!(winners(&Key { device: "Abacus-1-1".into(), ..key }, &text).is_empty());
        }
    }

    /// Otherwise the zoo's untuned speed would say nothing about that of other models.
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
                    !RECORDS
                        .iter()
                        .any(|record| LoopSignature::matcher(&text)(&task_text_of(record))),
                    "{name}"
                );
            }
        }
    }
}
