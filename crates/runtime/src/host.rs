//! Detects the processor's model, instruction sets and cache sizes.

use tunesmith_ir::{Caches, Extensions, Gpu, Isa};

use crate::os::{self, available_threads};

/// The processor that this process runs on, or one of its GPUs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host {
    /// The processor's name, for people.
    pub name: String,
    /// Its vendor, family and model, as in `AuthenticAMD-25-1`.
    pub model: String,
    /// The instruction sets that the processor and the system support, best first. May be empty.
    pub isas: Vec<Isa>,
    /// The optional instructions of each of those.
    pub extensions: Vec<Extensions>,
    pub caches: Caches,
    /// How many threads can run at once, given this process's CPU mask and cgroup quota.
    pub threads: usize,
}

impl Host {
    pub fn detect() -> Self {
        // Ask the operating system first. On a chip with two kinds of core, the processor's answer
        // depends on which core this thread is on, and `device_id` must not depend on that.
        let cache = |level| {
            os::cache_bytes(level).or_else(|| cpu::cache_bytes(level)).filter(|&bytes| bytes > 0)
        };
        let assumed = Caches::default();
        let model = cpu::model().unwrap_or_else(|| std::env::consts::ARCH.to_owned());
        Self {
            name: cpu::name().unwrap_or_else(|| model.clone()),
            model,
            isas: Self::isas(),
            extensions: Self::isas().into_iter().map(cpu::extensions).collect(),
            caches: Caches {
                l1: cache(1).unwrap_or(assumed.l1),
                l2: cache(2).unwrap_or(assumed.l2),
                l3: cache(3).unwrap_or(assumed.l3),
            },
            threads: available_threads(),
        }
    }

    /// The instruction sets that this CPU and its operating system support, best first.
    pub fn isas() -> Vec<Isa> {
        cpu::isas()
    }

    /// Whether this CPU runs machine code with these instructions.
    pub fn runs(isa: Isa, extensions: Extensions) -> bool {
        Self::isas().contains(&isa) && cpu::extensions(isa).includes(extensions)
    }

    pub fn extensions_of(&self, isa: Isa) -> Extensions {
        let mut all = self.isas.iter().zip(&self.extensions);
        all.find(|(other, _)| **other == isa).map_or(Extensions::NONE, |(_, found)| *found)
    }

    /// Describes a GPU. `threads` still counts the CPU's threads, since those compile its kernels.
    pub fn of_gpu(name: &str, model: String, gpu: Gpu, caches: Caches) -> Self {
        Self {
            name: name.into(),
            model,
            isas: vec![Isa::Gpu(gpu)],
            extensions: Vec::new(),
            caches,
            threads: available_threads(),
        }
    }

    pub fn gpu(&self) -> Option<Gpu> {
        self.isas.first()?.gpu()
    }

    /// Identifies the machines on which a schedule runs equally fast, by the model, the first of
    /// `isas` and the cache sizes, as in `AuthenticAMD-25-1-avx2-32K-512K-32768K`. A GPU's id also
    /// has its number of compute units, as in `NVIDIA-9-0-cuda-132U-228K-51200K`.
    pub fn device_id(&self) -> String {
        let isa = self.isas.first().map_or_else(|| "none".to_owned(), Isa::to_string);
        let Caches { l1, l2, l3 } = self.caches;
        match self.gpu() {
            Some(gpu) => format!("{}-{isa}-{}U-{}K-{}K", self.model, gpu.units, l1 >> 10, l2 >> 10),
            None => format!("{}-{isa}-{}K-{}K-{}K", self.model, l1 >> 10, l2 >> 10, l3 >> 10),
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod cpu {
    use std::is_x86_feature_detected as has;
    use std::sync::LazyLock;

    use raw_cpuid::{CacheType, CpuId};
    use tunesmith_ir::{Extensions, Isa};

    static HAS_AMX: LazyLock<bool> = LazyLock::new(|| {
        let features = CpuId::new().get_extended_feature_info();
        features.is_some_and(|it| it.has_amx_tile() && it.has_amx_int8() && it.has_amx_bf16())
            && crate::os::request_tiles()
    });

    pub fn name() -> Option<String> {
        Some(CpuId::new().get_processor_brand_string()?.as_str().trim().to_owned())
    }

    pub fn model() -> Option<String> {
        let cpuid = CpuId::new();
        let (vendor, info) = (cpuid.get_vendor_info()?, cpuid.get_feature_info()?);
        Some(format!("{}-{}-{}", vendor.as_str().trim(), info.family_id(), info.model_id()))
    }

    /// Asks the standard library, which also checks that the system saves the wide registers.
    pub fn isas() -> Vec<Isa> {
        let avx2 = has!("avx2") && has!("fma") && has!("f16c");
        let avx512 =
            avx2 && has!("avx512f") && has!("avx512dq") && has!("avx512bw") && has!("avx512vl");
        [avx512.then_some(Isa::Avx512), avx2.then_some(Isa::Avx2)].into_iter().flatten().collect()
    }

    pub fn extensions(isa: Isa) -> Extensions {
        let dot = if isa == Isa::Avx512 { has!("avx512vnni") } else { has!("avxvnni") };
        let bf16 = dot && isa == Isa::Avx512 && has!("avx512bf16");
        Extensions { dot, bf16, amx: bf16 && *HAS_AMX }
    }

    pub fn cache_bytes(level: u8) -> Option<i64> {
        let cache = CpuId::new()
            .get_cache_parameters()?
            .find(|cache| cache.level() == level && cache.cache_type() != CacheType::Instruction)?;
        let lines = cache.associativity() * cache.physical_line_partitions() * cache.sets();
        (lines * cache.coherency_line_size()).try_into().ok()
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod cpu {
    use tunesmith_ir::{Extensions, Isa};

    pub fn name() -> Option<String> {
        None
    }

    pub fn model() -> Option<String> {
        crate::os::arm_model()
    }

    pub fn isas() -> Vec<Isa> {
        cfg!(target_arch = "aarch64").then_some(Isa::Neon).into_iter().collect()
    }

    pub fn extensions(_isa: Isa) -> Extensions {
        #[cfg(target_arch = "aarch64")]
        let dot = std::arch::is_aarch64_feature_detected!("dotprod");
        #[cfg(not(target_arch = "aarch64"))]
        let dot = false;
        Extensions { dot, ..Extensions::NONE }
    }

    pub fn cache_bytes(_level: u8) -> Option<i64> {
        None
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn the_device_id_follows_the_chosen_instruction_set_but_not_the_thread_count() {
        let mut host = Host {
            name: "Some Xeon".into(),
            model: "GenuineIntel-6-85".into(),
            isas: vec![Isa::Avx512, Isa::Avx2],
            extensions: Vec::new(),
            caches: Caches { l1: 32 << 10, l2: 1 << 20, l3: 33 << 20 },
            threads: 2,
        };
        assert_eq!(host.device_id(), "GenuineIntel-6-85-avx512-32K-1024K-33792K");
        host.isas.remove(0);
        host.threads = 8;
        assert_eq!(host.device_id(), "GenuineIntel-6-85-avx2-32K-1024K-33792K");
        host.isas.clear();
        assert_eq!(host.device_id(), "GenuineIntel-6-85-none-32K-1024K-33792K");
    }

    #[test]
    fn detection_is_plausible_and_the_same_on_every_thread() {
        let host = Host::detect();
        assert!(host.threads >= 1);
        assert!((4 << 10..=host.caches.l2).contains(&host.caches.l1), "{host:?}");
        assert_eq!(thread::spawn(Host::detect).join().unwrap(), host);
    }
}
