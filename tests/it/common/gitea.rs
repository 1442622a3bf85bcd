//! A real Gitea on the loopback interface, with the private repository `acme/shop` and its issue 1.

use std::net::TcpStream;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::TempDir;

const NOBODY: u32 = 65534;
const PASSWORD: &str = "synthetic-password";

pub struct Gitea {
    child: Child,
    _home: TempDir,
    pub url: String,
    /// It has only the scope that the manual asks for.
    pub token: String,
}

/// Gitea refuses to run as root, and another user may not be able to reach the checkout.
fn gitea(home: &TempDir, args: &str) -> Command {
    let mut command = Command::new(home.path().join("gitea"));
    command.args(["--config", "app.ini", "--work-path"]).arg(home.path()).args(args.split(' '));
    command.current_dir(home).env_clear().env("HOME", home.path()).env("USER", "gitea");
    command.env("PATH", "/usr/local/bin:/usr/bin:/bin");
    if home.path().metadata().unwrap().uid() == NOBODY {
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}

fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    assert!(output.status.success(), "{command:?}\n{stdout}{stderr}");
    stdout
}

impl Gitea {
    /// `attachments` are lines for that section of its settings.
    pub fn start(attachments: &str) -> Self {
        let home = tempfile::tempdir().unwrap();
        let program = concat!(env!("CARGO_MANIFEST_DIR"), "/target/real/gitea/bin/gitea");
        // Not `fs::copy`: a child of another test could inherit the open file and keep it busy.
        output(Command::new("cp").arg(program).arg(home.path()));
        let address = crate::common::free_address();
        let (url, port) = (format!("http://{address}"), address.port());
        let settings = format!(
            "[server]\nHTTP_ADDR = 127.0.0.1\nHTTP_PORT = {port}\nROOT_URL = {url}\n\
            DISABLE_SSH = true\nOFFLINE_MODE = true\n[database]\nDB_TYPE = sqlite3\n\
            [security]\nINSTALL_LOCK = true\n[cron.update_checker]\nENABLED = false\n\
            [log]\nLEVEL = error\n[attachment]\n{attachments}\n"
        );
        std::fs::write(home.path().join("app.ini"), settings).unwrap();
        if home.path().metadata().unwrap().uid() == 0 {
            output(Command::new("chown").args(["-R", &format!("{NOBODY}")]).arg(home.path()));
        }
        output(&mut gitea(&home, "migrate"));
        let user = format!("--username acme --email acme@example.invalid --password {PASSWORD}");
        output(&mut gitea(
            &home,
            &format!("admin user create {user} --admin --must-change-password=false"),
        ));
        let child = gitea(&home, "web").stdin(Stdio::null()).stdout(Stdio::null()).spawn().unwrap();
        let mut server = Self { child, _home: home, url, token: String::new() };

        let deadline = Instant::now() + Duration::from_secs(120);
        while TcpStream::connect(address).is_err() {
            let running = server.child.try_wait().unwrap().is_none();
            assert!(running && Instant::now() < deadline, "Gitea did not start");
            std::thread::sleep(Duration::from_millis(100));
        }
        server.post("user/repos", json!({"name": "shop", "private": true}));
        server.post("repos/acme/shop/issues", json!({"title": "Refunds ignore the order's owner"}));
        server.token = server.new_token("write:issue");
        server
    }

    pub fn new_token(&self, scope: &str) -> String {
        let made = self.post("users/acme/tokens", json!({"name": scope, "scopes": [scope]}));
        made["sha1"].as_str().unwrap().to_owned()
    }

    /// Requests an API path as the repository's owner.
    pub fn curl(&self, path: &str, args: &[&str]) -> String {
        let mut curl = Command::new("curl");
        curl.args(["-sS", "--fail-with-body", "--noproxy", "*", "-u", &format!("acme:{PASSWORD}")]);
        output(curl.args(args).arg(format!("{}/api/v1/{path}", self.url)))
    }

    pub fn post(&self, path: &str, body: Value) -> Value {
        let args = ["-H", "Content-Type: application/json", "-d", &body.to_string()];
        serde_json::from_str(&self.curl(path, &args)).unwrap()
    }

    /// The issue's `comments` or `assets`.
    pub fn list(&self, what: &str) -> Vec<Value> {
        serde_json::from_str(&self.curl(&format!("repos/acme/shop/issues/1/{what}"), &[])).unwrap()
    }
}

impl Drop for Gitea {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}
