//! Puts a library's files together, from its fixed parts and those that describe the plan.

use tunesmith_compile::ImportedModel;
use tunesmith_compile::open_plan::OpenPlan;
use tunesmith_ir::{Extensions, Isa};

use super::contents::Contents;
use super::{describe, tables};

/// The contents of a library's files.
pub struct LibraryFiles {
    pub header: String,
    pub source: String,
    pub example: String,
    pub weights: Vec<u8>,
    /// The kernels' machine code. It is empty if they are C functions in `source`.
    pub code: Vec<u8>,
}

impl LibraryFiles {
    pub fn new(
        name: &str,
        isa: Isa,
        extensions: Extensions,
        model: &ImportedModel,
        plan: &OpenPlan,
    ) -> Self {
        let mut contents = Contents::new(name);
        let tables = tables::write(model, plan, &mut contents);
        let Contents { weights, code, prelude, kernels, .. } = contents;
        let is_fit = match isa {
            Isa::Avx512 => {
                "x86_has(bit_AVX2 | bit_AVX512F | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL, 0xe6)"
            }
            Isa::Avx2 => "x86_has(bit_AVX2, 0x6)",
            _ => "1",
        };
        let optional = [
            (extensions.dot && isa == Isa::Avx512, " && x86_bit(0, 2, 11)"),
            (extensions.dot && isa == Isa::Avx2, " && x86_bit(1, 0, 4)"),
            (extensions.dot && isa == Isa::Neon, " && arm_has_dot()"),
            (extensions.bf16, " && x86_bit(1, 0, 5)"),
            (extensions.amx, " && x86_has_amx()"),
        ];
        let optional = optional.into_iter().filter_map(|(is_used, test)| is_used.then_some(test));
        let is_fit = String::from_iter([is_fit].into_iter().chain(optional));
        let kernels = match isa {
            Isa::C => format!("{prelude}\n{kernels}"),
            _ => format!("INCLUDE({name}_code, INSTRUCTIONS, \"{name}.code\");\n\n"),
        };
        let middle = format!(
            "{kernels}#define CPU_IS_FIT {is_fit}\n#define WEIGHT_BYTES {}u\n{tables}",
            weights.len()
        );
        let upper = name.to_uppercase();
        // Replace both placeholders in one pass, since the name may itself contain either of them.
        let fill_in = |text: &str| {
            Vec::from_iter(text.split("UPPER").map(|part| part.replace("PREFIX", name)))
                .join(&upper)
        };
        let (above, below) =
            include_str!("header.h").split_once("PORTS").expect("it has that place");
        Self {
            header: [fill_in(above), describe::header_lines(&upper, model), fill_in(below)]
                .concat(),
            source: [
                fill_in(include_str!("system.c")),
                fill_in(include_str!("opening.c")),
                middle,
                fill_in(include_str!("binding.c")),
                fill_in(include_str!("runtime.c")),
                fill_in(include_str!("steps.c")),
                fill_in(include_str!("api.c")),
            ]
            .join("\n"),
            example: fill_in(include_str!("example.c")),
            weights,
            code,
        }
    }
}
