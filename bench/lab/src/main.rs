//! Gathers measurements, fits the shipped models to them, and studies the search. `bench/learn` and
//! `bench/run study` call it. Results go to standard output as JSON.

mod curves;
mod drift;
mod fit;
mod gather;
mod held_out;
mod measurer;
mod methods;
mod outer_loops;
mod samples;
mod scoring;

use std::path::PathBuf;

use clap::Parser;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

#[derive(Parser)]
enum Command {
    /// Time schedules of the models' layers, and append them to this processor's file in a folder
    Gather(gather::GatherArgs),
    /// Write the shipped models into a folder
    Fit { samples: PathBuf, folder: PathBuf },
    /// Score each model on samples that it has not seen
    HeldOut { samples: PathBuf },
    /// Follow searches on one operator
    Curves(curves::CurvesArgs),
    /// Score PolyDL's rankings on the outer loops round one operator's microkernel
    OuterLoops {
        source: PathBuf,
        #[arg(long)]
        threads: usize,
    },
}

fn main() -> Result<()> {
    let result = match Command::parse() {
        Command::Gather(args) => gather::gather(&args)?,
        Command::Fit { samples, folder } => fit::write(&samples::read(&samples)?, &folder)?,
        Command::HeldOut { samples } => held_out::study(&samples::read(&samples)?),
        Command::OuterLoops { source, threads } => outer_loops::study(&source, threads)?,
        Command::Curves(args) => curves::follow(&args)?,
    };
    println!("{result}");
    Ok(())
}
