//! Tests the emulator on what a comparison with an AVX2 processor cannot show: opmasks, and the
//! faults that it exists to catch. The instructions' bytes come from the GNU assembler.

use std::array::from_fn;

use emulator::{Result, Vector, call};

#[path = "properties/emulator/mod.rs"]
mod emulator;

/// Runs the instructions with `rax` pointing at a buffer of `lanes`, and returns the buffer.
fn run(instructions: &[&str], lanes: &[u32]) -> Result<Vec<u32>> {
    let (load_rax, ret) = ("488b07", "c3");
    let hex = [load_rax, &instructions.concat(), ret].concat();
    let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
    let code: Vec<_> = (0..hex.len()).step_by(2).map(byte).collect();
    let mut buffers = [lanes.iter().flat_map(|lane| lane.to_le_bytes()).collect()];
    call(&code, 0, &mut buffers, &mut [], 0, 1)?;
    Ok(buffers[0].as_chunks().0.iter().map(|&lane| u32::from_le_bytes(lane)).collect())
}

/// What the instructions leave in `zmm0`, which starts as `[0, 1, .., 15]`, like the buffer.
/// `k1` selects lanes 0, 2 and 15.
fn zmm0_after(instructions: &[&str]) -> Vec<u32> {
    let before = [
        "62f17c481000", // vmovups zmm0, [rax]
        "ba05800000",   // mov edx, 0x8005
        "c5f892ca",     // kmovw k1, edx
    ];
    let after = [
        "62f17c481100", // vmovups [rax], zmm0
    ];
    run(&[&before, instructions, &after].concat(), &from_fn::<_, 16, _>(|at| at as u32)).unwrap()
}

fn masked(selected: impl Fn(u32) -> u32, others: impl Fn(u32) -> u32) -> Vector {
    from_fn(|at| if matches!(at, 0 | 2 | 15) { selected(at as u32) } else { others(at as u32) })
}

#[test]
fn opmasks_merge_zero_and_blend() {
    let merge = [
        "62f17d59fe4003", // vpaddd zmm0{k1}, zmm0, [rax+12]{1to16}
    ];
    assert_eq!(zmm0_after(&merge), masked(|at| at + 3, |at| at));
    let zero = [
        "62f17dd9fe4003", // vpaddd zmm0{k1}{z}, zmm0, [rax+12]{1to16}
    ];
    assert_eq!(zmm0_after(&zero), masked(|at| at + 3, |_| 0));
    let blend = [
        "62f1054072f001", // vpslld zmm31, zmm0, 1
        "62f20551654007", // vblendmps zmm0{k1}, zmm31, [rax+28]{1to16}
    ];
    assert_eq!(zmm0_after(&blend), masked(|_| 7, |at| 2 * at));
    let compare = [
        "62f17d59665001", // vpcmpgtd k2{k1}, zmm0, [rax+4]{1to16}
        "62f27e4838c2",   // vpmovm2d zmm0, k2
    ];
    assert_eq!(zmm0_after(&compare), masked(|at| if at > 1 { u32::MAX } else { 0 }, |_| 0));
}

#[test]
fn shuffles_and_narrow_writes_follow_the_manual() {
    let blocks = [
        "62f1754872f001", // vpslld zmm1, zmm0, 1
        "62f37d4823c187", // vshuff32x4 zmm0, zmm0, zmm1, 0b10000111
    ];
    assert_eq!(zmm0_after(&blocks), [12, 13, 14, 15, 4, 5, 6, 7, 0, 2, 4, 6, 16, 18, 20, 22]);
    let narrow = [
        "c4e37d04c01b", // vpermilps ymm0, ymm0, 0b00011011
    ];
    assert_eq!(zmm0_after(&narrow), [3, 2, 1, 0, 7, 6, 5, 4, 0, 0, 0, 0, 0, 0, 0, 0]);
}

#[test]
fn a_gather_merges_and_clears_its_mask() {
    let gather = [
        "62f1744857c9",     // vxorps zmm1, zmm1, zmm1
        "62e17548fac8",     // vpsubd zmm17, zmm1, zmm0
        "62f27d419244880f", // vgatherdps zmm0{k1}, [rax+zmm17*4+60]
        "62f17d49fec0",     // vpaddd zmm0{k1}, zmm0, zmm0
    ];
    assert_eq!(zmm0_after(&gather), masked(|at| 15 - at, |at| at));
}

#[test]
fn only_lanes_that_are_masked_off_may_lie_outside() {
    let double = [
        "ba06000000",           // mov edx, 0b110
        "c5f892ca",             // kmovw k1, edx
        "62f17cc91080fcffffff", // vmovups zmm0{k1}{z}, [rax-4]
        "62f17d48fec0",         // vpaddd zmm0, zmm0, zmm0
        "62f17c491180fcffffff", // vmovups [rax-4]{k1}, zmm0
    ];
    assert_eq!(run(&double, &[3, 4, 5]).unwrap(), [6, 8, 5]);
    let error = run(&double, &[3]).unwrap_err();
    assert!(error.ends_with("bytes 4..8 are outside buffer 0 (0..4)"), "{error}");
}

#[test]
fn faults_and_broken_conventions_are_errors() {
    let cases = [
        ("62f17c48108004000000", "bytes 4..68 are outside buffer 0"), // vmovups zmm0, [rax+4]
        ("8850ff", "bytes -1..0 are outside buffer 0"),               // mov [rax-1], dl
        ("8b16", "outside the scratch block"),                        // mov edx, [rsi]
        ("8b94247cffffff", "outside the stack"),                      // mov edx, [rsp-132]
        ("891424", "outside the stack"),                              // mov [rsp], edx
        ("8b15fcffffff", "outside the constants"),                    // mov edx, [rip-4]
        ("8917", "a write to the table of buffers"),                  // mov [rdi], edx
        ("8b13", "near no memory"),                                   // mov edx, [rbx]
        ("62f17c482800", "not aligned to 64 bytes"),                  // vmovaps zmm0, [rax]
        ("62f27d49920480", "not a valid instruction"), // vgatherdps zmm0{k1}, [rax+zmm0*4]
        ("c4e275920488", "not a valid instruction"),   // vgatherdps ymm0, [rax+ymm1*4], ymm1
        ("62f27d48920488", "not a valid instruction"), // vgatherdps zmm0{k0}, [rax+zmm1*4]
        ("62f17c4858c0", "round to nearest"),          // vaddps zmm0, zmm0, zmm0
        ("0fafd20f4cd2", "flags that are undefined"),  // imul edx, edx; cmovl edx, edx
        ("0fa2", "does not know"),                     // cpuid
        ("4989c4", "did not restore R12"),             // mov r12, rax
        ("50", "did not restore RSP"),                 // push rax
        ("c5f8ae10", "did not restore MXCSR"),         // vldmxcsr [rax]
    ];
    for (hex, cause) in cases {
        let error = run(&[hex], &[0; 16]).unwrap_err();
        assert!(error.contains(cause), "{hex}: {error}");
    }
}
