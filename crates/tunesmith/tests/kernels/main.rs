//! Snapshots of the loops and code of the tasks in `cases.txt`, for fixed targets.
//!
//! They show what a change does to generated code. If the change is meant, accept the new
//! snapshots with `INSTA_UPDATE=always cargo test --test kernels`, and read their diff.

use tunesmith_ir::{Api, Caches, Extensions, Gpu, Isa, Target, Task, language};
use tunesmith_schedule::Schedule;
use twox_hash::XxHash3_128;

fn target(name: &str) -> Target {
    let gpu = |api, capability| {
        let (units, warp, threads, shared_bytes) = (16, 32, 256, 32 << 10);
        Isa::Gpu(Gpu {
            api,
            ordinal: 0,
            capability,
            units,
            warp,
            threads,
            shared_bytes,
            buffers: 64,
        })
    };
    let isas = [Isa::Avx2, Isa::Avx512, Isa::Neon, Isa::C, gpu(Api::Cuda, 90), gpu(Api::OpenCl, 0)];
    let (name, suffix) = name.split_once('+').unwrap_or((name, ""));
    let isa = isas.into_iter().find(|isa| isa.to_string() == name).expect(name);
    let extensions = match suffix {
        "" => Extensions::NONE,
        "bf16" => Extensions::BF16,
        "amx" => Extensions::AMX,
        _ => Extensions::DOT,
    };
    Target { isa, extensions, caches: Caches::default(), threads: 2, cold: false }
}

fn listing(task: &Task, schedule: &Schedule, target: &Target) -> String {
    let lowered = tunesmith_schedule::lower(task, schedule, target).unwrap();
    if target.isa.is_source() {
        let source = tunesmith_codegen::render(&lowered, target.isa, "kernel");
        return format!("{lowered}\n{}", source.text());
    }
    let object = tunesmith_codegen::compile(&lowered, target.isa).unwrap();
    // The disassembly leaves out the constants that follow the code.
    let hash = XxHash3_128::oneshot(&object.code) as u32;
    format!("{lowered}\n{}\nhash of code and constants: {hash:08x}", object.disassemble())
}

#[test]
fn loops_and_code_are_as_recorded() {
    for case in include_str!("cases.txt").split("\n== ").skip(1) {
        let (heading, body) = case.split_once('\n').unwrap();
        let (name, targets) = heading.split_once(' ').unwrap();
        let (formula, schedule) = body.split_once("\n--").unwrap();
        let task = Task::row_major(language::parse(formula).expect(name));
        let schedule = schedule.parse().expect(name);
        for target_name in targets.split(' ') {
            let listing = listing(&task, &schedule, &target(target_name));
            insta::with_settings!({ omit_expression => true, prepend_module_to_snapshot => false }, {
                insta::assert_snapshot!(format!("{name}.{target_name}"), listing);
            });
        }
    }
}
