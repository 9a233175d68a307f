//! The commands that act on an existing run.

use quorate_core::model::RunRules;
use quorate_proto::v1::{
    GetRunRequest, InterruptRunRequest, ListRunQueuesRequest, ListRunsRequest, ListRunsResponse, ResumeRunRequest,
    RollbackRunRequest, Run, RunStatus,
};

use super::{
    arguments::{ClientArgs, ResumeArgs, RollbackArgs, WaitArgs},
    client::Client,
    follow::{self, Followed},
    output::{Exit, Failure, Output},
};
use crate::report;

const PAGE_SIZE: u32 = 1000;

pub async fn status(args: WaitArgs, output: Output) -> Result<Exit, Failure> {
    let client = Client::new(&args.run.client)?;
    let (run, exit) = match args.wait {
        true => follow::by_id(&client, &args.run.id).await?,
        false => (fetch(&client, args.run.id).await?, Exit::Success),
    };
    output.result(&run, || run.text())?;
    Ok(exit)
}

pub async fn list(args: ClientArgs, output: Output) -> Result<Exit, Failure> {
    let client = Client::new(&args)?;
    let mut all = ListRunsResponse::default();
    loop {
        let request = ListRunsRequest { page_size: PAGE_SIZE, page_token: all.next_page_token };
        let page = client.reply(client.api().list_runs(request).await)?;
        all.runs.extend(page.runs);
        all.next_page_token = page.next_page_token;
        if all.next_page_token.is_empty() {
            let runs = client.runs(all.runs.clone())?;
            output.result(&all, || report::runs(&runs))?;
            return Ok(Exit::Success);
        }
    }
}

pub async fn interrupt(args: WaitArgs, output: Output) -> Result<Exit, Failure> {
    let client = Client::new(&args.run.client)?;
    let reply = client.reply(client.api().interrupt_run(InterruptRunRequest { run_id: args.run.id }).await)?;
    conclude(&client, reply.run, !args.wait && !client.is_driving(), output).await
}

pub async fn resume(args: ResumeArgs, output: Output) -> Result<Exit, Failure> {
    args.run.client.allow_detach(args.detach)?;
    let client = Client::new(&args.run.client)?;
    let ResumeArgs { without_node: without_nodes, discard_stages, accept, .. } = args;
    let request = ResumeRunRequest { run_id: args.run.id, without_nodes, discard_stages, accept };
    let mut reply = client.reply(client.api().resume_run(request.clone()).await)?;
    // A command that was left while it wound down has an interrupt to finish before the run can go on.
    let run = client.run(reply.run.clone())?;
    if client.is_driving() && run.actions.last().is_some_and(|action| action.verb == "interrupt") {
        let (run_id, actions) = (run.id.clone(), run.actions.len());
        let (ended, exit) = follow::accepted(&client, vec![run], false).await?;
        if let Some(ended) =
            ended.first().filter(|it| it.run.status() != RunStatus::Interrupted || it.run.actions.len() > actions)
        {
            output.result(ended, || ended.text())?;
            return Ok(exit);
        }
        reply = client.reply(client.api().resume_run(ResumeRunRequest { run_id, ..request }).await)?;
    }
    conclude(&client, reply.run, args.detach, output).await
}

pub async fn rollback(args: RollbackArgs, output: Output) -> Result<Exit, Failure> {
    args.run.client.allow_detach(args.detach)?;
    let client = Client::new(&args.run.client)?;
    let mut run_id = args.run.id;
    if !args.yes {
        let shown = fetch(&client, run_id).await?;
        output
            .confirm(&shown.text(), "Clients are disconnected while these queues become classic again. Roll back?")?;
        run_id = shown.run.id.clone();
    }
    let reply = client.reply(client.api().rollback_run(RollbackRunRequest { run_id, accept: args.accept }).await)?;
    conclude(&client, reply.run, args.detach, output).await
}

async fn conclude(client: &Client, run: Option<Run>, detach: bool, output: Output) -> Result<Exit, Failure> {
    let mut runs = vec![client.run(run)?];
    // The runs that were started with it wait for this process too.
    if client.is_driving() {
        let request = ListRunsRequest { page_size: PAGE_SIZE, page_token: String::new() };
        let mut others = client.runs(client.reply(client.api().list_runs(request).await)?.runs)?;
        others.retain(|other| !other.has_stopped() && other.id != runs[0].id);
        runs.extend(others);
        runs.sort_by(|one, other| one.id.cmp(&other.id));
    }
    let (runs, exit) = follow::accepted(client, runs, detach).await?;
    // The last is the one that explains the exit code.
    output.result(&runs.last(), || runs.iter().map(Followed::text).collect::<Vec<_>>().join("\n"))?;
    Ok(exit)
}

async fn fetch(client: &Client, run_id: String) -> Result<Followed, Failure> {
    let run = client.run(client.reply(client.api().get_run(GetRunRequest { run_id }).await)?.run)?;
    let (mut queues, mut page_token) = (Vec::new(), String::new());
    loop {
        let request = ListRunQueuesRequest { run_id: run.id.clone(), page_size: PAGE_SIZE, page_token };
        let page = client.reply(client.api().list_run_queues(request).await)?;
        queues.extend(page.queues);
        page_token = page.next_page_token;
        if page_token.is_empty() {
            return Ok(Followed { run, queues });
        }
    }
}
