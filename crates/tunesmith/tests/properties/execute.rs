//! Runs a lowered function on the CPU between guard pages, in an emulator, or on a GPU.

use std::path::Path;
use std::sync::Arc;

use tunesmith_ir::loops::{BufferKind, LoweredFunc};
use tunesmith_ir::{Interval, Isa, Layout, Shape, Size, Target, Task, Tensor};
use tunesmith_runtime::gpu::Device;
use tunesmith_runtime::{Call, Code, Guard, Memory, Place, Plan, Pool, Port, Workspace, cc};

use crate::{emulator, qemu, sources};

#[derive(Clone, Copy)]
pub enum Executor<'a> {
    Cpu(&'a Pool, Guard),
    /// Runs any CPU's loops through the C compiler.
    AsC(&'a Pool, Guard),
    Emulator,
    Qemu(&'a Path, Guard),
    Gpu(&'static Device),
    /// Only compiles the kernels, so there are no outputs.
    Nvrtc,
}

/// The byte that fills new memory. As a float it is NaN, which exposes reads of unwritten memory.
const UNWRITTEN: u8 = 0xff;

/// Takes row-major arguments and gives row-major outputs, whatever the task's layouts.
pub fn execute(
    task: &Task,
    lowered: &LoweredFunc,
    target: &Target,
    arguments: &[Tensor],
    executor: Executor,
) -> Result<Vec<Tensor>, String> {
    execute_at(task, lowered, &[], target, arguments, executor)
}

/// Like [`execute`], for kernels with open sizes. `task` has the sizes that the `symbols` give.
pub fn execute_at(
    task: &Task,
    open: &LoweredFunc,
    symbols: &[i64],
    target: &Target,
    arguments: &[Tensor],
    executor: Executor,
) -> Result<Vec<Tensor>, String> {
    let object = || tunesmith_codegen::compile(open, target.isa).map_err(|e| e.to_string());
    let value = |size: &Size| size.eval(symbols).unwrap();
    if let Some(unmet) = open.requirements.iter().find(|size| value(size) < 0) {
        return Err(format!("it requires that {unmet} is not negative"));
    }
    // This copy only tells the sizes of the buffers and of the grids.
    let lowered = &mut open.clone();
    lowered.buffers.iter_mut().for_each(|buffer| buffer.elements = value(&buffer.elements).into());
    for range in lowered.kernels.iter_mut().flat_map(|kernel| &mut kernel.ranges) {
        *range = Interval::below(value(&range.extent()));
    }
    let mut buffers: Vec<_> = lowered.buffers.iter().map(|b| vec![UNWRITTEN; b.bytes()]).collect();
    if let Some(block) = open.parameter_block() {
        buffers[block] =
            open.parameters.iter().flat_map(|size| value(size).to_le_bytes()).collect();
    }
    let buffer_of = |kind| lowered.buffers.iter().position(|buffer| buffer.kind == kind).unwrap();
    for (number, (id, tensor)) in task.func.arguments().zip(arguments).enumerate() {
        let (buffer, size) = (buffer_of(BufferKind::Argument(number)), tensor.dtype().bytes());
        for (element, at) in
            tensor.bytes().chunks(size).zip(positions(&task.layouts[id.0], tensor.shape()))
        {
            buffers[buffer][at * size..][..size].copy_from_slice(element);
        }
    }

    match executor {
        Executor::Cpu(pool, guard) | Executor::AsC(pool, guard) => {
            let (code, entries) =
                match target.isa == Isa::C || matches!(executor, Executor::AsC(..)) {
                    true => compile_c(open, target.isa)?,
                    false => object()
                        .map(|object| (Code::load(&object.code).unwrap(), object.entries))?,
                };
            on_cpu(lowered, code, &entries, &mut buffers, pool, guard)?
        }
        Executor::Qemu(program, guard) => {
            qemu::run(program, lowered, &object()?, &mut buffers, guard)?
        }
        Executor::Gpu(device) => sources::on_gpu(lowered, target.isa, device, &mut buffers)?,
        Executor::Nvrtc => return sources::compiles(lowered, target.isa).map(|()| Vec::new()),
        Executor::Emulator => {
            let object = object()?;
            for (kernel, &entry) in lowered.kernels.iter().zip(&object.entries) {
                let mut scratch = vec![UNWRITTEN; lowered.scratch_bytes().typical() as usize];
                if emulator::call(
                    &object.code,
                    entry,
                    &mut buffers,
                    &mut scratch,
                    0,
                    kernel.work().typical(),
                )? != 0
                {
                    return Err("a lookup failed".into());
                }
            }
        }
    }

    let output = |(number, id): (usize, &tunesmith_ir::TensorId)| {
        let (declared, buffer) =
            (task.func.tensor(*id), &buffers[buffer_of(BufferKind::Output(number))]);
        let (size, shape) = (declared.dtype.bytes(), declared.shape.typical());
        let places = positions(&task.layouts[id.0], &shape);
        let bytes: Vec<u8> = places.flat_map(|at| &buffer[at * size..][..size]).copied().collect();
        Tensor::from_bytes(declared.dtype, shape.clone(), &bytes).unwrap()
    };
    Ok(task.func.outputs.iter().enumerate().map(output).collect())
}

/// The position in the layout of each element, with the elements taken in row-major order.
fn positions(layout: &Layout, shape: &[i64]) -> impl Iterator<Item = usize> {
    (0..shape.iter().product()).map(move |mut number: i64| {
        let mut subscripts = vec![0; shape.len()];
        for (subscript, extent) in subscripts.iter_mut().zip(shape).rev() {
            (*subscript, number) = (number % extent, number / extent);
        }
        layout.position(shape, &subscripts) as usize
    })
}

#[allow(unsafe_code, reason = "it loads generated code")]
fn compile_c(lowered: &LoweredFunc, isa: Isa) -> Result<(Code, Vec<usize>), String> {
    let source = tunesmith_codegen::render(lowered, isa, "kernel");
    let library = cc::Native::find()?.compile(&source.text())?;
    // SAFETY: the library has only the kernels, and no initializers.
    let code = unsafe { Code::library(&library, &source.launches) }.unwrap();
    Ok((code, (0..source.launches.len()).collect()))
}

#[allow(unsafe_code, reason = "it runs generated code")]
fn on_cpu(
    lowered: &LoweredFunc,
    code: Code,
    entries: &[usize],
    buffers: &mut [Vec<u8>],
    pool: &Pool,
    guard: Guard,
) -> Result<(), String> {
    let code = Arc::new(code);
    let args: Vec<_> = (0..buffers.len()).map(Place::Output).collect();
    let calls = lowered.kernels.iter().zip(entries);
    let calls = calls.map(|(kernel, &entry)| Call {
        code: code.clone(),
        entry,
        args: 0..buffers.len(),
        work: kernel.work().typical(),
        rounds: kernel.rounds().typical(),
    });
    let ports = lowered.buffers.iter().map(|b| Port { bytes: b.bytes(), align: b.dtype.bytes() });
    // SAFETY: the code is this lowered function's, each buffer has its full size, and the CPU has
    // the instructions. Whether the code keeps to its buffers is what the guard pages test.
    let plan = unsafe {
        Plan::new(
            calls.collect(),
            args,
            Vec::new(),
            ports.collect(),
            0,
            lowered.scratch_bytes().typical() as usize,
        )
    };

    let mut guarded: Vec<_> =
        buffers.iter().map(|b| Memory::guarded(b.len(), guard).unwrap()).collect();
    let mut slices: Vec<_> = guarded.iter_mut().map(Memory::as_mut_slice).collect();
    slices.iter_mut().zip(&*buffers).for_each(|(slice, buffer)| slice.copy_from_slice(buffer));
    let mut workspace = Workspace::guarded(&plan, pool, guard).unwrap();
    plan.run(pool, &mut workspace, &[], &mut slices).map_err(|error| error.to_string())?;
    buffers.iter_mut().zip(slices).for_each(|(buffer, slice)| buffer.copy_from_slice(slice));
    Ok(())
}
