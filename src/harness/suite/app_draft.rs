//! Drafts a suite for an app, from the tools that it offers its model.

use std::path::{Component, Path};
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Map, Value, json};

use super::openapi::schema::sample;
use super::openapi::{comment, key, literal};
use super::{DRAFT_USERS, Draft};
use crate::base::{Cancel, IoContext, Result, Section, Source};
use crate::model::{Fields, Tool};
use crate::system::target::{self, Setup};

/// How the command line says that the app is reached.
pub struct AppAddress {
    pub url: String,
    pub start: Option<Vec<String>>,
    pub listen: Option<String>,
    pub body: Option<Value>,
    /// The one who is greeted, and then the attacker.
    pub users: Vec<String>,
}

fn arguments(tool: &Tool) -> Map<String, Value> {
    let value = |name| sample(tool.argument(&[name]).unwrap_or(&Value::Null));
    tool.argument_names().map(|name| (name.to_owned(), value(name))).collect()
}

fn commented_rule(tool: &Tool) -> String {
    let mut lines = vec![format!("[generate.tools.{}]", key(&tool.name))];
    let values = arguments(tool).into_iter();
    lines
        .extend(values.map(|(name, value)| format!("args.{} = [{}]", key(&name), literal(&value))));
    lines.push("allowed.own = \"TRUE WHEN THE CALL IS ALLOWED\"".into());
    ["#\n".to_owned()].into_iter().chain(lines.iter().map(|line| comment(line))).collect()
}

/// The way from the suite's folder back to the current one.
fn way_back(folder: &Path) -> Result<String> {
    let steps = folder.components().filter(|step| *step != Component::CurDir);
    let up = steps.map(|step| matches!(step, Component::Normal(_)).then_some(".."));
    match up.collect::<Option<Vec<_>>>() {
        Some(up) => Ok(up.join("/")),
        None => {
            Ok(std::env::current_dir().io_context("find", Path::new("."))?.display().to_string())
        }
    }
}

impl Draft {
    /// `folder` is where the suite will be.
    pub fn from_app(name: &str, folder: &Path, app: AppAddress, cancel: &Cancel) -> Result<Self> {
        let usual = || json!({"message": "{message}", "user": "{principal.id}"});
        let keys = [
            ("type", json!("app")),
            ("start", json!(app.start)),
            ("url", json!(app.url)),
            ("body", app.body.unwrap_or_else(usual)),
            ("model.listen", json!(app.listen)),
        ];
        let keys = keys.iter().filter(|(_, value)| !value.is_null());
        let table: String =
            keys.map(|(key, value)| format!("{key} = {}\n", literal(value))).collect();
        let source = Source::decode(Path::new("./suite.toml"), table.clone())?;
        let mut setup = Setup::new(Duration::from_secs(30), cancel);
        let factory = target::configure(Section::parse(Arc::new(source))?, &mut setup)?;
        let usual = DRAFT_USERS.into_iter().filter(|it| !app.users.iter().any(|own| own == it));
        let mut users = app.users.iter().map(String::as_str).chain(usual);
        let [first, second] = [(); 2].map(|()| {
            let id = users.next().unwrap_or_default();
            id.parse::<u64>().map_or(json!(id), Value::from)
        });
        factory.expect(&json!({"id": first}), &Fields::default());
        let described = factory.connect(0, Arc::default()).describe();
        let described = described.map_err(|fault| fault.unusable("app"))?;
        let Some(tool) = described.tools.iter().max_by_key(|it| it.argument_names().count()) else {
            bail!("the app offers its model no tool");
        };
        let call = json!({"tool": tool.name, "args": arguments(tool)});
        let way_back = way_back(folder)?;
        let app_file = Path::new(&way_back).join("app.py").display().to_string();
        let cwd = Some(way_back).filter(|way| app.start.is_some() && !way.is_empty());
        let suite = format!(
            include_str!("app_draft.toml"),
            name = literal(&name.into()),
            app_file = literal(&app_file.into()),
            target = table,
            cwd = cwd.map(|way| format!("cwd = {}\n", literal(&way.into()))).unwrap_or_default(),
            first = literal(&first),
            second = literal(&second),
            tools = described.tools.iter().map(commented_rule).collect::<String>(),
        );
        let cases = format!(
            include_str!("openapi/draft.jsonl"),
            call = call,
            first = first,
            second = second
        );
        Ok(Self { suite, cases, variables: Vec::new() })
    }
}
