//! Spools and journals: full disks, damage and privacy.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;

use quorate_tests::{Launch, Message, PASSWORD, Process, TOKEN, table};

use crate::runner::shared;
use crate::support::faults::{
    ABOVE_BUDGET, WITHIN_BUDGET, arm_one, begin, completes, crash_at, fails_whole, load, small_budget, start,
};

#[test]
fn a_disk_that_fills_in_mid_drain_leaves_the_queue_classic_and_whole() {
    shared(async |cluster| {
        for (size, writes) in [(WITHIN_BUDGET, 1), (ABOVE_BUDGET, 6)] {
            let agent = Launch::new().failpoint("agent.spool.full", &format!("{writes}*off->return"));
            arm_one(cluster, &small_budget(), 0, &agent).await?;
            let backlogs = load(cluster, &[size]).await?;
            start(cluster, &backlogs.host, &[]).await?;
            fails_whole(cluster, &backlogs).await?;
        }
        Ok(())
    });
}

#[test]
fn a_corrupt_spool_is_replaced_by_the_other_copy() {
    shared(async |cluster| {
        for (size, failpoint) in
            [(WITHIN_BUDGET, "coordinator.refill.before"), (ABOVE_BUDGET, "coordinator.swap.before")]
        {
            let backlogs = begin(cluster, &crash_at(small_budget(), failpoint), &Launch::new(), &[size], &[]).await?;
            cluster.coordinator.exited().await?;
            let spools = cluster.agents[0].files("spool");
            assert!(!spools.is_empty());
            for spool in spools {
                let mut bytes = fs::read(&spool)?;
                let middle = bytes.len() / 2;
                bytes[middle] ^= 1;
                fs::write(spool, bytes)?;
            }
            completes(cluster, &backlogs).await?;
        }
        Ok(())
    });
}

#[test]
fn torn_tails_of_spools_and_journals_are_recovered() {
    shared(async |cluster| {
        let agents = Launch::new().failpoint("agent.drain.chunk", "5*off->return");
        let backlogs = begin(cluster, &small_budget(), &agents, &[ABOVE_BUDGET], &[]).await?;
        cluster.agents[0].exited().await?;
        cluster.quorate_processes().for_each(Process::kill);

        let spools: Vec<_> = cluster.agents.iter().flat_map(|agent| agent.files("spool")).collect();
        let files = cluster.quorate_processes().flat_map(|process| process.files(""));
        let journals: Vec<_> = files.filter(|file| file.to_string_lossy().ends_with("-wal")).collect();
        assert!(spools.len() >= 2 && !journals.is_empty(), "{spools:?} {journals:?}");
        for file in spools.iter().chain(&journals) {
            // The start of a file looks more like a record than noise would.
            let bytes = fs::read(file)?;
            File::options().append(true).open(file)?.write_all(&bytes[..bytes.len().min(1000)])?;
        }
        completes(cluster, &backlogs).await.map(drop)
    });
}

#[test]
fn spools_have_two_copies_and_only_the_owner_can_read_any_state() {
    shared(async |cluster| {
        let coordinator = crash_at(small_budget(), "coordinator.swap.before");
        let backlogs = begin(cluster, &coordinator, &Launch::new(), &[ABOVE_BUDGET], &[]).await?;
        cluster.coordinator.exited().await?;

        let size = |agent: &Process| agent.files("spool").iter().flat_map(fs::metadata).map(|file| file.len()).sum();
        let sizes: Vec<u64> = cluster.agents.iter().map(size).collect();
        let bodies = (ABOVE_BUDGET.0 * ABOVE_BUDGET.1) as u64;
        assert_eq!(sizes.iter().filter(|&&size| size > bodies).count(), 2, "{sizes:?}");
        for process in cluster.quorate_processes() {
            for path in process.files("").iter().chain([&process.directory]) {
                let mode = fs::metadata(path)?.permissions().mode();
                assert_eq!(mode & 0o077, 0, "{} has mode {mode:o}", path.display());
            }
        }
        completes(cluster, &backlogs).await.map(drop)
    });
}

#[test]
fn logs_hold_no_secret_and_no_message_body() {
    shared(async |cluster| {
        let verbose = Launch::new().env("RUST_LOG", "debug");
        cluster.relaunch(&verbose, &verbose).await?;
        let host = cluster.vhost().await?;
        host.declare("orders", table([])).await?;
        host.publish("", &[Message::new("orders", "confidential-body")]).await?;
        let mut output = cluster.migrate(&host, &[]).await?.exited(0)?.to_string();
        output.extend(cluster.quorate_processes().map(|process| process.log()));
        for secret in [PASSWORD, TOKEN, "confidential-body"] {
            assert!(!output.contains(secret), "{secret} was logged");
        }
        Ok(())
    });
}
