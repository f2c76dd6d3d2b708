//! Generates whole statements. The method for each kind returns the statement's body, and leaves
//! the output's axes in `scope`.

use tunesmith_ir::DType;

use super::value::{DeclaredTensor, NamedAxis, Snippet, axes, binders, points};
use super::{Generator, NUMBERS};

impl Generator<'_> {
    pub fn statement(&mut self, name: String) -> String {
        let body = match self.rng.u8(..12) {
            0..3 => self.contraction(),
            3..5 => self.window(),
            5 => self.padded_convolution(),
            _ => self.free_form(),
        };
        let body = if body.dtype == DType::Bool { body } else { self.epilogue(body) };
        let body = self.stored(body);
        let statement = format!("    {name}[{}] = {}\n", binders(&self.scope), body.text);
        let shape = self.scope.drain(..).map(|axis| axis.extent).collect();
        self.arrays.push(DeclaredTensor { value: Snippet { text: name, ..body }, shape });
        statement
    }

    /// Perhaps casts an exact value to a narrow type, which wraps it or rounds it to a whole number.
    fn stored(&mut self, value: Snippet) -> Snippet {
        let dtype = self.storage(value.dtype);
        if !dtype.is_narrow() || !value.exact {
            return value;
        }
        let value = if dtype.is_float() { value.clamped(30_000) } else { value };
        let bound = dtype.range().map_or(2 * value.bound, |range| range.hi + 1);
        value.with(format!("{dtype}({})", value.text), bound)
    }

    fn free_form(&mut self) -> Snippet {
        let last = self.arrays.last().cloned().filter(|_| !self.one_in(3));
        let (rank, depth) = (self.rng.usize(..=4), self.rng.u32(1..=3));
        let shape = last.as_ref().map(|array| array.shape.clone());
        self.scope = axes("i", &shape.unwrap_or_else(|| self.extents(rank, self.budget / 16)));
        match (last, self.rng.u8(..10)) {
            (Some(array), 0..5) => array.at(&self.scope),
            (_, 0 | 5) => {
                let text = self.condition(depth);
                Snippet { text, dtype: DType::Bool, bound: 1, exact: true }
            }
            (_, 1 | 6 | 7) => self.smooth(depth),
            _ => {
                let dtype = if self.rng.bool() { self.pick(&NUMBERS) } else { self.float };
                self.exact(dtype, depth)
            }
        }
    }

    /// A matrix product, or a relative with other axes or another semiring.
    fn contraction(&mut self) -> Snippet {
        let source = self.source(1..=3, self.budget / 16);
        let left = axes("i", &source.shape);
        let count = self.rng.usize(..=2);
        let added = axes("j", &self.extents(count, self.budget / points(&left)));
        self.scope = left.clone();
        let mut reduced = vec![self.scope.remove(self.rng.usize(..left.len()))];
        if self.one_in(4) {
            reduced.extend(self.scope.pop());
        }
        let batch = if self.one_in(3) { self.some_of(&self.scope.clone()) } else { Vec::new() };
        let mut right = [&batch[..], &reduced, &added].concat();
        self.scope.extend(added);
        if self.one_in(3) {
            self.rng.shuffle(&mut right);
            self.rng.shuffle(&mut self.scope);
        }
        let (outer, inner) = match self.one_in(3) {
            true => self.pick(&[
                ("max", "+"),
                ("min", "+"),
                ("max", "*"),
                ("sum", "max"),
                ("prod", "-"),
            ]),
            false => ("sum", "*"),
        };
        let constant = self.rng.bool();
        let right = self.operand(source.value.dtype, &right, constant);
        source.at(&left).combine(inner, right).reduce(outer, &reduced)
    }

    /// Pooling, or a depthwise or full convolution, over the last one or two axes.
    fn window(&mut self) -> Snippet {
        let source = self.source(2..=4, self.budget / 40);
        let (dtype, rank) = (source.value.dtype, source.shape.len());
        let channel = rank - 1 - self.rng.usize(1..rank.min(3));
        self.scope = axes("i", &source.shape);
        let mut subscripts: Vec<String> = self.scope.iter().map(|axis| axis.name.clone()).collect();
        let mut taps = Vec::new();
        for (axis, subscript) in subscripts.iter_mut().enumerate().skip(channel + 1) {
            let size = self.pick(&[1, 2, 3, 3, 3, 5]);
            let (stride, dilation) = (self.pick(&[1, 1, 2, 3]), self.pick(&[1, 1, 1, 2]));
            let reach = dilation * (size - 1);
            let padding = self.pick(&[0, reach / 2, reach / 2, reach]);
            self.scope[axis].extent =
                (source.shape[axis] + 2 * padding - reach - 1).max(0) / stride + 1;
            *subscript = match self.one_in(6) {
                true => format!("{stride}*i{axis} - {dilation}*t{axis} + {}", reach - padding),
                false => format!("{stride}*i{axis} + {dilation}*t{axis} - {padding}"),
            };
            taps.push(NamedAxis { name: format!("t{axis}"), extent: size });
        }

        let kind = self.rng.u8(..4);
        if kind == 0 {
            let op = self.pick(&["max", "max", "min", "sum"]);
            let fill = match (op, dtype) {
                ("max", DType::F32 | DType::F64) if self.rng.bool() => "-inf",
                ("min", DType::F32 | DType::F64) if self.rng.bool() => "inf",
                _ => self.pick(&["0", "-2"]),
            };
            let pooled = source.read(&subscripts.join(", "), Some(fill)).reduce(op, &taps);
            // A window may lie wholly in the padding.
            let limit = pooled.bound;
            let bound = if fill.ends_with("inf") { i64::MAX } else { limit };
            return Snippet { bound, ..pooled }.clamped(limit);
        }
        if kind > 1 {
            subscripts[channel] = "c".into();
            taps.insert(0, NamedAxis { name: "c".into(), extent: source.shape[channel] });
            self.scope[channel].extent = 1;
            let most_points = self.budget / points(&self.scope) / points(&taps);
            self.scope[channel].extent = self.extents(1, most_points)[0];
        }
        let (fill, constant) = (self.pick(&["0", "0", "0", "2"]), !self.one_in(4));
        let weights = [&self.scope[channel..=channel], &taps].concat();
        let weights = self.operand(dtype, &weights, constant);
        source.read(&subscripts.join(", "), Some(fill)).combine("*", weights).reduce("sum", &taps)
    }

    /// The 3x3 convolution that Winograd's algorithm applies to.
    fn padded_convolution(&mut self) -> Snippet {
        let source = self.source(4..=4, self.budget / 9 / 8);
        let mut shape = source.shape.clone();
        let taps = axes("r", &[shape[1], 3, 3]);
        shape[1] = self.extents(1, self.budget / 9 / shape.iter().product::<i64>())[0];
        self.scope = axes("i", &shape);
        let weights = self.operand(source.value.dtype, &[&self.scope[1..2], &taps].concat(), true);
        let pixel = source.read("i0, r0, i2 + r1 - 1, i3 + r2 - 1", Some("0"));
        pixel.combine("*", weights).reduce("sum", &taps)
    }
}
