//! Gathers measurements, fits the shipped models to them, and studies the search. `bench/learn` and
//! `bench/run study` call it. Results go to standard output as JSON.

mod curves;
mod drift;
mod fit;
mod gather;
mod held_out;
mod measurer;
mod methods;
mod samples;

use std::path::PathBuf;

use clap::Parser;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

#[derive(Parser)]
enum Command {
    /// Time schedules of the models' layers, and append them to a file of samples
    Gather(gather::GatherArgs),
    /// Write the shipped models into a folder
    Fit { samples: PathBuf, folder: PathBuf },
    /// Score each representation on samples that it has not seen
    HeldOut { samples: PathBuf },
    /// Follow searches on one operator
    Curves(curves::CurvesArgs),
}

fn main() -> Result<()> {
    let result = match Command::parse() {
        Command::Gather(args) => gather::gather(&args)?,
        Command::Fit { samples, folder } => fit::write(&samples::read(&samples)?, &folder)?,
        Command::HeldOut { samples } => held_out::study(&samples::read(&samples)?),
        Command::Curves(args) => curves::follow(&args)?,
    };
    println!("{result}");
    Ok(())
}
