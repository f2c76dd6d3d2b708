//! Dense layers over one flat list of weights, and Adam.
//!
//! The TreeGRU and the tournament network have a few thousand weights and score one candidate at a
//! time, so a tensor library's overhead would be most of the work.
//!
//! All gradients are those of the negated loss, so training adds them to the weights.

use fastrand::Rng;

/// A dense layer's range in the list of weights: a row for each input, and then a row of biases.
#[derive(Clone, Copy)]
pub struct Dense {
    start: usize,
    inputs: usize,
    pub outputs: usize,
}

impl Dense {
    pub const fn first(inputs: usize, outputs: usize) -> Self {
        Self { start: 0, inputs, outputs }
    }

    /// The layer whose weights follow this one's.
    pub const fn then(self, inputs: usize, outputs: usize) -> Self {
        Self { start: self.end(), inputs, outputs }
    }

    pub const fn end(self) -> usize {
        self.start + (self.inputs + 1) * self.outputs
    }

    /// Draws initial weights that scale the input's mean square by `gain`. The biases are zero.
    pub fn initial(self, gain: f32, rng: &mut Rng) -> impl Iterator<Item = f32> {
        let bound = (3.0 * gain / self.inputs as f32).sqrt();
        let weights = (0..self.inputs * self.outputs).map(move |_| bound * (2.0 * rng.f32() - 1.0));
        weights.chain(std::iter::repeat_n(0.0, self.outputs))
    }

    pub fn forward(self, weights: &[f32], input: &[f32], output: &mut [f32]) {
        output.fill(0.0);
        let rows = weights[self.start..self.end()].chunks_exact(self.outputs);
        for (row, &x) in rows.zip(input.iter().chain(&[1.0])).filter(|(_, x)| **x != 0.0) {
            output.iter_mut().zip(row).for_each(|(y, weight)| *y += x * weight);
        }
    }

    /// Backpropagates the outputs' gradients to this layer's weights, adding to `gradients`.
    pub fn backward_weights(self, gradients: &mut [f32], input: &[f32], d_output: &[f32]) {
        let rows = gradients[self.start..self.end()].chunks_exact_mut(self.outputs);
        for (row, &x) in rows.zip(input.iter().chain(&[1.0])).filter(|(_, x)| **x != 0.0) {
            row.iter_mut().zip(d_output).for_each(|(gradient, y)| *gradient += x * y);
        }
    }

    /// Backpropagates the outputs' gradients to this layer's inputs, adding to `d_input`.
    pub fn backward_inputs(self, weights: &[f32], d_input: &mut [f32], d_output: &[f32]) {
        let rows = weights[self.start..self.end()].chunks_exact(self.outputs);
        for (gradient, row) in d_input.iter_mut().zip(rows) {
            *gradient += dot(row, d_output);
        }
    }
}

/// A dot product with eight partial sums, since the compiler may not reorder floats to vectorize
/// it.
fn dot(a: &[f32], b: &[f32]) -> f32 {
    let ((a, a_rest), (b, b_rest), mut sums) = (a.as_chunks::<8>(), b.as_chunks::<8>(), [0.0; 8]);
    for (a, b) in a.iter().zip(b) {
        (0..8).for_each(|lane| sums[lane] += a[lane] * b[lane]);
    }
    sums.iter().sum::<f32>() + a_rest.iter().zip(b_rest).map(|(a, b)| a * b).sum::<f32>()
}

pub fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + (-x).exp())
}

pub struct Adam {
    /// The running mean of each weight's gradient, and of its square.
    moments: Vec<[f32; 2]>,
    steps: i32,
}

impl Adam {
    pub fn new(weights: usize) -> Self {
        Self { moments: vec![[0.0; 2]; weights], steps: 0 }
    }

    /// Moves the weights along their gradients, and resets the gradients to zero.
    pub fn step(&mut self, weights: &mut [f32], gradients: &mut [f32], rate: f32) {
        const DECAYS: [f32; 2] = [0.9, 0.999];
        self.steps = self.steps.saturating_add(1);
        let bias_correction = DECAYS.map(|decay| 1.0 - decay.powi(self.steps));
        for ((weight, gradient), [mean, square]) in
            weights.iter_mut().zip(gradients).zip(&mut self.moments)
        {
            *mean += (1.0 - DECAYS[0]) * (*gradient - *mean);
            *square += (1.0 - DECAYS[1]) * (*gradient * *gradient - *square);
            *weight +=
                rate * *mean / bias_correction[0] / ((*square / bias_correction[1]).sqrt() + 1e-8);
            *gradient = 0.0;
        }
    }
}
