//! Tests of reading files: damaged ones, other formats, and external data.

use std::fs;
use std::path::Path;

use super::*;
use crate::Element;
use crate::proto::StringStringEntryProto;

/// A model whose output is the stored tensor `y`, of two floats.
fn holding(change: impl FnOnce(&mut TensorProto)) -> Case {
    let mut tensor = TensorProto::floats("y", &[2], [].into_iter());
    change(&mut tensor);
    case(13).stored(tensor)
}

#[test]
fn stored_elements_must_match_their_shape_and_type() {
    holding(|y| y.float_data = vec![1., 2.]).gives(&[2], &[1., 2.]);
    holding(|y| y.float_data = vec![1.]).is_refused("initializer `y`: it does not hold the 2");
    holding(|y| y.raw_data = vec![0; 7].into())
        .is_refused("it has 7 bytes, but float32[2] needs 8");
    holding(|y| y.dims = vec![1 << 39]).is_refused("does not hold");
    holding(|y| y.dims = vec![1 << 62; 2]).is_refused("too large");
    holding(|y| y.dims = vec![1; 99]).is_refused("99 axes");
    holding(|y| y.dims = vec![-2]).is_refused("negative size");
    holding(|y| y.data_type = 8).is_refused("it does not hold 2 strings");
    holding(|y| y.data_type = 14).is_refused("element type complex64 is not supported");
}

#[test]
fn narrow_elements_are_widened() {
    let stored = |element: Element, bytes: &[u8]| {
        let model =
            holding(|y| (y.data_type, y.raw_data) = (element as i32, bytes.to_vec().into()));
        let model = model.edit(|graph| graph.initializer[0].name = "w".into());
        model.node("y = Cast w", &[int("to", 1)])
    };
    stored(Element::Float16, &[0x00, 0x3c, 0x00, 0xc1]).gives(&[2], &[1., -2.5]);
    stored(Element::BFloat16, &[0x80, 0x3f, 0x20, 0xc0]).gives(&[2], &[1., -2.5]);
    stored(Element::Int8, &[1, 255]).gives(&[2], &[1., -1.]);
    stored(Element::UInt8, &[1, 255]).gives(&[2], &[1., 255.]);
    stored(Element::Int4, &[0x97]).gives(&[2], &[7., -7.]);
    stored(Element::UInt4, &[0x97]).gives(&[2], &[7., 9.]);
    stored(Element::Float16, &[])
        .edit(|graph| graph.initializer[0].int32_data = vec![0x3c00, 0xc100])
        .gives(&[2], &[1., -2.5]);
}

fn external(entries: &[(&str, &str)]) -> Case {
    let entry = |&(key, value): &(&str, &str)| StringStringEntryProto {
        key: key.into(),
        value: value.into(),
    };
    holding(|y| {
        y.data_location = TensorProto::EXTERNAL;
        y.external_data = entries.iter().map(entry).collect();
    })
}

fn open_in(folder: &Path, entries: &[(&str, &str)]) -> Result<Vec<Tensor>> {
    let path = folder.join("model.onnx");
    fs::write(&path, external(entries).bytes()).unwrap();
    Ok(run(&Model::open(&path)?.import(&Shapes::default())?.unwrap(), &[]))
}

/// A folder with a file `data` of three floats, and an empty folder `inner`.
fn folder_with_data() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("data"), tensor(&[3], &[1., 2., 3.]).bytes()).unwrap();
    fs::create_dir(folder.path().join("inner")).unwrap();
    folder
}

#[test]
fn external_data_is_read_within_its_file() {
    let folder = folder_with_data();
    let with = |key, value| open_in(folder.path(), &[(key, value), ("location", "./data")]);
    assert_eq!(with("offset", "4").unwrap(), [tensor(&[2], &[2., 3.])]);
    assert_refused(with("offset", "8"), "8 bytes at offset 8 of `./data`, which has only 12");
    assert_refused(with("offset", "18446744073709551615"), "which has only 12");
    assert_refused(with("offset", "-4"), "its offset `-4` is not a byte count");
    assert_refused(with("length", "12"), "it has 12 bytes");
    assert_refused(with("location", "absent"), "is missing");
    assert_refused(with("location", "inner"), "not a regular file");
    external(&[("location", "data")]).is_refused("must be opened by its path");
}

#[test]
fn a_location_cannot_leave_the_folder() {
    let folder = folder_with_data();
    for location in ["../data", "./../data", folder.path().join("data").to_str().unwrap()] {
        let opened = open_in(&folder.path().join("inner"), &[("location", location)]);
        assert_refused(opened, "not a path inside the model's folder");
    }
}

#[cfg(unix)]
#[test]
fn the_links_of_a_hugging_face_cache_are_followed() {
    let blobs = folder_with_data();
    let snapshot = blobs.path().join("inner");
    std::os::unix::fs::symlink("../graph", snapshot.join("model.onnx")).unwrap();
    std::os::unix::fs::symlink("../data", snapshot.join("weights")).unwrap();
    let outputs = open_in(&snapshot, &[("location", "weights")]).unwrap();
    assert_eq!(outputs, [tensor(&[2], &[1., 2.])]);
}

#[test]
fn other_files_are_told_apart() {
    assert_refused(Model::decode(b""), "empty");
    assert_refused(Model::decode(b"<html></html>"), "not an ONNX model");
    assert_refused(Model::decode(b"PK\x03\x04"), "PyTorch checkpoint");
    assert_refused(Model::decode(b"version https://git-lfs.github.com/spec/v1\n"), "git lfs pull");
    let folder = tempfile::tempdir().unwrap();
    assert_refused(Model::open(folder.path()), "not a regular file");
    assert!(matches!(Model::open(&folder.path().join("absent")), Err(Error::Io { .. })));
}

#[test]
fn damage_gives_a_refusal_or_a_valid_graph() {
    let window = [ints("kernel_shape", &[2]), ints("pads", &[1, 0]), ints("strides", &[2])];
    let bytes = case(13)
        .counting(&[1, 2, 4])
        .weight("w", &[2, 1, 2], &[1.; 4])
        .integers("s", &[2], &[0, -1])
        .node("a = Conv x w", &[int("group", 2)])
        .node("b = AveragePool a", &window)
        .node("c = Concat a b", &[int("axis", 2)])
        .node("d = Reshape c s", &[])
        .node("e = Gather d s", &[int("axis", 1)])
        .node("y = Gemm e e", &[int("transB", 1)])
        .bytes();
    let import = |bytes: &[u8]| Model::decode(bytes)?.import(&Shapes::default());
    import(&bytes).unwrap();
    for length in 0..bytes.len() {
        assert_refused(import(&bytes[..length]), "");
    }
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..5000 {
        let mut damaged = bytes.clone();
        damaged[rng.usize(..bytes.len())] ^= 1 << rng.u8(..8);
        if let Ok(Some(graph)) = import(&damaged) {
            graph.verify().unwrap();
        }
    }
}
