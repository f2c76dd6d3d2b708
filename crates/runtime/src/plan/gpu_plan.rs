//! A plan on its device. All its buffers stay there, and a run is one recording: the inputs go up,
//! the kernels run, and the outputs come down.

use std::slice;
use std::sync::Arc;

use super::{Place, Plan, Port, RunError};
use crate::Code;
use crate::device::{Address, Device, Module, Owned, Result, Step, lock};

/// What buffers are aligned to in an allocation.
pub(super) const ALIGN: usize = 256;
/// More inputs and outputs than this go straight from and to the caller's memory.
const MOST_PINNED: usize = 32 << 20;
/// As a float it is NaN, so a result that depends on unwritten memory shows.
const UNWRITTEN: u8 = 0xff;

/// One allocation holds the inputs, the outputs, a flag for each call's lookups, and the arena.
pub(super) struct Resident {
    pub(super) device: &'static Device,
    /// One for each call.
    pub(super) launches: Vec<Step>,
    pub(super) inputs: Vec<usize>,
    outputs: Vec<usize>,
    /// Where the outputs start, where the flags do, and where those that are read back end.
    marks: [usize; 3],
    // Fields are dropped in order, and the recording refers to all that follow.
    recording: Owned,
    /// A copy of the allocation up to the last mark.
    pinned: Option<Owned>,
    pub(super) memory: Owned,
    _constants: Vec<Arc<Owned>>,
    _code: Vec<Arc<Code>>,
}

impl std::fmt::Debug for Resident {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Resident").finish_non_exhaustive()
    }
}

fn lay_out(ports: &[Port], end: &mut usize) -> Vec<usize> {
    let place = |port: &Port| {
        let start = *end;
        *end = start.saturating_add(port.bytes.next_multiple_of(ALIGN));
        start
    };
    ports.iter().map(place).collect()
}

impl Resident {
    /// Each of the plan's calls must be of a module on one device.
    pub fn new(plan: &Plan) -> Result<Self> {
        let modules = plan.calls().iter().map(|call| call.code.module());
        let modules: Vec<&Module> =
            modules.collect::<Option<_>>().ok_or("a kernel is not for a GPU")?;
        let device = modules.first().ok_or("the plan has no kernel")?.device();
        let _turn = lock(&device.turn);
        let mut end = 0;
        let inputs = lay_out(plan.inputs(), &mut end);
        let (first_output, outputs) = (end, lay_out(plan.outputs(), &mut end));
        let (flags, flag_bytes) = (end, 4 * plan.calls().len());
        let arena = flags.saturating_add(flag_bytes.next_multiple_of(ALIGN));
        let bytes = arena.saturating_add(plan.arena_bytes());
        let memory = device.allocate(bytes)?;
        let at = |offset| Address(memory.handle, offset);

        let (mut constants, mut launches, mut end) = (Vec::new(), Vec::new(), flags);
        for (position, (call, module)) in plan.calls().iter().zip(modules).enumerate() {
            let launch = module.launch(call.entry);
            let mut arguments = Vec::new();
            for &buffer in &launch.buffers {
                let mut mirror = |owner, bytes, offset| {
                    constants.push(device.mirror(owner, bytes)?);
                    Result::Ok(Address(constants[constants.len() - 1].handle, offset))
                };
                arguments.push(match &call.args[buffer] {
                    Place::Input(input) => at(inputs[*input]),
                    Place::Output(output) => at(outputs[*output]),
                    Place::Arena(offset) => at(arena + offset),
                    Place::Constant(own, offset) => mirror(own.clone(), own.as_slice(), *offset)?,
                    Place::Table(own) => mirror(own.clone(), own.bytes(), 0)?,
                    Place::Unused => return Err("a kernel's buffer has no place".into()),
                });
            }
            if launch.can_fail {
                arguments.push(at(flags + 4 * position));
                end = flags + 4 * (position + 1);
            }
            launches.push(module.launch_command(call.entry, call.work, arguments));
        }

        let pinned = (end <= MOST_PINNED).then(|| device.allocate_pinned(end)).flatten();
        let mut steps = launches.clone();
        if let Some(Owned { handle, .. }) = pinned {
            steps.insert(0, Step::Upload { to: at(0), from: handle, bytes: first_output });
            steps.push(Step::Download {
                to: handle + first_output,
                from: at(first_output),
                bytes: end - first_output,
            });
            steps.retain(|step| {
                !matches!(step, Step::Upload { bytes: 0, .. } | Step::Download { bytes: 0, .. })
            });
        }
        let clearing = [
            Step::Fill { to: at(0), bytes, value: UNWRITTEN },
            Step::Fill { to: at(flags), bytes: flag_bytes, value: 0 },
        ];
        // SAFETY: the maker of the plan vouched that each kernel keeps to its places. Those lie in
        // allocations that were sized for them, and that `self` keeps for as long as the recording.
        let recording = unsafe {
            device.driver.replay(device.record(&clearing)?.handle)?;
            device.record(&steps)?
        };
        Ok(Self {
            device,
            launches,
            inputs,
            outputs,
            marks: [first_output, flags, end],
            recording,
            pinned,
            memory,
            _constants: constants,
            _code: plan.calls().iter().map(|call| Arc::clone(&call.code)).collect(),
        })
    }

    /// # Safety
    /// The buffers must have the sizes of the plan's ports.
    pub unsafe fn run(
        &mut self,
        inputs: &[&[u8]],
        outputs: &mut [&mut [u8]],
    ) -> std::result::Result<(), RunError> {
        let _turn = lock(&self.device.turn);
        // SAFETY: the caller has checked the sizes.
        let failed = unsafe { self.exchange(inputs, outputs) }.map_err(RunError::Device)?;
        match failed {
            Some(call) => {
                self.clear_flags().map_err(RunError::Device).and(Err(RunError::Lookup { call }))
            }
            None => Ok(()),
        }
    }

    /// Gives the first call whose lookup failed. The buffers are as for [`Self::run`].
    unsafe fn exchange(
        &self,
        inputs: &[&[u8]],
        outputs: &mut [&mut [u8]],
    ) -> Result<Option<usize>> {
        let (driver, [_, flags, end]) = (&self.device.driver, self.marks);
        let first_failed = |flags: &[u8]| flags.iter().position(|&byte| byte != 0).map(|at| at / 4);
        let Some(pinned) = &self.pinned else {
            let mut raised = vec![0; end - flags];
            // SAFETY: each buffer has the size of its part of the allocation.
            unsafe {
                self.upload(inputs)?;
                driver.replay(self.recording.handle)?;
                for (output, &at) in outputs.iter_mut().zip(&self.outputs) {
                    driver.read(Address(self.memory.handle, at), output)?;
                }
                if end > flags {
                    driver.read(Address(self.memory.handle, flags), &mut raised)?;
                }
            }
            return Ok(first_failed(&raised));
        };
        // SAFETY: the pinned memory is this long and is ours, as it is our turn. No reference to it
        // is held while the device copies, which `replay` waits for.
        unsafe {
            let staged = || slice::from_raw_parts_mut(pinned.handle as *mut u8, end);
            for (input, &at) in inputs.iter().zip(&self.inputs) {
                staged()[at..][..input.len()].copy_from_slice(input);
            }
            driver.replay(self.recording.handle)?;
            for (output, &at) in outputs.iter_mut().zip(&self.outputs) {
                output.copy_from_slice(&staged()[at..][..output.len()]);
            }
            Ok(first_failed(&staged()[flags..]))
        }
    }

    /// # Safety
    /// The buffers must have the sizes of the plan's inputs.
    pub(super) unsafe fn upload(&self, inputs: &[&[u8]]) -> Result<()> {
        inputs.iter().zip(&self.inputs).try_for_each(|(input, &at)| {
            // SAFETY: the input's part of the allocation is as long as it is.
            unsafe { self.device.driver.write(Address(self.memory.handle, at), input) }
        })
    }

    pub(super) fn clear_flags(&self) -> Result<()> {
        let [_, flags, end] = self.marks;
        // SAFETY: the marks lie inside the allocation.
        unsafe {
            self.device.driver.write(Address(self.memory.handle, flags), &vec![0; end - flags])
        }
    }
}
