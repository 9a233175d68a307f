//! The outage that clients feel, against the size of a backlog that nobody consumes.

use std::fmt::Write;
use std::time::Instant;

use anyhow::Result;
use futures::future::try_join_all;
use lapin::types::FieldTable;
use quorate_proto::v1::{Options, Reopen};
use quorate_tests::{Backlogs, Busy, Cluster};
use tabled::{builder::Builder, settings::Style};

use crate::{estimate, shovels, usage};

const QUEUES: usize = 6;
const BODY_BYTES: usize = 16 << 10;

#[derive(Clone, Copy, PartialEq)]
enum Way {
    Shovels,
    ReopenAfter,
    ReopenEarly,
}

const WAYS: [(Way, &str, &str); 3] = [
    (Way::Shovels, "two shovels", "#b3541e"),
    (Way::ReopenAfter, "quorate", "#2a6fb0"),
    (Way::ReopenEarly, "quorate --reopen early", "#2e8540"),
];

pub struct Point {
    way: Way,
    mebibytes: usize,
    outage: f64,
    estimate: Option<f64>,
    total: f64,
    /// The 99th percentile of the applications' confirms, in milliseconds.
    slow_confirm: Option<f64>,
}

pub async fn measure(cluster: &mut Cluster, backlogs: &[usize], read_back: bool) -> Result<Vec<Point>> {
    let mut points = Vec::new();
    for &mebibytes in backlogs {
        for (way, name, _) in WAYS {
            let point = measure_one(cluster, way, mebibytes, read_back).await?;
            eprintln!("{mebibytes} MiB, {name}: {:.2} s of outage", point.outage);
            points.push(point);
        }
    }
    Ok(points)
}

async fn measure_one(cluster: &mut Cluster, way: Way, mebibytes: usize, read_back: bool) -> Result<Point> {
    let sizes = [(((mebibytes << 20) / BODY_BYTES).div_ceil(QUEUES), BODY_BYTES); QUEUES];
    let mut backlogs = Backlogs::prepare(cluster.vhost().await?, &sizes).await?;
    backlogs.fill(&FieldTable::default()).await?;
    let mut applications = match way {
        // Shovels need the applications stopped from start to end, so their outage is their duration.
        Way::Shovels => Vec::new(),
        _ => try_join_all((0..cluster.nodes.len()).map(|node| Busy::declare(&backlogs.host, node))).await?,
    };
    backlogs.note_topology().await?;
    backlogs.host.synchronised().await?;
    let reopen = if way == Way::ReopenEarly { Reopen::Early } else { Reopen::After };
    let estimate = estimate(cluster, &backlogs.host, Options { reopen: reopen.into(), ..Options::default() }).await?;
    usage::wait_until_idle(cluster).await;

    let work = async {
        let started = Instant::now();
        match way {
            Way::Shovels => shovels::migrate(&backlogs, &cluster.nodes).await?,
            Way::ReopenAfter => drop(cluster.migrate(&backlogs.host, &[]).await?.exited(0)?),
            Way::ReopenEarly => drop(cluster.migrate(&backlogs.host, &["--reopen", "early"]).await?.exited(0)?),
        }
        anyhow::Ok(started.elapsed())
    };
    let total = match way {
        Way::Shovels => work.await?,
        _ => Busy::during(&mut applications, &backlogs.host, work).await?,
    };

    try_join_all(applications.iter_mut().map(|busy| busy.expect_all_delivered(&backlogs.host))).await?;
    if read_back {
        backlogs.expect_whole().await?;
    }
    backlogs.host.delete().await?;
    Ok(Point {
        way,
        mebibytes,
        outage: applications.iter().map(Busy::longest_gap).max().unwrap_or(total).as_secs_f64(),
        estimate: (way != Way::Shovels).then_some(estimate.as_secs_f64()),
        total: total.as_secs_f64(),
        slow_confirm: applications.iter().map(Busy::slow_confirm).max().map(|wait| wait.as_secs_f64() * 1000.0),
    })
}

pub fn table(points: &[Point]) -> String {
    let headings =
        ["Backlog MiB", "Way", "Outage", "Shorter than shovels", "Estimate", "Seconds in all", "Confirm p99 ms"];
    let mut table = Builder::from_iter([headings]);
    for round in points.chunks(WAYS.len()) {
        for (point, (_, name, _)) in round.iter().zip(WAYS) {
            table.push_record([
                point.mebibytes.to_string(),
                name.into(),
                format!("{:.2}", point.outage),
                format!("{:.1}x", round[0].outage / point.outage),
                point.estimate.map(|seconds| format!("{seconds:.1}")).unwrap_or_default(),
                format!("{:.2}", point.total),
                point.slow_confirm.map(|ms| format!("{ms:.0}")).unwrap_or_default(),
            ]);
        }
    }
    table.build().with(Style::markdown()).to_string()
}

/// Outage against backlog, as SVG.
pub fn chart(points: &[Point]) -> Result<String> {
    let widest = points.iter().map(|point| point.mebibytes).max().unwrap_or(1) as f64;
    let highest = (points.iter().map(|point| point.outage).fold(1.0, f64::max) / 20.0).ceil() * 20.0;
    let (x, y) = (|mebibytes: f64| 60.0 + 420.0 * mebibytes / widest, |seconds: f64| 290.0 - 260.0 * seconds / highest);
    let mut svg = String::from(concat!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 340" font-family="sans-serif" font-size="13">"#,
        r#"<rect width="720" height="340" fill="white"/><text x="12" y="16">Outage, seconds</text>"#,
        r#"<text x="270" y="330" text-anchor="middle">Backlog, MiB</text>"#,
    ));
    for seconds in (0..=4).map(|quarter| highest * f64::from(quarter) / 4.0) {
        let y = y(seconds);
        writeln!(
            svg,
            r##"<path d="M60 {y}H480" stroke="#ddd"/><text x="52" y="{}" text-anchor="end">{seconds}</text>"##,
            y + 4.0
        )?;
    }
    for point in points.iter().filter(|point| point.way == Way::Shovels) {
        writeln!(
            svg,
            r#"<text x="{:.0}" y="310" text-anchor="middle">{}</text>"#,
            x(point.mebibytes as f64),
            point.mebibytes
        )?;
    }
    for (way, name, colour) in WAYS {
        let line: Vec<_> = points.iter().filter(|point| point.way == way).collect();
        let Some(last) = line.last() else { continue };
        let mut path = String::new();
        for (x, y) in line.iter().map(|point| (x(point.mebibytes as f64), y(point.outage))) {
            write!(path, "{x:.0},{y:.1} ")?;
            writeln!(svg, r#"<circle cx="{x:.0}" cy="{y:.1}" r="4" fill="{colour}"/>"#)?;
        }
        writeln!(svg, r#"<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>"#)?;
        writeln!(
            svg,
            r#"<text x="492" y="{:.0}" fill="{colour}">{name}: {:.1} s</text>"#,
            y(last.outage) + 4.0,
            last.outage
        )?;
    }
    Ok(svg + "</svg>\n")
}
