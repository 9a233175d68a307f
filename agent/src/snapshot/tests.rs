//! What moto cannot show: EC2's paging, throttling and faults, from a script of replies. And the command kind.

use std::{collections::VecDeque, fs, os::unix::fs::symlink, sync::Mutex, time::Duration};

use axum::{Router, http::StatusCode, routing::post};
use reqsign_core::StaticEnv;

use super::*;

type Requests = Arc<Mutex<Vec<String>>>;

async fn scripted_ec2(replies: Vec<(u16, String)>) -> (Snapshots, Requests) {
    let (requests, replies) = (Requests::default(), Arc::new(Mutex::new(VecDeque::from(replies))));
    let seen = requests.clone();
    let answer = move |body: String| async move {
        seen.lock().unwrap().push(body);
        let (status, reply) = replies.lock().unwrap().pop_front().unwrap_or((400, "the script has ended".into()));
        (StatusCode::from_u16(status).unwrap(), reply)
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let args = SnapshotArgs {
        ebs_volume: Some("vol-1".into()),
        ebs_endpoint: Some(format!("http://{}", listener.local_addr().unwrap())),
        ..Default::default()
    };
    tokio::spawn(axum::serve(listener, Router::new().route("/", post(answer))).into_future());
    let envs = [
        ("AWS_ACCESS_KEY_ID", "test"),
        ("AWS_SECRET_ACCESS_KEY", "test"),
        ("AWS_REGION", "eu-west-1"),
        ("AWS_EC2_METADATA_DISABLED", "true"),
    ];
    let envs = envs.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
    (args.load_in(StaticEnv { home_dir: None, envs }).unwrap(), requests)
}

fn page(snapshots: &[(&str, &str)], token: &str) -> (u16, String) {
    let item =
        |(id, status): &(&str, &str)| format!("<item><snapshotId>{id}</snapshotId><status>{status}</status></item>");
    let items: String = snapshots.iter().map(item).collect();
    (200, format!("<Reply><snapshotSet>{items}</snapshotSet><nextToken>{token}</nextToken></Reply>"))
}

fn refusal(status: u16, code: &str) -> (u16, String) {
    (status, format!("<Response><Errors><Error><Code>{code}</Code><Message>No</Message></Error></Errors></Response>"))
}

fn creations(requests: &Requests) -> usize {
    requests.lock().unwrap().iter().filter(|body| body.contains("Action=CreateSnapshot")).count()
}

/// On no block device, so that the real volume of a test machine in EC2 does not matter.
fn data_dir() -> &'static Path {
    Path::new("/dev")
}

#[tokio::test]
async fn a_snapshot_in_progress_is_found_behind_an_empty_page_and_throttling() {
    let replies = vec![refusal(503, "RequestLimitExceeded"), page(&[], "a+b"), page(&[("snap-1", "pending")], "")];
    let (snapshots, requests) = scripted_ec2(replies).await;
    assert_eq!(snapshots.in_progress(SnapshotKind::Ebs).await.unwrap(), ["snap-1"]);
    assert!(requests.lock().unwrap()[2].ends_with("NextToken=a%2Bb"));
}

#[tokio::test]
async fn a_creation_whose_answer_was_lost_is_not_repeated() {
    let replies = vec![page(&[], ""), refusal(500, "InternalError"), page(&[("snap-1", "pending")], "")];
    let (snapshots, requests) = scripted_ec2(replies).await;
    assert_eq!(snapshots.take(SnapshotKind::Ebs, "run", "node", data_dir()).await.unwrap(), ["snap-1"]);
    assert_eq!(creations(&requests), 1);
}

#[tokio::test]
async fn a_failed_snapshot_is_replaced_once_the_volume_allows_it() {
    let failed = page(&[("snap-1", "error")], "");
    let created = (200, "<Reply><snapshotId>snap-2</snapshotId><status>pending</status></Reply>".to_owned());
    let replies = vec![failed.clone(), refusal(400, "SnapshotCreationPerVolumeRateExceeded"), failed, created];
    let (snapshots, _) = scripted_ec2(replies).await;
    assert_eq!(snapshots.take(SnapshotKind::Ebs, "run", "node", data_dir()).await.unwrap(), ["snap-2"]);
}

#[tokio::test]
async fn refusals_and_strange_answers_are_errors_but_a_missing_snapshot_is_deleted() {
    let replies =
        vec![refusal(403, "UnauthorizedOperation"), (200, "<html/>".into()), refusal(400, "InvalidSnapshot.NotFound")];
    let (snapshots, _) = scripted_ec2(replies).await;
    for expected in ["403 UnauthorizedOperation", "cannot read EC2's answer"] {
        let error = snapshots.in_progress(SnapshotKind::Ebs).await.unwrap_err();
        assert!(format!("{error:#}").contains(expected), "{error:#}");
    }
    snapshots.delete(SnapshotKind::Ebs, &["snap-1".into()]).await.unwrap();
}

#[test]
fn the_pauses_between_tries_grow_from_a_quarter_of_a_second_to_four() {
    let mut pauses = ec2::PAUSES;
    assert_eq!([(); 6].map(|()| pauses.next_wait().as_millis()), [250, 500, 1000, 2000, 4000, 4000]);
}

#[test]
fn a_volume_is_found_below_a_mapping_and_a_partition() {
    let sysfs = tempfile::tempdir().unwrap();
    let at = |path| sysfs.path().join(path);
    for directory in ["disk/device", "disk/part", "mapped/slaves"] {
        fs::create_dir_all(at(directory)).unwrap();
    }
    fs::write(at("disk/device/serial"), "vol0abc \n").unwrap();
    fs::write(at("disk/part/partition"), "1").unwrap();
    symlink(at("disk/part"), at("mapped/slaves/first")).unwrap();
    assert_eq!(volume::behind(&at("mapped")).unwrap(), "vol-0abc");
    symlink(at("disk"), at("mapped/slaves/second")).unwrap();
    assert!(volume::behind(&at("mapped")).unwrap_err().to_string().contains("several devices"));
}

fn commands(take: &str, delete: &str) -> Snapshots {
    let (snapshot_command, snapshot_delete_command) = (Some(take.into()), Some(delete.into()));
    SnapshotArgs { snapshot_command, snapshot_delete_command, ..Default::default() }.load().unwrap()
}

#[tokio::test]
async fn a_command_runs_once_for_a_label_and_gets_names_as_data() {
    let directory = tempfile::tempdir().unwrap();
    let take = r#"cd "$SNAPSHOT_DIR"; echo "$SNAPSHOT_NODE" >> "$SNAPSHOT_LABEL"; echo "$PWD/$SNAPSHOT_LABEL""#;
    let snapshots = commands(take, r#"rm -f "$SNAPSHOT_ID""#);
    let take = || snapshots.take(SnapshotKind::Command, "run-1", "$(exit 1)", directory.path());
    let (first, second) = tokio::try_join!(take(), take()).unwrap();
    assert_eq!(first, second);
    assert_eq!(fs::read_to_string(&first[0]).unwrap(), "$(exit 1)\n");
    snapshots.delete(SnapshotKind::Command, &first).await.unwrap();
    assert!(!Path::new(&first[0]).exists());
    assert!(snapshots.delete(SnapshotKind::Command, &["a b".into()]).await.is_err());
}

#[tokio::test]
async fn a_command_that_fails_chatters_or_hangs_says_so() {
    for (script, expected) in [("echo full >&2; exit 3", "3: full"), ("echo Volume created", "only ids")] {
        let error = commands(script, "true").take(SnapshotKind::Command, "run", "node", data_dir()).await.unwrap_err();
        assert!(format!("{error:#}").contains(expected), "{error:#}");
    }
    let hung = command::run("sleep 60", &[], Duration::from_millis(50)).await.unwrap_err();
    assert!(hung.to_string().contains("was killed"));
    let unconfigured = commands("true", "true").in_progress(SnapshotKind::Ebs).await.unwrap_err();
    assert!(unconfigured.to_string().contains("--ebs-volume"));
}
