//! Runs NEON code on an emulated Cortex-A53 or A76, through the small program in `qemu.c`.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use tunesmith_codegen::Object;
use tunesmith_ir::loops::LoweredFunc;
use tunesmith_runtime::Guard;

/// Builds the program, if this machine has the cross compiler and QEMU.
pub fn prepare() -> Option<PathBuf> {
    Command::new("qemu-aarch64").arg("--version").output().ok()?;
    let folder = std::env::current_exe().ok()?.parent()?.to_owned();
    let (source, program) = (folder.join("qemu.c"), folder.join("qemu-driver"));
    std::fs::write(&source, include_str!("qemu.c")).unwrap();
    let mut compiler = Command::new("aarch64-linux-gnu-gcc");
    assert!(
        compiler.args(["-O1", "-static", "-o"]).args([&program, &source]).status().ok()?.success()
    );
    Some(program)
}

pub fn run(
    program: &Path,
    lowered: &LoweredFunc,
    object: &Object,
    buffers: &mut [Vec<u8>],
    guard: Guard,
) -> Result<(), String> {
    let number = |value: usize| (value as u64).to_le_bytes().to_vec();
    let sized = |bytes: &[u8]| [&number(bytes.len()), bytes].concat();
    let mut request = vec![number((guard == Guard::After).into()), sized(&object.code)];
    request.extend([buffers.len(), lowered.scratch_bytes().typical() as usize].map(number));
    request.extend(buffers.iter().map(|buffer| sized(buffer)));
    request.push(number(lowered.kernels.len()));
    for (kernel, &entry) in lowered.kernels.iter().zip(&object.entries) {
        let [work, rounds] = [kernel.work(), kernel.rounds()].map(|it| it.typical() as usize);
        request.extend([entry, work, rounds].map(number));
    }
    let mut qemu = Command::new("qemu-aarch64");
    let cpu = if lowered.extensions.dot { "cortex-a76" } else { "cortex-a53" };
    qemu.args(["-cpu", cpu]).arg(program).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = qemu.spawn().unwrap();
    child.stdin.take().unwrap().write_all(&request.concat()).unwrap();
    let output = child.wait_with_output().unwrap();
    if !output.status.success() {
        return Err(format!("QEMU ended with {}", output.status));
    }
    let mut rest = &output.stdout[..];
    for buffer in buffers {
        let contents = rest.split_off(..buffer.len()).unwrap();
        buffer.copy_from_slice(contents);
    }
    Ok(())
}
