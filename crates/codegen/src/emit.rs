//! Walks a kernel's statements, emitting its loops, branches and scalar arithmetic.

use smallvec::SmallVec;
use tunesmith_ir::loops::{Block, BufferKind, Kernel, LoweredFunc, Op, Stmt, for_each_block};
use tunesmith_ir::{Atom, Index, Size, Var};

use crate::cursors::{self, Cursor, LoopScope};
use crate::machine::{Comparand, Frame, Home, KernelArguments, Machine};
use crate::{Error, interleave, regalloc, select};

/// Emits one kernel and returns where it starts.
pub fn kernel<M: Machine>(
    machine: &mut M,
    lowered: &LoweredFunc,
    kernel: &Kernel,
) -> Result<usize, Error> {
    if kernel.lanes as i64 != machine.isa().lanes() {
        return Err(Error::Lanes(kernel.lanes, machine.isa()));
    }
    let (entry, arguments, mut frame) = machine.enter(kernel.may_flush);
    let (scopes, outermost) = cursors::plan(kernel, M::SCALAR_REGISTERS, &mut frame);
    let (scopes, flag) = (scopes.into_iter(), arguments.flag);
    let mut emitter = Emitter {
        machine,
        lowered,
        kernel,
        frame,
        flag,
        scopes,
        known: Vec::new(),
        accumulators: 0,
    };
    emitter.read_parameters(&arguments);
    emitter.set_outermost(outermost, &arguments)?;
    emitter.grid(&arguments)?;
    emitter.machine.leave(emitter.frame);
    Ok(entry)
}

struct Emitter<'a, M> {
    machine: &'a mut M,
    lowered: &'a LoweredFunc,
    kernel: &'a Kernel,
    frame: Frame,
    flag: Home,
    /// The scopes of the loops that are still to be emitted, in program order.
    scopes: std::vec::IntoIter<LoopScope>,
    /// The cursors of the enclosing loops, innermost last.
    known: Vec<(Cursor, Home)>,
    /// How many registers the current tile's accumulators take.
    accumulators: usize,
}

fn find(known: &[(Cursor, Home)], buffer: Option<usize>, index: &Index) -> Option<Home> {
    let matches = |cursor: &Cursor| cursor.buffer == buffer && cursor.index == *index;
    known.iter().rev().find(|(cursor, _)| matches(cursor)).map(|(_, home)| *home)
}

/// How many registers each of a tile's accumulators takes. They all have the same type.
fn accumulator_registers(tile: &[Stmt]) -> usize {
    let mut registers = 1;
    for_each_block(tile, &mut |block| {
        let set = block.insts.iter().find(|inst| matches!(inst.op, Op::Set(..)));
        registers = set.map_or(registers, |inst| inst.dtype.registers());
    });
    registers
}

impl<M: Machine> Emitter<'_, M> {
    fn read_parameters(&mut self, arguments: &KernelArguments) {
        let Some(buffer) = self.lowered.parameter_block() else { return };
        let block = self.frame.scalar();
        self.machine.load_pointer(block, arguments.buffers, buffer);
        for (position, size) in self.lowered.parameters_of(self.kernel) {
            let home = self.frame.scalar();
            self.machine.load_pointer(home, block, position);
            self.known.push((Cursor::number(&Atom::Size(size).into()), home));
        }
    }

    /// Computes the cursors that depend on no loop. Each is a buffer's start, plus open sizes.
    fn set_outermost(
        &mut self,
        cursors: Vec<Cursor>,
        arguments: &KernelArguments,
    ) -> Result<(), Error> {
        for cursor in cursors {
            let (home, scale) = (self.frame.scalar(), self.scale(&cursor));
            match cursor.buffer {
                Some(buffer) if self.lowered.buffers[buffer].kind == BufferKind::Scratch => {
                    let offset = self.lowered.scratch_offset(buffer).into();
                    self.evaluate(home, Some(arguments.scratch), &offset, 1)?;
                }
                Some(buffer) => self.machine.load_pointer(home, arguments.buffers, buffer),
                None => {}
            }
            if !cursor.index.terms().is_empty() {
                self.evaluate(home, cursor.buffer.map(|_| home), &cursor.index, scale)?;
            }
            self.known.push((cursor, home));
        }
        Ok(())
    }

    fn next_scope(&mut self) -> LoopScope {
        self.scopes.next().expect("a scope was planned for each loop")
    }

    /// Emits the loop over work items, which decodes each item's number into the grid's variables.
    fn grid(
        &mut self,
        &KernelArguments { begin: item, end, .. }: &KernelArguments,
    ) -> Result<(), Error> {
        let (scope, kernel) = (self.next_scope(), self.kernel);
        let (top, done) = (self.machine.new_label(), self.machine.new_label());
        self.machine.jump_if_less(item, Comparand::In(end), false, done);
        self.machine.place_label(top);
        let (rest, quotient) = (self.frame.scalar(), self.frame.scalar());
        self.machine.linear_combination(rest, &[(item, 1)], 0);
        for (var, (_, home)) in kernel.grid.iter().zip(&scope.vars).rev() {
            let extent = kernel.ranges[var.0].extent();
            match extent.fixed() {
                Some(extent) => {
                    let most = kernel.work().most();
                    most.checked_mul(extent).ok_or(Error::TooLarge("a parallel loop"))?;
                    self.machine.divide(quotient, rest, extent);
                    self.machine.linear_combination(*home, &[(rest, 1), (quotient, -extent)], 0);
                }
                // What is left of the item's number is the outermost variable.
                None if *var == kernel.grid[0] => {
                    self.machine.linear_combination(*home, &[(rest, 1)], 0);
                    break;
                }
                None => {
                    let extent = self.value(&extent.into())?;
                    self.machine.quotient(quotient, rest, extent);
                    self.remainder(*home, rest, quotient, extent);
                }
            }
            self.machine.linear_combination(rest, &[(quotient, 1)], 0);
        }
        self.known.extend(scope.vars);
        self.share_quotients(scope.cursors.iter().map(|(cursor, _)| cursor), &kernel.grid)?;
        for (cursor, home) in &scope.cursors {
            self.set_cursor(cursor, *home, &kernel.grid)?;
        }
        self.known.extend(scope.cursors);
        self.body(&kernel.body)?;
        self.machine.linear_combination(item, &[(item, 1)], 1);
        self.machine.jump_if_less(item, Comparand::In(end), true, top);
        self.machine.place_label(done);
        Ok(())
    }

    fn body(&mut self, body: &[Stmt]) -> Result<(), Error> {
        for stmt in body {
            let frame_top = self.frame.top;
            match stmt {
                Stmt::Block(block) => self.block(block)?,
                Stmt::Sync(_) => unreachable!("only a GPU has blocks of threads"),
                Stmt::For { var, start, end, body } => self.serial_loop(*var, start, end, body)?,
                Stmt::If { test, then, otherwise } => self.branch(test, then, otherwise)?,
                Stmt::Flagged(body) => {
                    let done = self.machine.new_label();
                    self.machine.jump_if_less(self.flag, Comparand::Constant(1), true, done);
                    self.machine.linear_combination(self.flag, &[], 0);
                    self.body(body)?;
                    self.machine.place_label(done);
                }
                Stmt::Tile { count, body } => {
                    self.accumulators = count * accumulator_registers(body);
                    if self.accumulators > self.machine.isa().accumulators() {
                        return Err(Error::Accumulators(*count, self.machine.isa()));
                    }
                    self.body(body)?;
                    self.accumulators = 0;
                }
            }
            self.frame.top = frame_top;
        }
        Ok(())
    }

    fn block(&mut self, block: &Block) -> Result<(), Error> {
        let home = |buffer, base: usize| find(&self.known, buffer, &self.kernel.bases[base]);
        let (extensions, streamed) = (self.lowered.extensions, self.kernel.streamed);
        let mut code =
            select::block(self.machine, block, self.accumulators, extensions, streamed, &home)?;
        if interleave::has_long_chains(block) {
            interleave::interleave(&mut code, self.machine.isa().vector_registers());
        }
        regalloc::emit(self.machine, &code, &mut self.frame);
        Ok(())
    }

    fn branch(&mut self, test: &Index, then: &[Stmt], otherwise: &[Stmt]) -> Result<(), Error> {
        let value = self.value(&test.without_constant())?;
        let (other, done) = (self.machine.new_label(), self.machine.new_label());
        self.machine.jump_if_less(value, Comparand::Constant(-test.constant()), true, other);
        self.body(then)?;
        if !otherwise.is_empty() {
            self.machine.jump(done);
        }
        self.machine.place_label(other);
        self.body(otherwise)?;
        self.machine.place_label(done);
        Ok(())
    }

    fn serial_loop(
        &mut self,
        var: Var,
        start: &Index,
        end: &Index,
        body: &[Stmt],
    ) -> Result<(), Error> {
        let (scope, outer) = (self.next_scope(), self.known.len());
        let (_, counter) = scope.vars[0];
        let (top, done) = (self.machine.new_label(), self.machine.new_label());
        let limit = match end.as_constant() {
            Some(end) => Comparand::Constant(end),
            None => Comparand::In(self.value(end)?),
        };
        self.evaluate(counter, None, start, 1)?;
        if (end.clone() - start.clone()).bounds(&self.kernel.ranges).lo <= 0 {
            self.machine.jump_if_less(counter, limit, false, done);
        }
        self.known.extend(scope.vars);

        // Each cursor either moves by a step in each iteration, or is computed anew.
        let (mut stepped, mut recomputed) = (Vec::new(), Vec::new());
        for (cursor, home) in &scope.cursors {
            let Some(stride) = cursor.index.open_stride(var) else {
                recomputed.push((cursor, *home));
                continue;
            };
            match start.as_constant() {
                Some(start) => {
                    let (from, scale) = self.origin(&cursor.split(&[var]).1);
                    self.evaluate(*home, from, &(stride * start).into(), scale)?;
                }
                None => self.set_cursor(cursor, *home, &[var])?,
            }
            stepped.push((*home, self.operand(stride * self.scale(cursor))?));
        }
        if scope.is_innermost {
            self.machine.align();
        }
        self.machine.place_label(top);
        self.share_quotients(recomputed.iter().map(|&(cursor, _)| cursor), &[var])?;
        for (cursor, home) in recomputed {
            self.set_cursor(cursor, home, &[var])?;
        }
        self.known.extend(scope.cursors.iter().cloned());
        self.body(body)?;
        self.known.truncate(outer);
        for (home, step) in stepped {
            match step {
                Comparand::Constant(0) => {}
                Comparand::Constant(step) => {
                    self.machine.linear_combination(home, &[(home, 1)], step);
                }
                Comparand::In(step) => {
                    self.machine.linear_combination(home, &[(home, 1), (step, 1)], 0);
                }
            }
        }
        self.machine.linear_combination(counter, &[(counter, 1)], 1);
        self.machine.jump_if_less(counter, limit, true, top);
        self.machine.place_label(done);
        Ok(())
    }

    fn operand(&mut self, size: Size) -> Result<Comparand, Error> {
        Ok(match size.fixed() {
            Some(number) => Comparand::Constant(number),
            None => Comparand::In(self.value(&size.into())?),
        })
    }

    /// Divides by open sizes once for all the cursors, since a division is slow. Only the divisions
    /// that change with `vars` are made.
    fn share_quotients<'c>(
        &mut self,
        cursors: impl Iterator<Item = &'c Cursor>,
        vars: &[Var],
    ) -> Result<(), Error> {
        for cursor in cursors.filter(|cursor| cursor.index.is_open()) {
            for (atom, _) in cursor.split(vars).0.grouped().0 {
                if let Atom::OpenDiv(inner, divisor) | Atom::OpenMod(inner, divisor) = atom {
                    let quotient = Atom::OpenDiv(inner.clone(), *divisor);
                    let home = self.atom(&quotient)?;
                    self.known.push((Cursor::number(&quotient.into()), home));
                }
            }
        }
        Ok(())
    }

    fn remainder(&mut self, result: Home, dividend: Home, quotient: Home, divisor: Home) {
        self.machine.product(result, quotient, divisor);
        self.machine.linear_combination(result, &[(dividend, 1), (result, -1)], 0);
    }

    /// What a cursor's value grows by when its index grows by 1: the element size for a pointer.
    fn scale(&self, cursor: &Cursor) -> i64 {
        cursor.buffer.map_or(1, |buffer| self.lowered.buffers[buffer].dtype.bytes() as i64)
    }

    /// The home and scale of a cursor that an enclosing loop keeps. The cursor zero has no home.
    fn origin(&self, cursor: &Cursor) -> (Option<Home>, i64) {
        let home = find(&self.known, cursor.buffer, &cursor.index);
        assert!(home.is_some() || cursor.is_zero(), "an enclosing loop keeps {cursor:?}");
        (home, self.scale(cursor))
    }

    /// Computes a cursor from that of an enclosing loop and the current values of `vars`.
    fn set_cursor(&mut self, cursor: &Cursor, home: Home, vars: &[Var]) -> Result<(), Error> {
        let (varying, rest) = cursor.split(vars);
        let (from, scale) = self.origin(&rest);
        self.evaluate(home, from, &varying, scale)
    }

    /// Sets `result` to `from + index * scale`.
    fn evaluate(
        &mut self,
        result: Home,
        from: Option<Home>,
        index: &Index,
        scale: i64,
    ) -> Result<(), Error> {
        let frame_top = self.frame.top;
        let mut terms: SmallVec<[_; 8]> = from.map(|home| (home, 1)).into_iter().collect();
        for (atom, factor) in index.terms() {
            terms.push((self.atom(atom)?, factor.wrapping_mul(scale)));
        }
        self.machine.linear_combination(result, &terms, index.constant().wrapping_mul(scale));
        self.frame.top = frame_top;
        Ok(())
    }

    /// Returns a home that holds the index's value. It may be shared, so it must not be changed.
    fn value(&mut self, index: &Index) -> Result<Home, Error> {
        find(&self.known, None, index).map_or_else(|| self.temporary(index), Ok)
    }

    fn temporary(&mut self, index: &Index) -> Result<Home, Error> {
        let home = self.frame.scalar();
        self.evaluate(home, None, index, 1)?;
        Ok(home)
    }

    fn atom(&mut self, atom: &Atom) -> Result<Home, Error> {
        match atom {
            Atom::Var(var) => {
                Ok(find(&self.known, None, &(*var).into()).expect("variables are in scope"))
            }
            Atom::Div(inner, divisor) | Atom::Mod(inner, divisor) => {
                // Add `lift` times the divisor, so that the dividend is never negative.
                let bounds = inner.bounds(&self.kernel.ranges);
                let lift = -bounds.lo.div_euclid(*divisor).min(0);
                let largest = bounds.hi.saturating_add(lift.saturating_mul(*divisor));
                largest.checked_mul(*divisor).ok_or(Error::TooLarge("a division"))?;
                let dividend = self.value(&(Index::clone(inner) + lift * divisor))?;
                let result = self.frame.scalar();
                self.machine.divide(result, dividend, *divisor);
                match atom {
                    Atom::Div(..) => self.machine.linear_combination(result, &[(result, 1)], -lift),
                    _ => self.machine.linear_combination(
                        result,
                        &[(dividend, 1), (result, -divisor)],
                        0,
                    ),
                }
                Ok(result)
            }
            Atom::Size(_) => {
                Ok(find(&self.known, None, &atom.clone().into()).expect("it is a parameter"))
            }
            Atom::Times(inner, size) => {
                let (inner, size) = (self.atom(inner)?, self.atom(&Atom::Size(*size))?);
                let result = self.frame.scalar();
                self.machine.product(result, inner, size);
                Ok(result)
            }
            Atom::OpenDiv(inner, divisor) | Atom::OpenMod(inner, divisor) => {
                if let Some(shared) = find(&self.known, None, &atom.clone().into()) {
                    return Ok(shared);
                }
                let (dividend, by) =
                    (self.value(inner)?, self.value(&Size::from(*divisor).into())?);
                let result = self.frame.scalar();
                if atom.as_quotient().is_some() {
                    self.machine.quotient(result, dividend, by);
                } else {
                    let quotient = self.atom(&Atom::OpenDiv(inner.clone(), *divisor))?;
                    self.remainder(result, dividend, quotient, by);
                }
                Ok(result)
            }
            Atom::Min(a, b) | Atom::Max(a, b) => {
                let (result, other) = (self.temporary(a)?, self.value(b)?);
                self.machine.extremum(result, other, matches!(atom, Atom::Max(..)));
                Ok(result)
            }
        }
    }
}
