//! Host routines for object detection: NonMaxSuppression and RoiAlign.

use tunesmith_ir::{DType, Data, Scalar, Tensor};

use super::host::{self, Inputs, as_integer, as_real};
use crate::element::Element;
use crate::error::{Result, refuse, require};
use crate::op_call::{OpCall, OpOutput};

/// The most samples along one side of a bin, which bounds the time that a huge box can take.
const MAX_SAMPLES: i64 = 4096;

pub fn non_max_suppression(call: &mut OpCall) -> Result<OpOutput> {
    let centred = call.flag("center_point_box", false)?;
    call.declare(0, Element::Int64);
    call.expect_shape(0, [None, Some(3.into())]);
    call.host_routine([2, 5], move |inputs| suppress(inputs, centred))
}

/// A box, as its start and end on each of two axes.
type Bounds = [[f32; 2]; 2];

fn intersection_over_union(a: Bounds, b: Bounds) -> f32 {
    let area =
        |sides: Bounds| sides.iter().map(|[start, end]| (end - start).max(0.0)).product::<f32>();
    let common = area([0, 1].map(|at| [a[at][0].max(b[at][0]), a[at][1].min(b[at][1])]));
    if common > 0.0 { common / (area(a) + area(b) - common) } else { 0.0 }
}

fn suppress(inputs: Inputs, centred: bool) -> Result<Vec<Tensor>> {
    let (boxes, scores) = (inputs.get(0)?, inputs.get(1)?);
    let (classes, count) = match (boxes.shape(), scores.shape()) {
        (&[batch, count, 4], &[scored_batch, classes, scored])
            if (batch, count) == (scored_batch, scored) =>
        {
            (classes as usize, count as usize)
        }
        (boxes, scores) => {
            refuse!("boxes of shape {boxes:?} do not fit scores of shape {scores:?}")
        }
    };
    let max_boxes =
        inputs.number(2, "max_output_boxes_per_class")?.map_or(0, as_integer).max(0) as usize;
    let iou_threshold = inputs.number(3, "iou_threshold")?.map_or(0.0, as_real) as f32;
    let score_threshold = inputs.number(4, "score_threshold")?.map(as_real);
    let bounds = |numbers: &[f32]| -> Bounds {
        [0, 1].map(|axis| match (numbers[axis], numbers[axis + 2]) {
            (centre, size) if centred => [centre - size / 2.0, centre + size / 2.0],
            (a, b) => [a.min(b), a.max(b)],
        })
    };
    let boxes: Vec<_> = host::floats(boxes, "boxes")?.chunks(4).map(bounds).collect();

    let mut selected = Vec::new();
    for (row, scores) in host::floats(scores, "scores")?.chunks(count.max(1)).enumerate() {
        let (batch, class) = (row / classes, row % classes);
        let passes =
            |&at: &usize| score_threshold.is_none_or(|least| f64::from(scores[at]) > least);
        let mut order: Vec<_> = (0..count).filter(passes).collect();
        order.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
        let mut kept: Vec<Bounds> = Vec::new();
        for at in order {
            if kept.len() == max_boxes {
                break;
            }
            let candidate = boxes[batch * count + at];
            if kept.iter().all(|&other| intersection_over_union(candidate, other) <= iou_threshold)
            {
                kept.push(candidate);
                selected.extend([batch, class, at].map(|number| number as i64));
            }
        }
    }
    Ok(vec![host::tensor(&[selected.len() as i64 / 3, 3], Data::I64(selected))?])
}

#[derive(Clone, Copy)]
struct RoiAlign {
    bins: [i64; 2],
    /// The number of samples along each side of a bin, or 0 for about one for each pixel.
    samples: i64,
    scale: f64,
    /// The type of the regions' coordinates.
    dtype: DType,
    half_pixel: bool,
    takes_max: bool,
}

pub fn roi_align(call: &mut OpCall) -> Result<OpOutput> {
    let transforms = [("half_pixel", true), ("output_half_pixel", false)];
    let align = RoiAlign {
        bins: [call.int("output_height")?.unwrap_or(1), call.int("output_width")?.unwrap_or(1)],
        samples: call.int("sampling_ratio")?.unwrap_or(0),
        scale: call.float_or("spatial_scale", 1.0)?,
        dtype: call.input(1, "rois")?.dtype,
        half_pixel: call.opset >= 16
            && call.choice("coordinate_transformation_mode", &transforms)?,
        takes_max: call.choice("mode", &[("avg", false), ("max", true)])?,
    };
    let (regions, image) = (&call.input(1, "rois")?.shape, &call.input(0, "number 1")?.shape);
    call.expect_shape(0, [regions.first().copied(), image.get(1).copied()]);
    call.host_routine([3, 3], move |inputs| align.run(inputs))
}

impl RoiAlign {
    /// For each bin along one axis, the pixels on both sides of its samples, with their weights.
    fn taps(self, [start, end]: [f64; 2], bins: i64, size: i64) -> Result<Vec<Vec<(usize, f64)>>> {
        // Round as the coordinates' type does, since that decides the number of samples and whether
        // a sample is on the image.
        let rounded = |value| as_real(Scalar::from_float(self.dtype, value));
        let [start, end] = [start, end].map(|corner| rounded(corner * self.scale));
        let (start, length) = match self.half_pixel {
            true => (start - 0.5, rounded(end - start)),
            false => (start, rounded(end - start).max(1.0)),
        };
        let bin = rounded(length / bins as f64);
        let samples = if self.samples > 0 { self.samples } else { bin.ceil() as i64 };
        require!(
            samples <= MAX_SAMPLES,
            "a region needs {samples} samples along one bin; the limit is {MAX_SAMPLES}"
        );
        let sides = |place: f64| {
            let counts = f64::from((-1.0..=size as f64).contains(&place));
            let place = place.clamp(0.0, (size - 1) as f64);
            let [low, high] = [0, 1].map(|step| (place as usize + step).min(size as usize - 1));
            [(low, counts * (1.0 - place.fract())), (high, counts * place.fract())]
        };
        let place = |at: i64, sample| {
            rounded(start + at as f64 * bin + (sample as f64 + 0.5) * bin / samples as f64)
        };
        let bin_taps = |at| (0..samples).flat_map(|sample| sides(place(at, sample))).collect();
        Ok((0..bins).map(bin_taps).collect())
    }

    fn run(self, inputs: Inputs) -> Result<Vec<Tensor>> {
        let (x, regions) = (inputs.get(0)?, inputs.get(1)?);
        let images = host::integers(inputs.get(2)?, "batch_indices")?;
        let &[batch, channels, height @ (1..), width @ (1..)] = x.shape() else {
            refuse!("X has shape {:?}, which is no batch of images", x.shape())
        };
        let count = images.len() as i64;
        require!(regions.shape() == [count, 4], "its rois have shape {:?}", regions.shape());
        require!(
            self.bins.iter().all(|bins| (1..=1 << 16).contains(bins)),
            "it has {:?} bins; the range is 1 to 65536",
            self.bins
        );
        let shape = [count, channels, self.bins[0], self.bins[1]];
        let (pixel, corner) = (host::reals(x, "X")?, host::reals(regions, "rois")?);
        let mut y = host::with_capacity(&shape)?;
        for (region, image) in images.into_iter().enumerate() {
            require!((0..batch).contains(&image), "batch index {image} is out of range");
            let ends = |axis: usize| [axis, axis + 2].map(|at| corner(4 * region + at));
            let rows = self.taps(ends(1), self.bins[0], height)?;
            let columns = self.taps(ends(0), self.bins[1], width)?;
            for plane in image * channels..(image + 1) * channels {
                // Skip a pixel with weight 0, since it may be infinite or NaN.
                let term = |(row, a): (usize, f64), (column, b): (usize, f64)| match a * b {
                    0.0 => 0.0,
                    weight => {
                        weight * pixel(((plane * height) as usize + row) * width as usize + column)
                    }
                };
                for (rows, columns) in rows.iter().flat_map(|r| columns.iter().map(move |c| (r, c)))
                {
                    let terms =
                        rows.iter().flat_map(|&row| columns.iter().map(move |&at| term(row, at)));
                    y.push(match self.takes_max {
                        true => terms
                            .reduce(|a, b| if a > b || a.is_nan() { a } else { b })
                            .unwrap_or(0.0),
                        false => {
                            terms.sum::<f64>() / (rows.len() * columns.len() / 4).max(1) as f64
                        }
                    });
                }
            }
        }
        Ok(vec![host::rounded(x.dtype(), &shape, y)?])
    }
}
