//! Sizes that need not be known until a call: the extents of axes, and the strides that follow.
//!
//! A size is *fixed* if it is a number, and *open* if it depends on [symbols](SizeSymbol). Sizes have
//! no order, since a comparison may hold in one call and fail in the next. Code that must be right
//! for every call asks what can be proved, as with [`Size::is_at_most`]. Code that only decides
//! what is fastest uses [`Size::typical`].

mod bounds;
mod divide;
mod intern;
mod polynomial;
mod print;

use std::iter::{Product, Sum};
use std::ops::{Add, AddAssign, Mul, MulAssign, Neg, Sub, SubAssign};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub(crate) use divide::gcd;
pub use intern::OpenSize;
use intern::{Operation, remembered};
pub use polynomial::Factor;
use polynomial::Polynomial;

/// A number that each call gives, such as the length of a sequence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SizeSymbol {
    /// The position of its value in a call's list of sizes.
    pub number: usize,
    /// The value that heuristics assume.
    pub typical: i64,
    /// The range of its values, which proofs rely on. `least` is never negative.
    pub least: i64,
    pub most: i64,
}

impl SizeSymbol {
    /// The largest value that any symbol may have.
    pub const MAX: i64 = i32::MAX as i64;

    /// A symbol that may have any positive value.
    pub fn new(number: usize, typical: i64) -> Self {
        Self { number, typical, least: 1, most: Self::MAX }
    }
}

/// A polynomial over symbols, and over quotients, minima and maxima of other sizes.
///
/// Sizes are kept in a normal form, and `==` compares those forms. So equal sizes are equal in every
/// call, while unequal ones may still be equal in some. Arithmetic saturates.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Size {
    typical: i64,
    open: Option<OpenSize>,
}

impl Size {
    /// The bounds of an open size are clamped to this magnitude, so that sums of them cannot
    /// overflow. A call in which a size exceeds it must not run.
    pub const LIMIT: i64 = 1 << 40;

    pub const fn new(number: i64) -> Self {
        Self { typical: number, open: None }
    }

    /// The number, unless the size is open.
    pub fn fixed(self) -> Option<i64> {
        self.open.is_none().then_some(self.typical)
    }

    pub fn open(self) -> Option<OpenSize> {
        self.open
    }

    pub fn is_open(self) -> bool {
        self.open.is_some()
    }

    /// The value when every symbol has its typical one. For a fixed size that is its only value.
    pub fn typical(self) -> i64 {
        self.typical
    }

    /// A number that the size is never below.
    pub fn least(self) -> i64 {
        let Some(OpenSize(interned)) = self.open else { return self.typical };
        *interned.least.get_or_init(|| bounds::least(&interned.polynomial))
    }

    /// A number that the size is never above.
    pub fn most(self) -> i64 {
        let Some(OpenSize(interned)) = self.open else { return self.typical };
        *interned.most.get_or_init(|| -bounds::least(&interned.polynomial.scaled(-1)))
    }

    /// Whether `self <= other` can be proved for every call.
    pub fn is_at_most(self, other: impl Into<Self>) -> bool {
        let other = other.into();
        match (self.fixed(), other.fixed()) {
            (Some(a), Some(b)) => a <= b,
            // A number may be too large to subtract, as the end of a slice often is.
            (Some(number), None) => number <= other.least(),
            (None, Some(number)) => self.most() <= number,
            (None, None) => (other - self).least() >= 0,
        }
    }

    pub fn min(self, other: impl Into<Self>) -> Self {
        match other.into() {
            other if self.is_at_most(other) => self,
            other if other.is_at_most(self) => other,
            other => Factor::commuted(Factor::Min, self, other).into(),
        }
    }

    pub fn max(self, other: impl Into<Self>) -> Self {
        match other.into() {
            other if other.is_at_most(self) => self,
            other if self.is_at_most(other) => other,
            other => Factor::commuted(Factor::Max, self, other).into(),
        }
    }

    /// The size as a sum: each term is a product of factors, and a coefficient. A constant term has
    /// no factors.
    pub fn terms(self) -> Vec<(Vec<Factor>, i64)> {
        self.polynomial().terms().map(|(factors, times)| (factors.to_vec(), times)).collect()
    }

    /// The value for these values of the symbols, or `None` if it overflows or divides by a number
    /// that is not positive.
    pub fn eval(self, values: &[i64]) -> Option<i64> {
        match self.open {
            None => Some(self.typical),
            Some(OpenSize(interned)) => interned.polynomial.eval(values),
        }
    }

    /// Replaces every symbol, and simplifies.
    pub fn substitute(self, replace: &impl Fn(SizeSymbol) -> Self) -> Self {
        let Some(OpenSize(interned)) = self.open else { return self };
        let product = |(factors, times): (&[Factor], i64)| {
            factors.iter().map(|factor| factor.substitute(replace)).product::<Self>() * times
        };
        interned.polynomial.terms().map(product).sum()
    }

    /// Visits each use of a symbol.
    pub fn for_each_symbol(self, visit: &mut impl FnMut(SizeSymbol)) {
        let terms = self.open.iter().flat_map(|open| open.0.polynomial.terms());
        for factor in terms.flat_map(|(factors, _)| factors) {
            match *factor {
                Factor::Symbol(symbol) => visit(symbol),
                Factor::Quotient(a, b) | Factor::Min(a, b) | Factor::Max(a, b) => {
                    a.for_each_symbol(visit);
                    b.for_each_symbol(visit);
                }
            }
        }
    }

    /// The symbol, if the size is exactly that.
    pub fn as_symbol(self) -> Option<SizeSymbol> {
        match self.open?.0.polynomial.as_factor()? {
            Factor::Symbol(symbol) => Some(symbol),
            _ => None,
        }
    }

    fn polynomial(self) -> Polynomial {
        self.open.map_or_else(|| self.typical.into(), |open| open.0.polynomial.clone())
    }
}

/// Conversions of a list of sizes.
pub trait Shape {
    /// The typical value of each size. For a fixed shape, that is the shape.
    fn typical(&self) -> Vec<i64>;
    /// The numbers, unless a size is open.
    fn fixed(&self) -> Option<Vec<i64>>;
    fn is_open(&self) -> bool;
    fn elements(&self) -> Size;
}

impl Shape for [Size] {
    fn typical(&self) -> Vec<i64> {
        self.iter().map(|size| size.typical).collect()
    }

    fn fixed(&self) -> Option<Vec<i64>> {
        self.iter().map(|size| size.fixed()).collect()
    }

    fn is_open(&self) -> bool {
        self.iter().any(|size| size.is_open())
    }

    fn elements(&self) -> Size {
        self.iter().copied().product()
    }
}

/// A shape of numbers or of sizes, as sizes.
pub fn sizes(shape: &[impl Into<Size> + Copy]) -> Vec<Size> {
    shape.iter().map(|&size| size.into()).collect()
}

impl From<i64> for Size {
    fn from(number: i64) -> Self {
        Self::new(number)
    }
}

impl From<OpenSize> for Size {
    fn from(open: OpenSize) -> Self {
        Self { typical: open.0.typical, open: Some(open) }
    }
}

impl From<SizeSymbol> for Size {
    fn from(symbol: SizeSymbol) -> Self {
        Factor::Symbol(symbol).into()
    }
}

impl From<Factor> for Size {
    fn from(factor: Factor) -> Self {
        Polynomial::from(factor).intern()
    }
}

impl PartialEq<i64> for Size {
    fn eq(&self, number: &i64) -> bool {
        self.fixed() == Some(*number)
    }
}

macro_rules! arithmetic {
    ($($name:ident $method:ident, $assign:ident $assign_method:ident, $on_numbers:ident;)*) => {$(
        impl<T: Into<Size>> $name<T> for Size {
            type Output = Self;
            #[inline]
            fn $method(self, other: T) -> Self {
                match other.into() {
                    other if self.is_open() || other.is_open() => {
                        remembered(Operation::$name, self, other, || {
                            self.polynomial().$method(&other.polynomial()).intern()
                        })
                    }
                    other => self.typical.$on_numbers(other.typical).into(),
                }
            }
        }

        impl<T: Into<Size>> $assign<T> for Size {
            fn $assign_method(&mut self, other: T) {
                *self = self.$method(other);
            }
        }
    )*};
}
arithmetic! {
    Add add, AddAssign add_assign, saturating_add;
    Sub sub, SubAssign sub_assign, saturating_sub;
    Mul mul, MulAssign mul_assign, saturating_mul;
}

impl Neg for Size {
    type Output = Self;
    fn neg(self) -> Self {
        self * -1
    }
}

impl Sum for Size {
    fn sum<I: Iterator<Item = Self>>(sizes: I) -> Self {
        sizes.fold(0.into(), Add::add)
    }
}

impl Product for Size {
    fn product<I: Iterator<Item = Self>>(sizes: I) -> Self {
        sizes.fold(1.into(), Mul::mul)
    }
}

/// The serialized form of a size.
#[derive(Serialize, Deserialize)]
enum Written {
    Fixed(i64),
    Open(OpenSize),
}

impl Serialize for Size {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.open.map_or(Written::Fixed(self.typical), Written::Open).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(match Written::deserialize(deserializer)? {
            Written::Fixed(number) => number.into(),
            Written::Open(open) => open.into(),
        })
    }
}

impl Serialize for OpenSize {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.polynomial.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for OpenSize {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let open = Polynomial::deserialize(deserializer)?.intern().open;
        open.ok_or_else(|| serde::de::Error::custom("an open size has no symbol"))
    }
}
