//! Collects the weights and the kernels of a library, each only once.

use std::collections::HashMap;
use std::ptr;

use tunesmith_codegen::render;
use tunesmith_compile::{ALIGN, Generated, Program};
use tunesmith_ir::Isa;
use tunesmith_ir::loops::Phase;

#[derive(Default)]
pub struct Contents {
    /// The library's name.
    name: String,
    pub weights: Vec<u8>,
    /// The kernels, if they are machine code.
    pub code: Vec<u8>,
    /// The kernels, if they are C functions, and the definitions that those need.
    pub prelude: String,
    pub kernels: String,
    /// The offset in `weights` of each block that has been added, by the block's address.
    offsets: HashMap<*const [u8], usize>,
    /// The result of [`Self::add_kernels`] for each program that has been added, by its address.
    entries: HashMap<*const Program, Vec<String>>,
}

impl Contents {
    pub fn new(name: &str) -> Self {
        Self { name: name.to_owned(), ..Self::default() }
    }

    /// Adds a block of weights unless it is there already, and returns its offset.
    pub fn add_weights(&mut self, bytes: &[u8]) -> usize {
        *self
            .offsets
            .entry(ptr::from_ref(bytes))
            .or_insert_with(|| append(&mut self.weights, bytes))
    }

    /// Adds a program's code, and returns a C expression for the address of each of its kernels
    /// that runs on every call.
    pub fn add_kernels(&mut self, program: &Program) -> &[String] {
        let (name, number, all) = (&self.name, self.entries.len(), &program.interface.kernels);
        self.entries.entry(ptr::from_ref(program)).or_insert_with(|| match &program.generated {
            Generated::Machine(object) => {
                let start = append(&mut self.code, &object.code);
                let running = all
                    .iter()
                    .zip(&object.entries)
                    .filter(|(kernel, _)| kernel.phase == Phase::Run);
                running.map(|(_, entry)| format!("{name}_code + {}", start + entry)).collect()
            }
            Generated::Source(_) => {
                let mut lowered = program.lowered.clone();
                lowered.kernels.retain(|kernel| kernel.phase == Phase::Run);
                let source = render(&lowered, Isa::C, &format!("{name}_task{number}"));
                self.prelude = source.prelude;
                self.kernels += &(source.kernels + "\n");
                source.launches.into_iter().map(|launch| launch.name).collect()
            }
        })
    }
}

/// Appends bytes at the next aligned offset, and returns that offset.
fn append(all: &mut Vec<u8>, bytes: &[u8]) -> usize {
    all.resize(all.len().next_multiple_of(ALIGN), 0);
    all.extend_from_slice(bytes);
    all.len() - bytes.len()
}
