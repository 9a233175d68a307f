use std::process::ExitCode;

use quorate_agent::command::{self, Arguments};

#[tokio::main]
async fn main() -> ExitCode {
    match command::run(quorate_service::settings::parse::<Arguments>()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
