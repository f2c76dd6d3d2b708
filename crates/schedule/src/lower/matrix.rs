//! Lowers the part of a register tile that is summed in matrix registers.
//!
//! ```text
//! m0 .. m3 = 0
//! for k.0:
//!     m4, m5 = A[..]; m6, m7 = B[..]
//!     m0 += m4 * m6; ..; m3 += m5 * m7
//! store m0 .. m3 in scratch memory          from where the epilogue takes a row at a time
//! ```
//!
//! At an edge the registers get smaller shapes, so that no load reaches past an operand.

use tunesmith_ir::loops::{
    Address, Block, Buffer, BufferKind, Inst, MATRIX_REGISTERS, MATRIX_SIDE, MatrixOp, MatrixRows,
    Op, Position, Spread, Stmt,
};
use tunesmith_ir::outline::Loop;
use tunesmith_ir::{BinaryOp, DType, Index, Interval, Numerics, Size, Var};

use super::Declarations;
use super::bases::Bases;
use super::builder::BlockBuilder;
use super::known_bounds::KnownBounds;
use crate::cpu_stage::matrix::MatrixTile;
use crate::scheduled_func::iterations;

const WORD_BYTES: i64 = 4;

pub struct MatrixLowering<'a> {
    pub tile: MatrixTile,
    ranges: &'a [Interval],
    /// The scratch buffers for the sums, and for the registers' shapes.
    sums: usize,
    shapes: usize,
    dtype: DType,
}

/// The values of the unrolled loops in one copy of the statement.
type Point = Vec<(Loop, i64)>;

fn points(loops: &[Loop]) -> Vec<Point> {
    loops.iter().fold(vec![Vec::new()], |points, &each| {
        let with =
            |point: Point| (0..each.extent).map(move |at| [&point[..], &[(each, at)]].concat());
        points.into_iter().flat_map(with).collect()
    })
}

/// A point's number among the combinations of some of its loops.
fn number(point: &Point, loops: &[Loop]) -> i64 {
    let digits = point.iter().filter(|(each, _)| loops.contains(each));
    digits.fold(0, |number, (each, at)| number * each.extent + at)
}

fn position(index: &Index, spread: Spread, bases: &mut Bases) -> Position {
    Position { base: bases.number(&index.without_constant()), offset: index.constant(), spread }
}

fn address(buffer: usize, offset: &Index, bases: &mut Bases) -> Address {
    let position = position(offset, Spread::Stride(1), bases);
    Address { buffer, position, indirect: None, packing: None }
}

fn block(ops: impl IntoIterator<Item = (MatrixOp, DType)>) -> Stmt {
    let insts = ops.into_iter().map(|(op, dtype)| Inst { op: Op::Matrix(op.into()), dtype });
    Stmt::Block(Block { insts: insts.collect() })
}

impl<'a> MatrixLowering<'a> {
    pub(super) fn new(
        tile: MatrixTile,
        ranges: &'a [Interval],
        declarations: &mut Declarations,
    ) -> Self {
        let (sums, dtype) = (declarations.buffers.len(), tile.factors[0].dtype.wide());
        let rows = iterations(&tile.outputs()) * tile.rows.extent;
        for (part, dtype, rows) in [("sums", dtype, rows), ("shapes", DType::I32, 1)] {
            let name = format!("{}.{part}", declarations.kernel.name);
            let elements = (rows * MATRIX_SIDE).into();
            declarations.buffers.push(Buffer { name, dtype, elements, kind: BufferKind::Scratch });
        }
        Self { tile, ranges, sums, shapes: sums + 1, dtype }
    }

    /// Where a row of one of the tile's sums is stored.
    pub fn sum(&self, number: i64, row: Index, bases: &mut Bases) -> Address {
        address(self.sums, &((row + number * self.tile.rows.extent) * MATRIX_SIDE), bases)
    }

    /// The registers of a copy's sum, and of its two factors.
    fn registers(&self, point: &Point) -> [u8; 3] {
        let (outputs, [left, right]) = (self.tile.outputs(), &self.tile.factors);
        let mut taken = 0;
        [&outputs, &left.copies, &right.copies].map(|loops| {
            taken += iterations(loops);
            (taken - iterations(loops) + number(point, loops)) as u8
        })
    }

    /// An index at the first row, word and lane of a copy.
    fn at_start(&self, index: &Index, point: &Point) -> Index {
        let MatrixTile { rows, words, lanes, dot, .. } = self.tile;
        let starts = [rows, words, lanes, dot].map(|each| (each, 0));
        let value = |var: Var| {
            let found = point.iter().chain(&starts).find(|(each, _)| each.var == var);
            found.map_or(var.into(), |&(_, at)| at.into())
        };
        index.substitute(&value, self.ranges)
    }

    /// Gives the registers the shapes of a tile that lies at no edge.
    pub fn configure_whole(&self, bases: &mut Bases) -> Vec<Stmt> {
        self.configure(&points(&self.tile.outputs()), &[], bases)
    }

    /// Shapes the registers of some copies, without the rows and lanes that the guards rule out.
    fn configure(&self, copies: &[Point], guards: &[Index], bases: &mut Bases) -> Vec<Stmt> {
        let MatrixTile { rows, words, lanes, .. } = self.tile;
        let mut shapes = [None; MATRIX_REGISTERS];
        for point in copies {
            let sides = [[rows, lanes], [rows, words], [words, lanes]];
            for (register, sides) in self.registers(point).into_iter().zip(sides) {
                shapes[usize::from(register)] = Some((point, sides));
            }
        }
        // The 64 bytes are one vector: a constant, plus each count that varies times its place.
        let mut builder = BlockBuilder::new(Numerics::Exact);
        let (mut fixed, mut varying) = ([0; MATRIX_SIDE as usize], Vec::new());
        fixed[0] = 1;
        for (register, shape) in shapes.into_iter().enumerate() {
            let Some((point, sides)) = shape else { continue };
            let places = [(48 + register, 1), (16 + 2 * register, WORD_BYTES)];
            for (side, (byte, unit)) in sides.into_iter().zip(places) {
                let limits = guards.iter().filter(|test| test.uses(side.var));
                let count = limits.fold(Index::from(side.extent), |count, test| {
                    count.min_with(self.at_start(test, point) + 1, self.ranges)
                });
                let mut place = [0; MATRIX_SIDE as usize];
                place[byte / 4] = unit << (8 * (byte % 4));
                match count.as_constant() {
                    Some(count) => fixed[byte / 4] += count * place[byte / 4],
                    None => varying.push((count, place)),
                }
            }
        }
        let mut vector = |builder: &mut BlockBuilder, index: &Index, spread| {
            builder.pure(Op::Index(position(index, spread, bases)), DType::I32)
        };
        let mut all = vector(&mut builder, &0.into(), Spread::Listed(fixed.into()));
        for (count, place) in varying {
            let count = vector(&mut builder, &count, Spread::NONE);
            let place = vector(&mut builder, &0.into(), Spread::Listed(place.into()));
            let term = builder.binary(BinaryOp::Mul, count, place);
            all = builder.binary(BinaryOp::Add, all, term);
        }
        let stored = address(self.shapes, &0.into(), bases);
        builder.append(Op::Store(stored.clone(), all, None), DType::I32);
        vec![Stmt::Block(builder.finish()), block([(MatrixOp::Configure(stored), DType::I32)])]
    }

    /// Computes and stores the tile's sums. The registers are [whole](Self::configure_whole) before
    /// and after.
    pub fn statements(&self, known: &KnownBounds, bases: &mut Bases) -> Vec<Stmt> {
        let MatrixTile { rows, lanes, unrolled, guards, .. } = &self.tile;
        let is_inner = |var| unrolled.iter().chain([rows, lanes]).any(|each| each.var == var);
        let least = guards.iter().map(|test| {
            let (inner, outer) = test.partition(is_inner);
            outer + known.bounds(&inner).lo
        });
        let doubts = Vec::from_iter(least.filter(|test| known.bounds(test).lo < 0));
        let copies = points(&self.tile.outputs());
        let is_edge = doubts.iter().any(|test| known.bounds(test).hi < 0);
        let Some(test) = doubts.into_iter().reduce(|a, b| a.min_with(b, self.ranges)) else {
            return self.product(&copies, bases);
        };
        let mut edge = self.at_edge(&copies, &[], known, bases);
        edge.extend(self.configure_whole(bases));
        match is_edge {
            true => edge,
            false => vec![Stmt::If { test, then: self.product(&copies, bases), otherwise: edge }],
        }
    }

    /// Branches until it is known which copies have any output. The tests in `held` hold.
    fn at_edge(
        &self,
        copies: &[Point],
        held: &[Index],
        known: &KnownBounds,
        bases: &mut Bases,
    ) -> Vec<Stmt> {
        let guards = &self.tile.guards;
        let tests = |point| Vec::from_iter(guards.iter().map(|test| self.at_start(test, point)));
        let is_open = |test: &Index| known.bounds(test).lo < 0 && !held.contains(test);
        let Some(test) = copies.iter().flat_map(tests).find(is_open) else {
            return match copies.is_empty() {
                true => Vec::new(),
                false => {
                    [self.configure(copies, guards, bases), self.product(copies, bases)].concat()
                }
            };
        };
        // Of two tests that differ by a constant, the lesser fails where the greater does.
        let fails_too =
            |other: &Index| (other.clone() - test.clone()).as_constant().is_some_and(|n| n <= 0);
        let others = copies.iter().filter(|point| !tests(point).iter().any(fails_too));
        let otherwise = self.at_edge(&Vec::from_iter(others.cloned()), held, known, bases);
        if known.bounds(&test).hi < 0 {
            return otherwise;
        }
        let then =
            self.at_edge(copies, &[held, std::slice::from_ref(&test)].concat(), known, bases);
        vec![Stmt::If { test, then, otherwise }]
    }

    fn product(&self, copies: &[Point], bases: &mut Bases) -> Vec<Stmt> {
        let MatrixTile { steps, unrolled, factors, .. } = &self.tile;
        let sums = Vec::from_iter(copies.iter().map(|point| self.registers(point)[0]));
        let rows = |first, bytes: Size, bases: &mut Bases| MatrixRows {
            first,
            stride: position(&bytes.into(), Spread::NONE, bases),
        };
        let (mut ops, mut loaded) = (Vec::new(), [const { None }; MATRIX_REGISTERS]);
        for point in points(unrolled) {
            let [sum, left, right] = self.registers(&point);
            if !sums.contains(&sum) {
                continue;
            }
            for (factor, register) in factors.iter().zip([left, right]) {
                let offset = self.at_start(&factor.offset, &point);
                if loaded[usize::from(register)].replace(offset.clone()).as_ref() != Some(&offset) {
                    let first = address(factor.tensor.0, &offset, bases);
                    let from = rows(first, factor.stride * factor.dtype.bytes() as i64, bases);
                    ops.push((MatrixOp::Load(register, from), factor.dtype));
                }
            }
            let elements = factors.each_ref().map(|factor| factor.dtype);
            ops.push((MatrixOp::MulAdd { sum, left, right, elements }, self.dtype));
        }
        let terms = steps.iter().rfold(block(ops), |body, each| {
            let end = self.ranges[each.var.0].extent().into();
            Stmt::For { var: each.var, start: 0.into(), end, body: vec![body] }
        });
        let stores = sums.iter().map(|&sum| {
            let first = self.sum(sum.into(), 0.into(), bases);
            let to = rows(first, (MATRIX_SIDE * WORD_BYTES).into(), bases);
            (MatrixOp::Store(sum, to), self.dtype)
        });
        vec![block(sums.iter().map(|&sum| (MatrixOp::Zero(sum), self.dtype))), terms, block(stores)]
    }
}
