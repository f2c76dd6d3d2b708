//! Tests that generated code agrees with the interpreter, on random formulas under random legal
//! schedules.
//!
//! Each property runs on each of the CPU's instruction sets with guard pages round the buffers, in
//! the emulator, and as C. The runs on GPUs and in QEMU need outside tools, so they happen only if
//! `PROPERTY_TOOLS` is set. `PROPERTY_SEEDS=100..200` picks other cases than the usual ones.

mod contract;
mod doubles;
mod emulator;
mod execute;
mod formulas;
mod functions;
mod gpus;
mod matrices;
mod narrow;
mod online;
mod open_sizes;
mod ordered;
mod products;
mod qemu;
mod shrink;
mod sources;

use std::ops::Range;
use std::path::Path;

use execute::{Executor, execute};
use fastrand::Rng;
use libtest_mimic::{Arguments, Failed, Trial};
use shrink::Case;
use tunesmith_ir::interpret::{Number, evaluate_all};
use tunesmith_ir::{
    Api, Caches, DType, Extensions, Func, Gpu, Isa, Role, Target, Task, Tensor, language,
};
use tunesmith_runtime::gpu::{self, Device};
use tunesmith_runtime::{Guard, Host, Pool, cc};
use tunesmith_schedule::{
    Merge, Primitive, Schedule, Space, Step, lower, random_layout, random_schedule,
};

type Property = fn(&mut Rng, &Target, Executor) -> Result<(), String>;

/// Each property, with its number of cases on the CPU. Slower back ends run a fraction of them.
const PROPERTIES: [(&str, Property, u64); 22] = [
    ("long_sums", contract::long_sums, 240),
    ("special_values_in_windows", contract::special_values_in_windows, 150),
    ("random_schedules", random_schedules, 3000),
    ("points_of_the_space", points_of_the_space, 600),
    ("sliding_windows", sliding_windows, 240),
    ("rewrites", rewrites, 600),
    ("online_reductions", online::equal_two_passes, 240),
    ("online_in_the_space", online::in_the_space, 12),
    ("open_formulas", open_sizes::of_formulas, 900),
    ("open_layers", open_sizes::of_layers, 240),
    ("open_parts", open_sizes::of_parts, 120),
    ("ordered_formulas", ordered::under_random_schedules, 1200),
    ("open_ordered_formulas", ordered::at_open_sizes, 360),
    ("ordered_sessions", ordered::in_sessions, 240),
    ("narrow_formulas", narrow::of_formulas, 900),
    ("narrow_layers", narrow::of_layers, 600),
    ("open_narrow_layers", narrow::of_open_layers, 120),
    ("narrow_defaults", narrow::get_dot_products, 24),
    ("foreign_narrow_layers", narrow::of_foreign_layers, 960),
    ("f64_sums", doubles::keep_their_digits, 60),
    ("examples_in_the_manual", examples_in_the_manual, 3),
    ("elementary_functions", functions::are_accurate, 2),
];

/// The properties of AMX, which runs in the emulator, as C, and on a CPU that has it.
const OF_MATRICES: [(&str, Property, u64); 3] = [
    ("matrix_layers", matrices::of_layers, 120),
    ("open_matrix_layers", matrices::of_open_layers, 60),
    ("matrix_defaults", matrices::are_the_default, 12),
];

/// The properties of GPUs, with their numbers of cases on each. Only CUDA has tensor cores.
const OF_GPUS: [(&str, Property, u64); 3] = [
    ("fused_kernels", gpus::fused_kernels, 4),
    ("winograd_in_the_space", gpus::winograd, 1),
    ("tensor_cores", gpus::tensor_cores, 4),
];

/// Where a target's code runs.
#[derive(Clone, Copy)]
enum Backend {
    Cpu,
    Emulator,
    Qemu(&'static Path),
    Gpu(&'static Device),
    Nvrtc,
}

/// The first device of an API. `warp` overrides its warp size, so that a CPU can run the schedules
/// of a real GPU.
fn gpu_of(api: Api, warp: Option<u32>) -> Option<(Isa, Backend)> {
    let gpu = gpu::list(api).ok()?[0].gpu()?;
    Some((
        Isa::Gpu(Gpu { warp: warp.unwrap_or(gpu.warp), ..gpu }),
        Backend::Gpu(Device::open(gpu).ok()?),
    ))
}

fn main() {
    let (host, has_tools) = (Host::detect(), std::env::var_os("PROPERTY_TOOLS").is_some());
    let on_cpu = |isa| host.isas.contains(&isa).then_some((isa, Backend::Cpu));
    let with_tools = |find: &dyn Fn() -> Option<(Isa, Backend)>| has_tools.then(find).flatten();
    let nvrtc_for = |capability| {
        with_tools(&|| {
            gpu::nvrtc::version().ok().map(|_| (sources::virtual_gpu(capability), Backend::Nvrtc))
        })
    };
    // Each back end runs one in this many of a property's cases.
    let backends = [
        ("avx2", on_cpu(Isa::Avx2), 1),
        ("avx2_emulated", Some((Isa::Avx2, Backend::Emulator)), 10),
        ("avx512", on_cpu(Isa::Avx512), 1),
        ("avx512_emulated", Some((Isa::Avx512, Backend::Emulator)), 5),
        ("neon", on_cpu(Isa::Neon), 1),
        (
            "neon_in_qemu",
            with_tools(&|| Some((Isa::Neon, Backend::Qemu(Box::leak(qemu::prepare()?.into()))))),
            12,
        ),
        ("c", cc::Native::find().ok().map(|_| (Isa::C, Backend::Cpu)), 120),
        ("opencl", with_tools(&|| gpu_of(Api::OpenCl, None)), 600),
        ("opencl_in_warps", with_tools(&|| gpu_of(Api::OpenCl, Some(32))), 300),
        ("cuda", with_tools(&|| gpu::nvrtc::version().ok().and(gpu_of(Api::Cuda, None))), 10),
        ("nvrtc_sm_75", nvrtc_for(75), 200),
        ("nvrtc_sm_90", nvrtc_for(90), 200),
    ];
    let mut trials = Vec::new();
    for (name, property, cases) in PROPERTIES {
        for (backend_name, backend, one_in) in backends {
            // The manual's examples need vectors of eight lanes.
            if name == "examples_in_the_manual" && backend_name.starts_with("neon") {
                continue;
            }
            if name.starts_with("foreign_") && backend_name != "c" {
                continue;
            }
            // A session runs only on real processors.
            if name.ends_with("_sessions")
                && ["emulated", "qemu", "nvrtc"].iter().any(|it| backend_name.contains(it))
            {
                continue;
            }
            trials.push(trial(
                format!("{name}::{backend_name}"),
                property,
                backend,
                cases.div_ceil(one_in),
            ));
        }
    }
    for (name, property, cases) in OF_GPUS {
        for (backend_name, backend, _) in backends {
            let is_cuda = backend_name == "cuda" || backend_name.starts_with("nvrtc");
            if is_cuda || backend_name.starts_with("opencl") && name != "tensor_cores" {
                trials.push(trial(format!("{name}::{backend_name}"), property, backend, cases));
            }
        }
    }
    let has_amx = Host::runs(Isa::Avx512, Extensions::AMX);
    for (name, property, cases) in OF_MATRICES {
        for (backend_name, backend, one_in) in [
            ("amx", on_cpu(Isa::Avx512).filter(|_| has_amx), 1),
            ("amx_emulated", Some((Isa::Avx512, Backend::Emulator)), 3),
            ("c", cc::Native::find().ok().map(|_| (Isa::C, Backend::Cpu)), 30),
        ] {
            trials.push(trial(
                format!("{name}::{backend_name}"),
                property,
                backend,
                cases.div_ceil(one_in),
            ));
        }
    }
    let zoo = ["dqn", "resnet18", "mobilenet", "lstm", "dcgan"].map(|it| (it, format!("zoo:{it}")));
    let named = std::env::var("TEST_MODEL").ok().map(|path| ("model", path));
    for (name, source) in zoo.into_iter().chain(named) {
        for capability in [75, 90, 120] {
            let is_wanted = matches!(name, "dqn" | "model") || std::env::var("TEST_ALL").is_ok();
            let source = source.clone();
            let run = move || sources::network_never_spills(&source, capability);
            let trial = Trial::test(format!("{name}::nvrtc_sm_{capability}"), run);
            trials.push(trial.with_ignored_flag(!is_wanted || nvrtc_for(capability).is_none()));
        }
    }
    for (dtype, capability) in [("f16", 75), ("f16", 90), ("f16", 120), ("bf16", 90), ("i8", 90)] {
        let run = move || sources::products_use_tensor_cores(dtype, capability);
        let trial = Trial::test(format!("{dtype}_products::nvrtc_sm_{capability}"), run);
        trials.push(trial.with_ignored_flag(nvrtc_for(capability).is_none()));
    }
    trials.push(Trial::test("shrinking", || {
        shrink::keeps_only_what_fails();
        Ok(())
    }));
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}

/// A test that shows as ignored if its back end is missing.
fn trial(name: String, property: Property, backend: Option<(Isa, Backend)>, cases: u64) -> Trial {
    let run = move || check(property, backend.ok_or("it cannot run here")?, cases);
    Trial::test(name, run).with_ignored_flag(backend.is_none())
}

fn seeds(cases: u64) -> Range<u64> {
    std::env::var("PROPERTY_SEEDS").map_or(0..cases, |text| {
        let (first, end) = text.split_once("..").expect("PROPERTY_SEEDS is FIRST..END");
        first.parse().unwrap()..end.parse().unwrap()
    })
}

fn check(property: Property, (isa, backend): (Isa, Backend), cases: u64) -> Result<(), Failed> {
    let pool = Pool::new(3)?;
    for seed in seeds(cases) {
        let mut rng = Rng::with_seed(seed);
        // The cases take turns with each set of optional instructions that the back end can run.
        let all = [Extensions::DOT, Extensions::NONE, Extensions::BF16].into_iter();
        let usable = Vec::from_iter(all.filter(|&extensions| match backend {
            _ if extensions == Extensions::NONE => true,
            Backend::Cpu => Host::runs(isa, extensions),
            Backend::Emulator | Backend::Qemu(_) => !extensions.bf16 || isa == Isa::Avx512,
            Backend::Gpu(_) | Backend::Nvrtc => false,
        }));
        let target = Target {
            isa,
            extensions: usable[(seed + seed / 6) as usize % usable.len()],
            caches: Caches::default(),
            threads: rng.usize(1..=3),
            cold: seed % 3 > 0,
        };
        let guard = if seed % 2 == 0 { Guard::After } else { Guard::Before };
        let executor = match backend {
            Backend::Cpu => Executor::Cpu(&pool, guard),
            Backend::Emulator => Executor::Emulator,
            Backend::Qemu(program) => Executor::Qemu(program, guard),
            Backend::Gpu(device) => Executor::Gpu(device),
            Backend::Nvrtc => Executor::Nvrtc,
        };
        property(&mut rng, &target, executor).map_err(|why| format!("seed {seed}: {why}"))?;
    }
    Ok(())
}

/// Parses a task. Half of the time, some of its tensors other than constants get random layouts.
fn task_of(source: &str, rng: &mut Rng) -> Task {
    let mut func = language::parse(source).unwrap();
    func.normalize();
    if rng.bool() {
        func.fuse_stages();
    }
    let mut task = Task::row_major(func);
    if rng.bool() {
        for (layout, tensor) in task.layouts.iter_mut().zip(&task.func.tensors) {
            if tensor.role != Role::Constant && rng.bool() {
                *layout = random_layout(tensor.shape.len(), rng);
            }
        }
    }
    task
}

fn random_schedules(rng: &mut Rng, target: &Target, executor: Executor) -> Result<(), String> {
    let task = task_of(&formulas::random_formula(rng), rng);
    let schedule = never_rounding(&task, || random_schedule(&task, target, rng));
    equals_interpreter(&task, &schedule, rng, target, executor)
}

fn points_of_the_space(rng: &mut Rng, target: &Target, executor: Executor) -> Result<(), String> {
    let task = task_of(&formulas::random_formula(rng), rng);
    let space = Space::new(&task, target);
    let schedule = never_rounding(&task, || random_point(&space, rng));
    equals_interpreter(&task, &schedule, rng, target, executor)
}

/// Draws a schedule that adds no rounding, since a random formula may take the root or the sign of
/// a sum, which magnifies any error. Winograd's algorithm is exact on small integers only with tiles
/// of two outputs and three taps; `sliding_windows` tests the others.
fn never_rounding(task: &Task, draw: impl FnMut() -> Schedule) -> Schedule {
    let has_wide_window = task.func.stages.iter().any(|stage| {
        let taps = stage.body.reduction().map_or(&[][..], |(_, vars, _)| vars);
        let wide = || taps.iter().filter(|tap| stage.axes[tap.0].extent.typical() > 3);
        let mut subscripts = stage.body.reads().into_iter().flat_map(|read| &read.subscripts);
        subscripts.any(|at| at.terms().len() > 1 && wide().any(|&tap| at.uses(tap)))
    });
    let rounds = |step: &Step| match step.primitive {
        Primitive::Winograd(tile) => has_wide_window || tile.iter().any(|&side| side > 2),
        Primitive::Online(merge, ..) => merge != Merge::Position,
        _ => false,
    };
    let mut drawn = std::iter::repeat_with(draw).take(100);
    drawn.find(|schedule| !schedule.steps.iter().any(rounds)).unwrap_or_default()
}

/// Convolutions large enough for whole register tiles, and for Winograd's algorithm.
fn sliding_windows(rng: &mut Rng, target: &Target, executor: Executor) -> Result<(), String> {
    let mut pick = |sizes: &[i64]| sizes[rng.usize(..sizes.len())];
    let (n, c, k) = (pick(&[1, 1, 2]), pick(&[1, 3, 8, 16, 19]), pick(&[1, 5, 16, 24, 37]));
    let (r, s) = [(3, 3), (3, 3), (2, 2), (5, 5), (4, 3), (1, 3), (1, 7), (5, 1)]
        [pick(&[0, 1, 2, 3, 4, 5, 6, 7]) as usize];
    let (h, w) = (r + pick(&[0, 1, 4]), s + pick(&[0, 2, 5, 10]));
    let (pad, step) = (pick(&[0, 1, 1, 2]), pick(&[1, 1, 2]));
    let (rows, columns) = ((h + 2 * pad - r) / step + 1, (w + 2 * pad - s) / step + 1);
    let pixel = format!("X[n, c, {step} * h + r - {pad}, {step} * w + s - {pad}] ?? 0");
    let source = format!(
        "def f(X: f32[{n}, {c}, {h}, {w}], W: const f32[{k}, {c}, {r}, {s}], B: const f32[{k}]) -> Y {{
            Y[n, k, h < {rows}, w < {columns}] =
                max(B[k] + sum[c, r, s]({pixel} * W[k, c, r, s]), 0)
        }}"
    );
    let task = task_of(&source.replace("=\n", "="), rng);
    let schedule = match rng.u8(..3) {
        0 => random_schedule(&task, target, rng),
        _ => random_point(&Space::new(&task, target), rng),
    };
    equals_interpreter(&task, &schedule, rng, target, executor)
}

fn rewrites(rng: &mut Rng, target: &Target, executor: Executor) -> Result<(), String> {
    let mut task = task_of(&products::random_product(rng), rng);
    task.func.numerics = tunesmith_ir::Numerics::Loose;
    let schedule = match rng.u8(..3) {
        0 => random_point(&Space::new(&task, target), rng),
        _ => random_schedule(&task, target, rng),
    };
    equals_interpreter(&task, &schedule, rng, target, executor)
}

/// Runs each schedule in the manual on the formula above it, on a CPU or on a GPU as it is marked.
fn examples_in_the_manual(
    rng: &mut Rng,
    target: &Target,
    executor: Executor,
) -> Result<(), String> {
    let manual = include_str!("../../../../docs/schedules.md");
    let wanted = if target.isa.gpu().is_some() { "gpu-schedule" } else { "schedule" };
    let is_x86 = matches!(target.isa, Isa::Avx2 | Isa::Avx512);
    let (mut task, mut count) = (None, 0);
    for block in manual.split("```").skip(1).step_by(2) {
        match block.split_once('\n') {
            Some(("te", source)) => task = Some(Task::row_major(language::parse(source).unwrap())),
            Some(("amx-schedule", text)) if matches!(executor, Executor::Emulator) => {
                let (schedule, (target, _)) =
                    (text.parse().unwrap(), matrices::with_amx(target, executor));
                equals_interpreter(task.as_ref().unwrap(), &schedule, rng, &target, executor)?;
            }
            Some((kind, text)) if kind == wanted || (kind == "x86-schedule" && is_x86) => {
                let schedule = text.parse().map_err(|error| format!("{error}\n{text}"))?;
                equals_interpreter(task.as_ref().unwrap(), &schedule, rng, target, executor)?;
                count += 1;
            }
            _ => {}
        }
    }
    assert!(count > 0, "the manual has no examples");
    Ok(())
}

/// A random schedule from the search space. It is the default schedule one time in eight, and when
/// no random point is valid.
fn random_point(space: &Space, rng: &mut Rng) -> Schedule {
    let (variants, attempts) = (space.knobs()[0] as u16, if rng.u8(..8) == 0 { 0 } else { 50 });
    let variant = rng.u16(..variants);
    let mut draw = |_| {
        let others = space.choices(variant)[1..].iter().map(|&n| rng.u16(..n as u16));
        space.schedule(&[variant].into_iter().chain(others).collect::<Vec<_>>())
    };
    (0..attempts).find_map(&mut draw).unwrap_or_else(|| space.default_schedule())
}

fn equals_interpreter(
    task: &Task,
    schedule: &Schedule,
    rng: &mut Rng,
    target: &Target,
    executor: Executor,
) -> Result<(), String> {
    let mut arguments = formulas::random_arguments(&task.func, rng);
    let has_nan = |tensor: &Tensor| matches!(tensor.data(), tunesmith_ir::Data::F32(all) if all.iter().any(|x| x.is_nan()));
    // A fast algorithm that lacks its guard spreads a NaN to other outputs, so draw arguments that
    // have none.
    while !schedule.is_allowed(&Task::row_major(Func::default()), target.isa)
        && arguments.iter().any(has_nan)
    {
        arguments = formulas::random_arguments(&task.func, rng);
    }
    equals_interpreter_on(task, schedule, &arguments, target, executor)
}

fn equals_interpreter_on(
    task: &Task,
    schedule: &Schedule,
    arguments: &[Tensor],
    target: &Target,
    executor: Executor,
) -> Result<(), String> {
    assert_eq!(schedule.to_string().parse::<Schedule>().as_ref().ok(), Some(schedule));
    // The outer error means that the case could not be judged, and the inner one that it failed.
    let compare = |Case { task, schedule }: &Case| -> Result<Result<(), String>, String> {
        let lowered = lower(task, schedule, target).map_err(|error| error.to_string())?;
        let expected = evaluate_all(&task.func, &Vec::from_iter(arguments));
        let expected = expected.map_err(|error| error.to_string())?;
        Ok(execute(task, &lowered, target, arguments, executor).and_then(|outputs| {
            outputs.iter().zip(&expected).try_for_each(|(output, expected)| agree(output, expected))
        }))
    };
    let case = Case { task: task.clone(), schedule: schedule.clone() };
    compare(&case).flatten().map_err(|why| {
        let small = case.shrink(|smaller| matches!(compare(smaller), Ok(Err(_))));
        let why = compare(&small).flatten().err().unwrap_or(why);
        format!("{why}\n{}\n{}\nin {}", small.task.func, small.schedule, small.save().display())
    })
}

/// Integers and values that are not finite must be equal. The tolerance for other floats is
/// relative to the largest element, since they may be small differences of large terms.
fn agree(output: &Tensor, expected: &[Number]) -> Result<(), String> {
    let finite = expected.iter().map(|number| number.as_f64().abs()).filter(|x| x.is_finite());
    let precision = if output.dtype() == DType::F64 { 1e-13 } else { 2e-5 };
    let tolerance = precision * finite.fold(1.0, f64::max);
    for (position, &expected) in expected.iter().enumerate() {
        let (actual, wanted) = (Number::from(output.get(position)), expected.as_f64());
        let is_close = matches!(actual, Number::Float(actual)
            if (actual - wanted).abs() <= tolerance || (actual.is_nan() && wanted.is_nan()));
        if actual != expected && !is_close {
            return Err(format!("element {position} is {actual:?}, not {expected:?}"));
        }
    }
    Ok(())
}
