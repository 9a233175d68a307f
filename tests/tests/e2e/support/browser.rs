//! Headless Chromium, through ChromeDriver.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use quorate_tests::{Cluster, Launch, Process, eventually, tools};
use serde_json::{Value, json};

const FLAGS: [&str; 8] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--window-size=1200,1000",
];

pub struct Browser {
    http: reqwest::Client,
    session: String,
    pub downloads: PathBuf,
    _driver: Process,
}

impl Browser {
    pub async fn start(cluster: &mut Cluster) -> Result<Self> {
        let port = cluster.free_port()?;
        let home = cluster.directory().join(format!("browser-{port}"));
        let driver = cluster.tool(&tools::on_path("chromedriver")?).env("PATH", std::env::var("PATH")?);
        let flags = Launch::new().switch(&format!("--port={port}"));
        let _driver = cluster.start_tool("chromedriver", driver.env("HOME", home.display()), flags)?;
        let (http, downloads) = (quorate_tests::loopback_http().build()?, home.join("downloads"));
        let mut browser = Self { http, session: format!("http://127.0.0.1:{port}/session"), downloads, _driver };

        let mut args = FLAGS.map(str::to_owned).to_vec();
        args.push(format!("--user-data-dir={}", home.join("profile").display()));
        // Chromium's sandbox refuses to run as root.
        let is_root = std::os::unix::fs::MetadataExt::uid(&cluster.directory().metadata()?) == 0;
        args.extend(is_root.then(|| "--no-sandbox".to_owned()));
        let prefs = json!({"download.default_directory": browser.downloads});
        let options = json!({"binary": tools::on_path("chromium")?, "args": args, "prefs": prefs});
        let wanted = json!({"capabilities": {"alwaysMatch": {"goog:chromeOptions": options}}});
        let session = eventually("Chromium to start", async || browser.post("", wanted.clone()).await).await?;
        browser.session += &format!("/{}", session["sessionId"].as_str().context("no session")?);
        Ok(browser)
    }

    async fn post(&self, path: &str, body: Value) -> Result<Value> {
        let reply = self.http.post(format!("{}{path}", self.session)).json(&body).send().await?;
        let (status, mut reply) = (reply.status(), reply.json::<Value>().await?);
        ensure!(status.is_success(), "{path}: {}", reply["value"]["message"]);
        Ok(reply["value"].take())
    }

    pub async fn open(&self, url: &str) -> Result<()> {
        self.post("/url", json!({"url": url})).await.map(drop)
    }

    /// Runs the body of a function in the page.
    pub async fn run(&self, script: &str) -> Result<Value> {
        self.post("/execute/sync", json!({"script": script, "args": []})).await
    }

    pub async fn click(&self, selector: &str) -> Result<()> {
        self.act(selector, "click", json!({})).await
    }

    pub async fn enter(&self, selector: &str, text: &str) -> Result<()> {
        self.act(selector, "clear", json!({})).await?;
        self.act(selector, "value", json!({"text": text})).await
    }

    /// Waits until the element can be used.
    async fn act(&self, selector: &str, action: &str, body: Value) -> Result<()> {
        eventually(selector, async || {
            let found = self.post("/element", json!({"using": "css selector", "value": selector})).await?;
            let id = found.as_object().and_then(|found| found.values().next()?.as_str()).context("no element")?;
            self.post(&format!("/element/{id}/{action}"), body.clone()).await.map(drop)
        })
        .await
    }

    /// Waits until the element shows the text.
    pub async fn shows(&self, selector: &str, text: &str) -> Result<()> {
        eventually(&format!("{selector} to show {text:?}"), async || {
            let shown = self.run(&format!("return document.querySelector({}).innerText", json!(selector))).await?;
            ensure!(shown.as_str().is_some_and(|shown| shown.contains(text)), "it shows {shown}");
            Ok(())
        })
        .await
    }

    pub async fn close(self) -> Result<()> {
        self.http.delete(&self.session).send().await?.error_for_status()?;
        Ok(())
    }
}
