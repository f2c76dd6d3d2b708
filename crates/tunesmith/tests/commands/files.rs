//! Files as people save them, and files that are not what they were taken for.

use std::fs;

use crate::{DENSE, Sandbox, assert_says};

/// The ways in which editors and shells write one text.
fn encodings(text: &str) -> [Vec<u8>; 4] {
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    [
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        windows.into_bytes(),
        text.replace('\n', "\t\n\t").into_bytes(),
    ]
}

#[test]
fn a_formula_means_the_same_in_every_encoding() {
    let sandbox = Sandbox::new();
    let clean = sandbox.exits(0, "run dense.te --dim N=3").0;
    let latin = [b"# caf\xe9\n", DENSE.as_bytes()].concat();
    for bytes in encodings(&format!("# größer, 層\n{DENSE}")).into_iter().chain([latin]) {
        fs::write(sandbox.path("SAVED.TE"), bytes).unwrap();
        assert_eq!(sandbox.exits(0, "run SAVED.TE --dim N=3").0, clean);
    }
}

#[test]
fn records_mean_the_same_in_every_encoding() {
    let sandbox = Sandbox::new();
    sandbox.json("tune dense.te --dim N=5 --trials 4");
    let count = sandbox.json("db export all.jsonl")["records"].clone();
    let text = fs::read_to_string(sandbox.path("all.jsonl")).unwrap();
    for (number, bytes) in encodings(&text).into_iter().enumerate() {
        fs::write(sandbox.path("SAVED.JSONL"), bytes).unwrap();
        assert_eq!(
            sandbox.json(&format!("db import SAVED.JSONL --db {number}.db"))["added"],
            count
        );
    }
}

#[test]
fn another_kind_of_file_is_named() {
    let sandbox = Sandbox::new();
    sandbox.exits(0, "zoo save c3 whole.onnx");
    let whole = fs::read(sandbox.path("whole.onnx")).unwrap();
    for (bytes, name) in [
        (&whole[..whole.len() / 2], "cut short"),
        (&whole[..whole.len() - 1], "cut short"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "Git LFS"),
        (b"\n<!DOCTYPE html>\n<title>404</title>", "HTML"),
        (b"PK\x03\x04\0\0archive/data.pkl", "PyTorch checkpoint"),
        (b"\x80\x02\x8a\nl\xfc\x9cF\xf9 j\xa8P\x19.", "PyTorch checkpoint"),
        (b"\x02\0\0\0\0\0\0\0{}", "safetensors"),
        (DENSE.as_bytes(), "`.te`"),
    ] {
        fs::write(sandbox.path("model.onnx"), bytes).unwrap();
        assert_says(&sandbox.exits(2, "run model.onnx").1, &["model.onnx", name]);
    }
}
