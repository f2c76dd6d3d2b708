//! Chooses shapes, declares arguments and reads tensors.

use tunesmith_ir::DType;

use super::value::{DeclaredTensor, NamedAxis, Snippet, points};
use super::{EXTENTS, Generator, INTEGERS, NUMBERS, SMALL};

impl Generator<'_> {
    pub fn one_in(&mut self, n: u8) -> bool {
        self.rng.u8(..n) == 0
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    /// Random extents whose product is at most `most_points`, or 1 if that is below 1.
    pub fn extents(&mut self, count: usize, most_points: i64) -> Vec<i64> {
        let choices = if self.one_in(3) { &EXTENTS[EXTENTS.len() / 2..] } else { &EXTENTS };
        let mut extents: Vec<i64> = (0..count).map(|_| self.pick(choices)).collect();
        while extents.iter().product::<i64>() > most_points.max(1) {
            let extent = &mut extents[self.rng.usize(..count)];
            *extent = (*extent + 1) / 2;
        }
        extents
    }

    /// A random subset of the axes, usually in their order.
    pub fn some_of(&mut self, axes: &[NamedAxis]) -> Vec<NamedAxis> {
        let mut chosen: Vec<NamedAxis> = axes.iter().filter(|_| !self.one_in(3)).cloned().collect();
        if self.one_in(4) {
            self.rng.shuffle(&mut chosen);
        }
        chosen
    }

    /// A type that stores values which are computed in `dtype`.
    pub fn storage(&mut self, dtype: DType) -> DType {
        match self.is_narrow {
            true => {
                self.pick(&Vec::from_iter(DType::ALL.into_iter().filter(|it| it.wide() == dtype)))
            }
            false => dtype,
        }
    }

    fn argument(&mut self, dtype: DType, shape: Vec<i64>, constant: bool) -> DeclaredTensor {
        let text = format!("{}{}", if constant { "W" } else { "X" }, self.parameters.len());
        let marker = if constant { "const " } else { "" };
        let stored = self.storage(dtype);
        self.parameters.push(format!("{text}: {marker}{stored}{shape:?}"));
        DeclaredTensor { value: Snippet { text, dtype, bound: SMALL, exact: true }, shape }
    }

    /// A new argument, read at exactly these axes.
    pub fn operand(&mut self, dtype: DType, axes: &[NamedAxis], constant: bool) -> Snippet {
        self.argument(dtype, axes.iter().map(|axis| axis.extent).collect(), constant).at(axes)
    }

    pub fn earlier(&mut self, fits: impl Fn(&DeclaredTensor) -> bool) -> Option<DeclaredTensor> {
        let mut fitting = self.arrays.iter().rev().filter(|array| fits(array));
        let array = if self.rng.bool() {
            fitting.next()
        } else {
            self.rng.choice(fitting.collect::<Vec<_>>())
        };
        array.cloned()
    }

    /// The tensor that a statement works on: the last one if it fits, or else a new input.
    pub fn source(
        &mut self,
        ranks: std::ops::RangeInclusive<usize>,
        most_points: i64,
    ) -> DeclaredTensor {
        let fits = |DeclaredTensor { value, shape }: &&DeclaredTensor| {
            let size_fits =
                ranks.contains(&shape.len()) && shape.iter().product::<i64>() <= most_points;
            size_fits && value.exact && value.dtype != DType::Bool
        };
        self.arrays.last().filter(fits).cloned().unwrap_or_else(|| {
            let dtype = if self.one_in(6) { self.pick(&NUMBERS) } else { self.float };
            let dtype = if self.is_narrow && self.rng.bool() { DType::I32 } else { dtype };
            let rank = self.rng.usize(ranks);
            let shape = self.extents(rank, most_points);
            let array = self.argument(dtype, shape, false);
            self.arrays.push(array.clone());
            array
        })
    }

    /// A random index expression, with an extent that bounds its values.
    pub fn subscript(&mut self) -> NamedAxis {
        if self.scope.is_empty() {
            return NamedAxis { name: self.rng.u8(..2).to_string(), extent: 2 };
        }
        let scope = self.scope.clone();
        let [NamedAxis { name: a, extent: m }, NamedAxis { name: b, extent: n }] =
            [self.pick(&scope), self.pick(&scope)];
        let k = self.pick(&[2, 2, 3, 4, 8]);
        let (name, extent) = match self.rng.u8(..10) {
            0 => (format!("{a} / {k}"), (m - 1) / k + 1),
            1 => (format!("{a} % {k}"), k),
            2 => (format!("{} - {a}", m - 1), m),
            3 => (format!("{} - 2*{a}", 2 * m), 2 * m + 1),
            4 => (format!("{k}*{a} + 1"), k * m),
            5 => (format!("{a} + {b}"), m + n - 1),
            6 => (format!("({n}*{a} + {b}) / {k}"), (m * n - 1) / k + 1),
            7 => (format!("({a} - {b}) % {m}"), m),
            _ => (a, m),
        };
        NamedAxis { name, extent }
    }

    /// Reads a tensor of any shape, with subscripts made to suit it.
    pub fn read_with_any_subscripts(&mut self, array: &DeclaredTensor) -> Snippet {
        let (mut subscripts, mut unused, mut may_be_outside) =
            (Vec::new(), self.scope.clone(), false);
        for &extent in &array.shape {
            let matching = unused.iter().position(|axis| axis.extent == extent);
            let subscript = match matching {
                Some(position) if !self.one_in(6) => unused.remove(position),
                _ => self.subscript(),
            };
            let shifted = self.one_in(8);
            may_be_outside |= shifted;
            subscripts.push(match subscript.name {
                name if shifted => format!("{name} - 1"),
                name if subscript.extent > extent => format!("({name}) % {extent}"),
                name => name,
            });
        }
        array.read(&subscripts.join(", "), may_be_outside.then(|| self.pick(&["0", "1"])))
    }

    fn lookup(&mut self, dtype: DType) -> Snippet {
        let mut subscripts = self.scope.clone();
        let position_axes = self.some_of(&subscripts);
        let (position_type, constant) = (self.pick(&INTEGERS), self.one_in(4));
        let name = self.operand(position_type, &position_axes, constant).text;
        subscripts.drain(..subscripts.len().saturating_sub(self.rng.usize(..3)));
        let extent = self.pick(&EXTENTS);
        subscripts.insert(self.rng.usize(..=subscripts.len()), NamedAxis { name, extent });
        let constant = self.rng.bool();
        let value = self.operand(dtype, &subscripts, constant);
        if self.one_in(5) { value.with(format!("{} ?? 1", value.text), SMALL) } else { value }
    }

    pub fn read(&mut self, dtype: DType) -> Snippet {
        let fits = |array: &DeclaredTensor| array.value.exact && array.value.dtype == dtype;
        if let Some(array) = self.earlier(fits).filter(|_| !self.one_in(3)) {
            return self.read_with_any_subscripts(&array);
        }
        let subscripts = match self.rng.u8(..8) {
            0 => return self.lookup(dtype),
            1 | 2 => {
                let mut subscripts: Vec<NamedAxis> = (0..3).map(|_| self.subscript()).collect();
                while points(&subscripts) > self.budget {
                    subscripts.pop();
                }
                subscripts
            }
            _ => self.some_of(&self.scope.clone()),
        };
        let constant = self.one_in(4);
        self.operand(dtype, &subscripts, constant)
    }
}
