//! AutoTVM's context relation features, which do not depend on the number of loops.

/// The thresholds are 2⁰ to 2¹⁹.
const THRESHOLDS: usize = 20;
pub const PER_OPERAND: usize = 4 * THRESHOLDS;

/// How one loop accesses one operand.
#[derive(Clone, Copy)]
pub struct LoopContext {
    /// The number of distinct elements that the loop touches.
    pub touched: f64,
    /// The number of iterations per element touched.
    pub reuse: f64,
    /// The product of the extents outside the loop.
    pub outside: f64,
}

/// Returns a row for each of four pairs `(a, b)` of quantities. For each threshold, the row has the
/// largest `b` over the loops whose `a` is below the threshold.
pub fn relations(loops: impl Iterator<Item = LoopContext>) -> [[f32; THRESHOLDS]; 4] {
    let mut rows = [[0.0f32; THRESHOLDS]; 4];
    for LoopContext { touched, reuse, outside } in loops {
        let pairs = [(touched, reuse), (reuse, touched), (touched, outside), (outside, touched)];
        for (row, (bounded, value)) in rows.iter_mut().zip(pairs) {
            let first_above = (bounded as u64).checked_ilog2().map_or(0, |bits| bits + 1);
            if let Some(largest) = row.get_mut(first_above as usize) {
                *largest = largest.max(value as f32);
            }
        }
    }
    for row in &mut rows {
        (1..THRESHOLDS).for_each(|at| row[at] = row[at].max(row[at - 1]));
    }
    rows
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_threshold_sees_the_loops_below_it() {
        let loops = [(4.0, 1.0, 600.0), (4.0, 6.0, 100.0), (40.0, 9.0, 1.0)];
        let loops = loops.map(|(touched, reuse, outside)| LoopContext { touched, reuse, outside });
        let [reuse, touched, outside, _] = relations(loops.into_iter());
        assert_eq!(reuse[..8], [0.0, 0.0, 0.0, 6.0, 6.0, 6.0, 9.0, 9.0]);
        assert_eq!(touched[..6], [0.0, 4.0, 4.0, 4.0, 40.0, 40.0]);
        assert_eq!(outside[19], 600.0);
    }
}
