//! Open sizes, and indices over them, keep their values and bounds through every simplification.

use tunesmith_ir::{Index, Interval, Layout, Size, SizeSymbol, Var};

fn symbol(number: usize) -> Size {
    SizeSymbol::new(number, 100).into()
}

fn var(number: usize) -> Index {
    Var(number).into()
}

/// A random size, and its value when the symbols have `values`.
fn random_size(rng: &mut fastrand::Rng, values: &[i64], depth: u32) -> (Size, i64) {
    if depth == 0 {
        let (at, number) = (rng.usize(..values.len()), rng.i64(-6..13));
        return if rng.u8(..3) > 0 { (symbol(at), values[at]) } else { (number.into(), number) };
    }
    let [(a, x), (b, y)] = [depth - 1, rng.u32(..depth)].map(|n| random_size(rng, values, n));
    let divisor = rng.i64(1..9);
    match rng.u8(..9) {
        0 => (a + b, x + y),
        1 => (a - b, x - y),
        2 => (a * b, x * y),
        3 => (a.min(b), x.min(y)),
        4 => (a.max(b), x.max(y)),
        5 => (a.div_floor(divisor), x.div_euclid(divisor)),
        6 => (a.mod_floor(divisor), x.rem_euclid(divisor)),
        7 if y > 0 => (a.div_floor(b), x.div_euclid(y)),
        _ if y > 0 => (a.div_ceil(b), (x + y - 1).div_euclid(y)),
        _ => (a, x),
    }
}

#[test]
fn sizes_keep_their_values_and_bounds() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..20_000 {
        let values = [rng.i64(1..4), rng.i64(1..40)];
        let (size, expected) = random_size(&mut rng, &values, 3);
        assert_eq!(size.eval(&values), Some(expected), "{size} at {values:?}");
        assert!((size.least()..=size.most()).contains(&expected), "{size} at {values:?}");
        assert_eq!(size.substitute(&|symbol| values[symbol.number].into()), expected, "{size}");
    }
}

#[test]
fn indices_keep_their_values_and_bounds() {
    let mut rng = fastrand::Rng::with_seed(2);
    for _ in 0..10_000 {
        let values = [rng.i64(1..4), rng.i64(1..12)];
        let (n, m) = (symbol(0), symbol(1));
        let choices = [n, m, n * m, m + 2, m * 3, m.div_ceil(2), 2.into(), 3.into(), 6.into()];
        let pick = |rng: &mut fastrand::Rng| {
            let size = choices[rng.usize(..choices.len())];
            (size, size.eval(&values).unwrap())
        };
        let extents = [(); 3].map(|()| pick(&mut rng));
        let ranges = extents.map(|(extent, _)| Interval::below(extent));
        let point = extents.map(|(_, extent)| rng.i64(0..extent));
        let (mut index, mut expected) = (Index::default(), 0i64);
        for _ in 0..rng.usize(1..7) {
            let (at, (size, number)) = (rng.usize(..3), pick(&mut rng));
            (index, expected) = match rng.u8(..8) {
                0 => (index.div_floor(size, &ranges), expected.div_euclid(number)),
                1 => (index.mod_floor(size, &ranges), expected.rem_euclid(number)),
                2 => (index - size, expected - number),
                3 => (index.min_with(var(at), &ranges), expected.min(point[at])),
                4 => (index * extents[at].0 + var(at), expected * extents[at].1 + point[at]),
                5 => (index - var(at), expected - point[at]),
                _ => (index + var(at) * size, expected + point[at] * number),
            };
        }
        let fixed_ranges = extents.map(|(_, extent)| Interval::below(extent));
        for index in [index.simplify(&ranges), index] {
            let fixed = index.map_sizes(&|symbol| values[symbol.number].into(), &fixed_ranges);
            assert_eq!(fixed.eval(&point), expected, "{index:?} at {values:?}");
            assert!(index.bounds(&ranges).covers(Interval::point(expected)), "{index:?}");
            let [lo, hi] = index.span(&ranges).map(|end| end.eval(&values).unwrap());
            assert!((lo..=hi).contains(&expected), "{index:?} at {values:?}");
        }
    }
}

#[test]
fn a_size_has_one_form_however_it_was_reached() {
    let n = symbol(0);
    let halved = |size: Size| (size - 1).div_floor(2) + 1;
    assert_eq!(halved(halved(n)), n.div_ceil(4));
    assert_eq!((n * 6 + 2).div_floor(2), n * 3 + 1);
    assert_eq!(((n + 1) * symbol(1) * 12).div_exact(n + 1), Some(symbol(1) * 12));
    assert_eq!((n * n + n.div_ceil(4) * 2 - 3).to_string(), "$0*$0 + 2*(($0 + 3) / 4) - 3");
}

#[test]
fn proofs_relate_a_quotient_to_its_dividend() {
    let n = symbol(0);
    assert!((n.div_floor(4) * 4).is_at_most(n));
    assert!(n.is_at_most(n.div_ceil(4) * 4));
    assert!(n.div_ceil(2).is_at_most(n) && !n.is_at_most(n.div_ceil(2)));
    assert_eq!((n.mod_floor(6).least(), n.mod_floor(6).most()), (0, 5));
    assert_eq!(n.min(i64::MAX), n);
}

#[test]
fn a_reshape_of_open_axes_leaves_no_division_in_an_address() {
    let (n, m) = (symbol(0), symbol(1) + 1);
    let ranges = [n * m * 12].map(Interval::below);
    let digits = [
        var(0).div_floor(m * 12, &ranges),
        var(0).div_floor(12, &ranges).mod_floor(m, &ranges),
        var(0).mod_floor(12, &ranges),
    ];
    assert_eq!(Layout::row_major(3).offset(&[n, m, 12.into()], &digits, &ranges), var(0));
    assert!(digits[0].is_below(n, &ranges));

    let ranges = [n, 12.into(), m].map(Interval::below);
    let position = (var(0) * 12 + var(1)) * m + var(2);
    assert_eq!(position.div_floor(m * 12, &ranges), var(0));
    assert_eq!(position.div_floor(m, &ranges).mod_floor(12, &ranges), var(1));
    assert_eq!(position.mod_floor(m, &ranges), var(2));
}
