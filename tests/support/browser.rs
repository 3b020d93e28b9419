//! A WebDriver client for headless Chromium.

use std::process::Stdio;

use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

use super::WAIT_TIMEOUT;

pub struct Browser {
    session_url: String,
    driver: Child,
}

impl Browser {
    pub async fn open() -> Self {
        let mut command = Command::new("chromedriver");
        let driver = command
            .arg("--port=0")
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn();
        let mut driver = driver.expect("chromedriver is missing; `make test` installs it");
        let mut lines = BufReader::new(driver.stdout.as_mut().unwrap()).lines();
        let port = loop {
            let line = lines.next_line().await.unwrap().unwrap();
            if let Some((_, port)) = line.split_once("successfully on port ") {
                break port.trim_end_matches('.').to_owned();
            }
        };
        let mut browser = Self { session_url: format!("http://127.0.0.1:{port}/session"), driver };
        let arguments = [
            "--headless",
            "--no-sandbox",
            "--disable-dev-shm-usage",
            "--window-size=1280,900",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ];
        let options = json!({"goog:chromeOptions": {"args": arguments}, "timeouts": {"implicit": WAIT_TIMEOUT.as_millis()}});
        let id = browser.send_command("", json!({"capabilities": {"alwaysMatch": options}})).await
            ["sessionId"]
            .clone();
        browser.session_url += &format!("/{}", id.as_str().unwrap());
        browser
    }

    pub async fn navigate_to(&self, url: &str) {
        self.send_command("/url", json!({"url": url})).await;
    }

    /// Clicks the last link, summary or button whose text starts with `text`, skipping buttons in a
    /// collapsed `<details>`.
    pub async fn click(&self, text: &str) {
        let path = format!(
            "//*[self::a or self::summary or (self::button and not(ancestor::details[not(@open)]))][starts-with(normalize-space(), '{text}')]"
        );
        self.send_command(
            &(self.find_element(&format!("({path})[last()]")).await + "/click"),
            json!({}),
        )
        .await;
    }

    /// Types `keys` into the field with `label`. A newline in `keys` presses Enter.
    pub async fn fill_field(&self, label: &str, keys: &str) {
        let field =
            format!("//label[starts-with(., '{label}') and not(ancestor::details[not(@open)])]/*");
        self.send_command(
            &(self.find_element(&field).await + "/value"),
            json!({"text": keys.replace('\n', "\u{e007}")}),
        )
        .await;
    }

    /// Waits until the page contains `text`.
    pub async fn wait_for_text(&self, text: &str) {
        self.find_element(&format!("//main[contains(., '{text}')]")).await;
    }

    pub async fn evaluate(&self, expression: &str) -> Value {
        self.send_command(
            "/execute/sync",
            json!({"script": format!("return {expression}"), "args": []}),
        )
        .await
    }

    async fn find_element(&self, path: &str) -> String {
        let element = self.send_command("/element", json!({"using": "xpath", "value": path})).await;
        format!(
            "/element/{}",
            element.as_object().unwrap().values().next().unwrap().as_str().unwrap()
        )
    }

    async fn send_command(&self, path: &str, body: Value) -> Value {
        let response = reqwest::Client::new()
            .post(format!("{}{path}", self.session_url))
            .body(body.to_string())
            .send()
            .await
            .unwrap();
        let status = response.status();
        let mut result = serde_json::from_slice::<Value>(&response.bytes().await.unwrap()).unwrap();
        assert!(status.is_success(), "{body}: {}", result["value"]["message"]);
        result["value"].take()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let group =
            rustix::process::Pid::from_raw(self.driver.id().unwrap().cast_signed()).unwrap();
        _ = rustix::process::kill_process_group(group, rustix::process::Signal::KILL);
    }
}
