//! How closely two devices are related, from the names that records are filed under.

/// The device name for code that this machine cannot run. Records from any device with its
/// instruction set are trusted.
pub const ELSEWHERE: &str = "elsewhere";

/// What two devices have in common, from the most to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Similarity {
    Device,
    Architecture,
    Vendor,
    Generic,
}

impl Similarity {
    pub fn between(first: &str, second: &str) -> Self {
        match (vendor_and_design(first), vendor_and_design(second)) {
            _ if first == second => Self::Device,
            (Some(a), Some(b)) if a == b => Self::Architecture,
            (Some((a, _)), Some((b, _))) if a == b => Self::Vendor,
            _ => Self::Generic,
        }
    }
}

/// The vendor and the microarchitecture, from a name like `AuthenticAMD-25-1-avx2-32K-512K-32768K`.
/// One microarchitecture has many model numbers. A number that is not listed counts as one of its
/// own.
fn vendor_and_design(device: &str) -> Option<(&str, String)> {
    let mut parts = device.split('-');
    let vendor = parts.next()?;
    let (first, second) = (parts.next()?, parts.next()?);
    // An OpenCL device has a name in the place of the family and model numbers.
    let Some((family, model)) = first.parse::<u32>().ok().zip(second.parse::<u32>().ok()) else {
        return Some((vendor, first.into()));
    };
    let design = match (vendor, family, model) {
        ("AuthenticAMD", 23, ..0x30) => "Zen",
        ("AuthenticAMD", 23, _) => "Zen 2",
        ("AuthenticAMD", 25, ..0x10 | 0x20..0x60) => "Zen 3",
        ("AuthenticAMD", 25, _) => "Zen 4",
        ("AuthenticAMD", 26, ..0x50 | 0x60..0x80) => "Zen 5",
        ("GenuineIntel", 6, 60 | 61 | 63 | 69..=71 | 79 | 86) => "Haswell",
        ("GenuineIntel", 6, 78 | 94 | 142 | 158 | 165 | 166) => "Skylake",
        ("GenuineIntel", 6, 106 | 108) => "Ice Lake server",
        ("GenuineIntel", 6, 143 | 207) => "Sapphire Rapids",
        ("GenuineIntel", 6, 151 | 154 | 183 | 186 | 191) => "Alder Lake",
        _ => return Some((vendor, format!("{family}-{model}"))),
    };
    Some((vendor, design.into()))
}

#[cfg(test)]
mod tests {
    use super::Similarity::{self, *};

    #[test]
    fn similarity_goes_by_design_and_not_by_number() {
        let milan = "AuthenticAMD-25-1-avx2-32K-512K-32768K";
        for (other, expected) in [
            (milan, Device),
            ("AuthenticAMD-25-1-avx2-32K-512K-98304K", Architecture),
            ("AuthenticAMD-25-33-avx2-32K-512K-32768K", Architecture),
            ("AuthenticAMD-25-17-avx512-32K-1024K-32768K", Vendor),
            ("GenuineIntel-6-85-avx512-32K-1024K-33792K", Generic),
            ("AuthenticAMD", Generic),
        ] {
            assert_eq!(Similarity::between(milan, other), expected, "{other}");
        }
    }
}
