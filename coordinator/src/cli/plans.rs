//! The commands that come before a run: nodes, check and migrate.

use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use quorate_core::definitions::Definitions;
use quorate_core::planner;
use quorate_proto::v1::{CheckRequest, CheckResponse, ListNodesRequest, Plan, StartRunRequest, StartRunResponse};
use serde_json::{Map, Value};
use tokio::time::{Instant, sleep};
use tonic::{Code, Response, Status};

use super::arguments::{CheckArgs, ClientArgs, MigrateArgs, PlanArgs};
use super::client::{Client, is_lost};
use super::follow::{self, Followed, RETRY_DELAY};
use super::output::{Exit, Failure, Output, note};
use crate::{definitions, report};

/// How long to wait for a coordinator that died while it was answering a start.
const RESTART_PATIENCE: Duration = Duration::from_secs(60);

pub async fn nodes(args: ClientArgs, output: Output) -> Result<Exit, Failure> {
    let client = Client::new(&args)?;
    let reply = client.reply(client.api().list_nodes(ListNodesRequest {}).await)?;
    output.result(&reply, || report::nodes(&reply.nodes))?;
    let all_ready = !reply.nodes.is_empty() && reply.nodes.iter().all(|node| node.ready);
    Ok(if all_ready { Exit::Success } else { Exit::Blocked })
}

pub async fn check(args: CheckArgs, output: Output) -> Result<Exit, Failure> {
    let checked = match &args.definitions {
        Some(file) => check_offline(file, &args.plan)?,
        None => check_live(&Client::new(&args.client)?, &args.plan).await?,
    };
    show(&checked, &args.plan, output)
}

pub async fn migrate(args: MigrateArgs, output: Output) -> Result<Exit, Failure> {
    let mut selection = args.plan.selection()?;
    args.client.allow_detach(args.detach)?;
    let client = Client::new(&args.client)?;
    if !args.yes {
        let checked = check_live(&client, &args.plan).await?;
        let queues: u32 = checked.plans.iter().filter_map(|plan| plan.totals).map(|totals| totals.migrating).sum();
        if queues == 0 || is_blocked(&checked) {
            return show(&checked, &args.plan, output);
        }
        output.confirm(&text(&checked.plans), "Clients are disconnected while their queues move. Migrate now?")?;
        // A host created since the check was not part of the question.
        selection.all_vhosts = false;
        selection.vhosts = checked.plans.into_iter().map(|plan| plan.vhost).collect();
    }
    let request = StartRunRequest {
        selection: Some(selection),
        options: Some(args.plan.options()),
        request_id: format!("{:032x}", rand::random::<u128>()),
    };
    let started = start(&client, request).await;
    if started.as_ref().is_err_and(|status| status.code() == Code::FailedPrecondition)
        && let Ok(checked) = check_live(&client, &args.plan).await
        && is_blocked(&checked)
    {
        return show(&checked, &args.plan, output);
    }
    let runs = client.runs(client.reply(started)?.runs)?;
    let (runs, exit) = follow::accepted(&client, runs, args.detach).await?;
    let summaries = || runs.iter().map(Followed::text).collect::<Vec<_>>().join("\n");
    output.result(&serde_json::json!({ "runs": runs }), summaries)?;
    Ok(exit)
}

/// A connection that breaks in mid-call may have started the run. Asking again under the same id tells.
async fn start(client: &Client, request: StartRunRequest) -> Result<Response<StartRunResponse>, Status> {
    let cannot_connect = |status: &Status| is_lost(status) && status.code() == Code::Unavailable;
    match client.api().start_run(request.clone()).await {
        Err(status) if is_lost(&status) && !cannot_connect(&status) => {}
        outcome => return outcome,
    }
    let deadline = Instant::now() + RESTART_PATIENCE;
    loop {
        sleep(RETRY_DELAY).await;
        match client.api().start_run(request.clone()).await {
            Err(status) if cannot_connect(&status) && Instant::now() < deadline => {}
            Err(status) if cannot_connect(&status) => {
                note("The run may have started: see `quorate status` once the coordinator is back.");
                return Err(status);
            }
            outcome => return outcome,
        }
    }
}

async fn check_live(client: &Client, args: &PlanArgs) -> Result<CheckResponse, Failure> {
    let request = CheckRequest { selection: Some(args.selection()?), options: Some(args.options()) };
    Ok(client.completed_check(client.reply(client.api().check(request).await)?))
}

fn check_offline(file: &Path, args: &PlanArgs) -> Result<CheckResponse, Failure> {
    let options = args.options();
    planner::validate(&options).map_err(Failure::usage)?;
    let Definitions { mut inventories, notes } = definitions::read(file)?;
    // The export of a single host does not name it.
    if let ([only], [name]) = (inventories.as_mut_slice(), args.vhost.as_slice())
        && let Some(host) = only.vhost.as_mut().filter(|host| host.name.is_empty())
    {
        host.name.clone_from(name);
    }
    if !args.all_vhosts && !args.vhost.is_empty() {
        let mut take = |name: &String| {
            let found = inventories.iter().position(|all| all.vhost.as_ref().is_some_and(|host| host.name == *name));
            let found = found.with_context(|| format!("{} has no virtual host {name:?}", file.display()))?;
            anyhow::Ok(inventories.swap_remove(found))
        };
        inventories = args.vhost.iter().map(&mut take).collect::<anyhow::Result<_>>()?;
    }
    notes.iter().for_each(|line| note(line));
    let thresholds = planner::Thresholds::default();
    let plans = inventories.iter().map(|inventory| planner::plan(inventory, &options, &thresholds).plan).collect();
    Ok(CheckResponse { plans })
}

fn is_blocked(checked: &CheckResponse) -> bool {
    checked.plans.iter().any(|plan| !plan.ready)
}

fn show(checked: &CheckResponse, args: &PlanArgs, output: Output) -> Result<Exit, Failure> {
    output.result(checked, || text(&checked.plans))?;
    if let Some(file) = &args.write_policies {
        write_policies(&checked.plans, file)?;
    }
    Ok(if is_blocked(checked) { Exit::Blocked } else { Exit::Success })
}

fn text(plans: &[Plan]) -> String {
    let mut pages: Vec<_> = plans.iter().map(report::plan).collect();
    if plans.len() != 1 {
        let ready = plans.iter().filter(|plan| plan.ready).count();
        pages.push(format!("{ready} of {} virtual hosts are ready.\n", plans.len()));
    }
    pages.join("\n")
}

/// Joins the hosts' definitions files into one. It is written even when empty, so that no stale one is imported.
fn write_policies(plans: &[Plan], file: &Path) -> anyhow::Result<()> {
    let mut all = Map::from_iter([("policies".to_owned(), Value::Array(Vec::new()))]);
    for plan in plans.iter().filter(|plan| !plan.companion_policies.is_empty()) {
        for (section, entries) in serde_json::from_str::<Map<_, _>>(&plan.companion_policies)? {
            match (all.get_mut(&section), entries) {
                (Some(Value::Array(earlier)), Value::Array(entries)) => earlier.extend(entries),
                (_, entries) => drop(all.insert(section, entries)),
            }
        }
    }
    let text = serde_json::to_string_pretty(&all)? + "\n";
    std::fs::write(file, text).with_context(|| format!("cannot write {}", file.display()))?;
    note(&format!("Wrote {}. Import it with `rabbitmqctl import_definitions`, then check again.", file.display()));
    Ok(())
}
