//! Interns open sizes, so that they can be copied and compared as cheaply as numbers, and remembers
//! the results of arithmetic on them.

use std::borrow::Borrow;
use std::cell::RefCell;
use std::cmp::Ordering;
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::{LazyLock, Mutex, OnceLock, PoisonError};

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::{Polynomial, Size};

/// A size that is not a number. Each distinct one lives as long as the process, and takes about two
/// hundred bytes. A model has a few thousand, which are the same each time that it is loaded.
#[derive(Clone, Copy)]
pub struct OpenSize(pub(super) &'static Interned);

pub(super) struct Interned {
    pub polynomial: Polynomial,
    pub typical: i64,
    pub least: OnceLock<i64>,
    pub most: OnceLock<i64>,
    /// The result of [`OpenSize::products`].
    products: OnceLock<Vec<(Option<OpenSize>, i64)>>,
    hash: u64,
}

/// An entry of the table, which is looked up by its polynomial.
struct ByPolynomial(OpenSize);

static TABLE: LazyLock<Mutex<FxHashSet<ByPolynomial>>> = LazyLock::new(Mutex::default);

impl Polynomial {
    pub(super) fn intern(self) -> Size {
        if let Some(number) = self.as_constant() {
            return number.into();
        }
        let mut table = TABLE.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(ByPolynomial(open)) = table.get(&self) {
            return (*open).into();
        }
        let (typical, hash) = (self.typical(), FxBuildHasher.hash_one(&self));
        let (least, most, products) = Default::default();
        let interned = Interned { polynomial: self, typical, least, most, products, hash };
        let open = OpenSize(Box::leak(interned.into()));
        table.insert(ByPolynomial(open));
        open.into()
    }
}

impl OpenSize {
    /// The size's terms, each as the product of its factors and a coefficient. The constant term has
    /// no product.
    pub(crate) fn products(self) -> &'static [(Option<Self>, i64)] {
        self.0.products.get_or_init(|| {
            let product = |factors: &[_]| factors.iter().copied().map(Size::from).product::<Size>();
            self.0
                .polynomial
                .terms()
                .map(|(factors, times)| (product(factors).open(), times))
                .collect()
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Operation {
    Add,
    Sub,
    Mul,
    Div,
}

/// A thread forgets its results when it has this many.
const MAX_REMEMBERED: usize = 1 << 14;

/// The result of an operation, from `compute` unless this thread has it already. Lowering repeats
/// the same few operations for every copy in a tile.
pub(super) fn remembered(
    operation: Operation,
    a: Size,
    b: Size,
    compute: impl Fn() -> Size,
) -> Size {
    thread_local! {
        static RESULTS: RefCell<FxHashMap<(Operation, Size, Size), Size>> = RefCell::default();
    }
    let key = (operation, a, b);
    RESULTS.with_borrow(|results| results.get(&key).copied()).unwrap_or_else(|| {
        let result = compute();
        RESULTS.with_borrow_mut(|results| {
            if results.len() == MAX_REMEMBERED {
                results.clear();
            }
            results.insert(key, result)
        });
        result
    })
}

// An interned size is compared by address. Its order and its hash follow its polynomial, so that
// neither depends on what the process has compiled before.

impl PartialEq for OpenSize {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}

impl Eq for OpenSize {}

impl Ord for OpenSize {
    fn cmp(&self, other: &Self) -> Ordering {
        if self == other { Ordering::Equal } else { self.0.polynomial.cmp(&other.0.polynomial) }
    }
}

impl PartialOrd for OpenSize {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Hash for OpenSize {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.0.hash);
    }
}

impl Borrow<Polynomial> for ByPolynomial {
    fn borrow(&self) -> &Polynomial {
        &self.0.0.polynomial
    }
}

impl PartialEq for ByPolynomial {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl Eq for ByPolynomial {}

impl Hash for ByPolynomial {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.0.polynomial.hash(state);
    }
}
