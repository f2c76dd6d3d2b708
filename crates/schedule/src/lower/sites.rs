//! The indices of a statement, taken apart once so that each unrolled copy is cheap to make.

use rustc_hash::FxHashMap;
use tunesmith_ir::outline::Loop;
use tunesmith_ir::{DType, Expr, Index, Interval, Read, Scalar, TensorId, Var};

use super::facts::without_division;
use crate::narrow::index_type;
use crate::placed::Placed;
use crate::program::{Program, Refusal};

/// A kernel's bases, each kept once.
#[derive(Default)]
pub struct Bases {
    list: Vec<Index>,
    numbers: FxHashMap<Index, usize>,
}

impl Bases {
    pub fn number(&mut self, index: &Index) -> usize {
        self.numbers.get(index).copied().unwrap_or_else(|| {
            self.list.push(index.clone());
            self.numbers.insert(index.clone(), self.list.len() - 1);
            self.list.len() - 1
        })
    }

    pub fn get(&self, number: usize) -> &Index {
        &self.list[number]
    }

    pub fn into_list(self) -> Vec<Index> {
        self.list
    }
}

/// An index as the sum of four parts.
pub struct Site {
    /// The terms that a block sees as one scalar, as a number among the bases.
    pub base: usize,
    /// The constant, and the terms that unrolling and the lane fix.
    pub fixed: Index,
    /// Terms like `(outer + unrolled) / 7`, which are another scalar in each copy.
    pub mixed: Index,
    /// Terms that take vector arithmetic: they use a lookup, or mix the lane with outer loops.
    pub computed: Index,
    /// `i64` if that part reaches too far for a lane.
    pub computed_type: DType,
    /// Whether it moves with the vector loop, leaving lookups aside.
    pub uses_lane: bool,
}

impl Site {
    /// Whether branching on its base can settle it for every copy and lane.
    pub fn is_separable(&self) -> bool {
        self.mixed.terms().is_empty() && self.computed.terms().is_empty()
    }
}

/// A read or a store.
pub struct Access {
    pub tensor: TensorId,
    pub offset: Site,
    /// The access happens where all of these are `>= 0`.
    pub tests: Vec<Site>,
    /// Whether every lane of every copy stays inside the buffer, whatever the tests say.
    pub is_safe: bool,
}

pub struct Sites<'a> {
    pub program: &'a Program,
    pub bases: &'a mut Bases,
    unrolled: Vec<Var>,
    lane: Option<Loop>,
    lookups: Vec<Var>,
    lanes: i64,
}

impl<'a> Sites<'a> {
    pub fn new(program: &'a Program, placed: &Placed, lanes: i64, bases: &'a mut Bases) -> Self {
        let lookups = placed.lookups();
        let unrolled = placed.unrolled_loops().iter().map(|each| each.var).collect();
        Self { program, bases, unrolled, lane: placed.vector_loop(), lookups, lanes }
    }

    pub fn site(&mut self, index: &Index) -> Result<Site, Refusal> {
        let is_lane = |var| self.lane.is_some_and(|lane| lane.var == var);
        let is_fixed = |var| is_lane(var) || self.unrolled.contains(&var);
        let [mut base, mut mixed, mut computed] = Default::default();
        let mut fixed = Index::from(index.constant());
        for (atom, factor) in index.terms() {
            let part: &mut Index = match atom {
                _ if !atom.any_var(&mut |var| !is_fixed(var)) => &mut fixed,
                _ if atom.any_var(&mut |var| is_lane(var) || self.lookups.contains(&var)) => {
                    &mut computed
                }
                _ if atom.any_var(&mut |var| is_fixed(var)) => &mut mixed,
                _ => &mut base,
            };
            part.add_term(atom, *factor);
        }
        let computed_type = index_type(&computed, &self.program.ranges);
        if computed.any_var(&mut |var| is_lane(var)) {
            self.require_narrow(&computed)?;
        }
        let uses_lane = index.any_var(&mut |var| is_lane(var));
        Ok(Site {
            base: self.bases.number(&base),
            fixed,
            mixed,
            computed,
            computed_type,
            uses_lane,
        })
    }

    fn require_narrow(&self, index: &Index) -> Result<(), Refusal> {
        match index_type(index, &self.program.ranges) == DType::I32 {
            true => Ok(()),
            false => Err("an index that is needed in vector lanes does not fit 32 bits".into()),
        }
    }

    /// The sites of those tests that can fail.
    pub fn tests(&mut self, tests: impl IntoIterator<Item = Index>) -> Result<Vec<Site>, Refusal> {
        let (mut sites, ranges) = (Vec::new(), &self.program.ranges);
        for test in tests.into_iter().filter(|test| test.bounds(ranges).lo < 0) {
            let test = without_division(test);
            self.require_narrow(&test)?;
            sites.push(self.site(&test)?);
        }
        Ok(sites)
    }

    pub fn store(&mut self, placed: &Placed) -> Result<Access, Refusal> {
        let (program, tensor) = (self.program, placed.tensor);
        let stored = program.stored_subscripts(tensor, placed.subscripts(program));
        let guards = program.nests[tensor.0].guards.iter().filter(|guard| !guard.reduces);
        let tests = self.tests(guards.map(|guard| guard.test.clone()))?;
        let offset = self.site(&program.offset(tensor, &stored))?;
        Ok(Access { tensor, offset, tests, is_safe: false })
    }

    /// A read is tested against its own tensor, so it is safe in iterations that guards rule out too.
    pub fn read(&mut self, read: &Read) -> Result<Access, Refusal> {
        let (program, tensor) = (self.program, read.tensor);
        let stored = program.stored_subscripts(tensor, &read.subscripts);
        let offset = program.offset(tensor, &stored);
        let elements = program.layouts[tensor.0].elements(program.stored_shape(tensor));
        let inside =
            |offset: &Index| Interval::below(elements).covers(offset.bounds(&program.ranges));
        let idle_lanes = self.lane.filter(|lane| offset.stride(lane.var) == Some(1));
        let idle_lanes = idle_lanes.map_or(0, |lane| self.lanes - lane.extent);
        let is_safe = inside(&offset) && inside(&(offset.clone() + idle_lanes));

        // Without a fill, what is read outside the tensor is never used: it only must not fault.
        let mut tests = Vec::new();
        let within = |(at, extent): (&Index, &i64)| [at.clone(), -at.clone() + (extent - 1)];
        if read.fill.is_some() {
            let shape = &program.func.tensor(tensor).shape;
            tests.extend(read.subscripts.iter().zip(shape).flat_map(within));
        }
        if !inside(&offset) {
            let more: Vec<_> =
                stored.iter().zip(program.stored_shape(tensor)).flat_map(within).collect();
            tests.retain(|test| !more.contains(test));
            tests.extend(more);
        }
        let tests = self.tests(tests)?;
        Ok(Access { tensor, offset: self.site(&offset)?, tests, is_safe })
    }
}

/// Whether a term leaves its reduction unchanged wherever this read of it falls on its fill.
///
/// Zero times a constant counts as zero, although a weight that is not finite would give NaN.
pub fn cancels(term: &Expr, read: &Read, identity: Scalar, constants: &[bool]) -> bool {
    let is_the_read = |expr: &Expr| matches!(expr, Expr::Read(own) if std::ptr::eq(own, read));
    let is_weight = |expr: &Expr| matches!(expr, Expr::Read(Read { tensor, fill: None, .. }) if constants[tensor.0]);
    read.fill == Some(identity)
        && match term {
            Expr::Binary(tunesmith_ir::BinaryOp::Mul, a, b) if identity.bits() == 0 => {
                (is_the_read(a) && is_weight(b)) || (is_weight(a) && is_the_read(b))
            }
            _ => is_the_read(term),
        }
}
