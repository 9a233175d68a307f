//! The command line: a gRPC client of the coordinator, even of one in this process, with no logic of its own.

mod arguments;
mod certificates;
mod client;
mod ctrl_c;
mod follow;
mod next_commands;
mod output;
mod plans;
mod progress;
mod runs;

use std::process::ExitCode;

use arguments::{Cli, Command};
use output::{Exit, Failure, Output};
use quorate_service::settings;

pub fn main() -> ExitCode {
    let cli: Cli = settings::parse();
    let exit = start(cli).unwrap_or_else(|failure| {
        let prefix = if failure.exit == Exit::Detached { "" } else { "error: " };
        output::note(&format!("{prefix}{}", failure.message));
        failure.exit
    });
    ExitCode::from(exit as u8)
}

fn start(cli: Cli) -> Result<Exit, Failure> {
    let runtime = tokio::runtime::Runtime::new().map_err(anyhow::Error::from)?;
    let exit = runtime.block_on(dispatch(cli.command, Output { json: cli.json }));
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    exit
}

async fn dispatch(command: Command, output: Output) -> Result<Exit, Failure> {
    match command {
        Command::Serve(args) => match args.misuse() {
            Some(misuse) => Err(Failure::usage(misuse)),
            None => Ok(crate::serve::run(*args).await.map(|()| Exit::Success)?),
        },
        Command::Nodes(client) => plans::nodes(client, output).await,
        Command::Check(args) => plans::check(args, output).await,
        Command::Migrate(args) => plans::migrate(args, output).await,
        Command::Status(args) => runs::status(args, output).await,
        Command::List(client) => runs::list(client, output).await,
        Command::Interrupt(args) => runs::interrupt(args, output).await,
        Command::Resume(args) => runs::resume(args, output).await,
        Command::Rollback(args) => runs::rollback(args, output).await,
        Command::Certificates(args) => {
            let files = certificates::write(&args)?;
            output.result(&serde_json::json!({ "files": files }), || files.join("\n") + "\n")?;
            Ok(Exit::Success)
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut settings::command::<Cli>(), "quorate", &mut script);
            let script = String::from_utf8_lossy(&script);
            output.result(&serde_json::json!({ "script": script }), || script.to_string())?;
            Ok(Exit::Success)
        }
    }
}
