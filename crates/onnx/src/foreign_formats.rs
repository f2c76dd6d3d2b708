//! Recognizes the kinds of file that are often mistaken for ONNX models.

/// A message that says what a file that did not decode seems to be, and what to do about it.
pub fn identify(bytes: &[u8]) -> Option<String> {
    const EXPORT: &str = "convert the model to ONNX first";
    const TORCH: &str = "export the model with `torch.onnx.export`";
    const AGAIN: &str = "download the model again, from the address of the raw file";
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii_start();
    let has = |at: usize, mark: &[u8]| bytes.get(at..).is_some_and(|rest| rest.starts_with(mark));
    let (kind, advice) = match bytes {
        _ if text.starts_with(b"version https://git-lfs") => {
            ("a Git LFS pointer", "fetch the model with `git lfs pull`")
        }
        _ if has(0, b"PK\x03\x04") => ("a zip archive, such as a PyTorch checkpoint", TORCH),
        [0x80, 2..=5, ..] => ("a Python pickle, such as a PyTorch checkpoint", TORCH),
        [0x1f, 0x8b, ..] => ("a gzip file", "unpack it first"),
        _ if has(0, b"GGUF") => ("a GGUF file", EXPORT),
        _ if has(0, b"\x89HDF") => ("an HDF5 file, such as a Keras model", EXPORT),
        _ if has(4, b"TFL3") => ("a TensorFlow Lite model", EXPORT),
        _ if has(4, b"ORTM") => {
            ("in ONNX Runtime's own format", "use the file that it was made from")
        }
        _ if has(4, b"\0\0\0\0{") => ("a safetensors file, with weights only", TORCH),
        _ if has(0, b"\x93NUMPY") => ("a NumPy array", "arrays are given with `--inputs`"),
        _ if text.starts_with(b"<") => ("an HTML or XML page", AGAIN),
        _ if text.starts_with(b"{") => ("JSON", AGAIN),
        _ if text.starts_with(b"def ") || text.starts_with(b"#") => {
            ("text", "the name of a formula's file must end in `.te`")
        }
        _ => return None,
    };
    Some(format!("this is {kind}, not an ONNX model; {advice}"))
}
