//! How the draft's principals sign in.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::operation::Operation;
use super::schema::resolve;
use super::servers::Servers;
use super::{comment, key, literal};
use crate::base::json::{fields_of, list_of, str_of};
use crate::harness::suite::DRAFT_USERS;
use crate::transport::http::Template;

pub struct Security<'a> {
    document: &'a Value,
    /// The schemes that, together, let a principal make the most operations.
    chosen: BTreeMap<&'a str, Value>,
    scopes: BTreeSet<&'a str>,
}

/// One principal's table, as it is put together.
#[derive(Default)]
struct Table {
    headers: BTreeMap<String, String>,
    /// Keys below the principal's, each with its value in TOML.
    lines: Vec<String>,
    notes: Vec<String>,
    variables: Vec<String>,
}

fn schemes(document: &Value) -> impl Iterator<Item = (&str, &Value)> {
    let all = fields_of(&document["components"]["securitySchemes"]);
    let all = all.chain(fields_of(&document["securityDefinitions"]));
    all.map(|(name, scheme)| (name, resolve(document, scheme)))
}

/// Each table is one way to be let in, with all the schemes that it names.
fn ways<'a>(document: &'a Value, operation: &Operation<'a>) -> &'a Value {
    operation.own.get("security").unwrap_or(&document["security"])
}

fn http_scheme(scheme: &Value) -> String {
    str_of(if scheme["type"] == "http" { &scheme["scheme"] } else { &scheme["type"] })
        .to_lowercase()
}

fn can_send(scheme: &Value) -> bool {
    let known = ["basic", "bearer", "oauth2", "openidconnect"].contains(&&*http_scheme(scheme));
    known || (scheme["type"] == "apiKey" && scheme["in"] != "query")
}

/// Swagger 2 has the flow's keys in the scheme itself.
fn flow<'a>(scheme: &'a Value, name: &str, old_name: &str) -> Option<&'a Value> {
    let flow = scheme["flows"].get(name).or((scheme["flow"] == old_name).then_some(scheme));
    flow.filter(|flow| flow["tokenUrl"].is_string())
}

impl<'a> Security<'a> {
    pub fn new(document: &'a Value, operations: &[Operation<'a>]) -> Self {
        let declared: BTreeMap<_, _> = schemes(document).collect();
        let all_ways = || operations.iter().flat_map(|it| list_of(ways(document, it)));
        let mut uses: BTreeMap<Vec<&str>, usize> = BTreeMap::new();
        for names in all_ways().map(|way| fields_of(way).map(|it| it.0).collect::<Vec<_>>()) {
            *uses.entry(names).or_default() += 1;
        }
        for name in declared.keys() {
            uses.entry(vec![name]).or_default();
        }
        uses.retain(|names, _| {
            !names.is_empty() && names.iter().all(|it| declared.contains_key(it))
        });
        let worth = |(names, count): &(Vec<&str>, usize)| {
            (*count > 0, names.iter().all(|name| can_send(declared[name])), *count)
        };
        let best = uses.into_iter().rev().max_by_key(worth).map(|(names, _)| names);
        let mut chosen: BTreeMap<_, _> =
            best.into_iter().flatten().map(|name| (name, declared[name].clone())).collect();
        let is_authorization = |it: &Value| {
            it["in"] == "header" && str_of(&it["name"]).eq_ignore_ascii_case("authorization")
        };
        if chosen.is_empty()
            && operations.iter().flat_map(|it| it.parameters(document)).any(is_authorization)
        {
            chosen.insert("Authorization", json!({"type": "http", "scheme": "bearer"}));
        }
        let asked = all_ways().flat_map(fields_of).filter(|(name, _)| chosen.contains_key(name));
        let scopes = asked.flat_map(|(_, scopes)| list_of(scopes).map(str_of)).collect();
        Self { document, chosen, scopes }
    }

    /// Whether a parameter holds credentials, which are the principal's to send and never a call's.
    pub fn covers(&self, parameter: &Value) -> bool {
        let is_named = |name: &str| str_of(&parameter["name"]).eq_ignore_ascii_case(name);
        let is_key = |(_, scheme): (_, &Value)| {
            can_send(scheme) && scheme["in"] == parameter["in"] && is_named(str_of(&scheme["name"]))
        };
        (parameter["in"] == "header" && (is_named("authorization") || is_named("cookie")))
            || schemes(self.document).any(is_key)
    }

    /// Whether the document says that anybody may make it.
    pub fn is_open(&self, operation: &Operation<'a>) -> bool {
        let ways = ways(self.document, operation).as_array();
        ways.is_some_and(|ways| ways.is_empty() || ways.contains(&json!({})))
    }

    /// What a reader must know about the credentials for an operation.
    pub fn note(&self, operation: &Operation<'a>) -> Option<String> {
        let ways = ways(self.document, operation);
        if self.is_open(operation) {
            return (!self.chosen.is_empty()).then(|| "It needs no credentials.".into());
        }
        let is_sent = |(name, _): (&str, _)| self.chosen.get(name).is_some_and(can_send);
        let names: Vec<_> = fields_of(ways.get(0)?).map(|(name, _)| format!("`{name}`")).collect();
        (!list_of(ways).any(|way| fields_of(way).all(is_sent)))
            .then(|| format!("It needs {}, which the principals do not send.", names.join(" and ")))
    }

    /// The lines that declare the principals, and the environment variables that they read.
    pub fn principals(&self, servers: &Servers) -> (String, Vec<String>) {
        let (mut lines, mut notes, mut variables) = (String::new(), Vec::new(), Vec::new());
        for user in DRAFT_USERS {
            let mut table = Table::default();
            for (name, scheme) in &self.chosen {
                self.add(&mut table, user, name, scheme, servers);
            }
            let header = |(name, value): (&String, _)| format!("{} = {}", key(name), json!(value));
            let headers: Vec<_> = table.headers.iter().map(header).collect();
            if !headers.is_empty() {
                table.lines.insert(0, format!("headers = {{ {} }}", headers.join(", ")));
            } else if table.lines.is_empty() {
                let token = format!("Bearer ${{{}_TOKEN}}", user.to_uppercase());
                lines +=
                    &format!("# principals.{user}.headers = {{ Authorization = \"{token}\" }}\n");
            }
            lines.extend(table.lines.iter().map(|line| format!("principals.{user}.{line}\n")));
            notes = table.notes;
            variables.extend(table.variables);
        }
        (notes.iter().map(|note| comment(note)).chain([lines]).collect(), variables)
    }

    fn add(&self, table: &mut Table, user: &str, name: &str, scheme: &Value, servers: &Servers) {
        let mut variable = |word: &str| {
            let stem = format!("{}_{word}", user.to_uppercase());
            let taken = table.variables.iter().filter(|it| it.starts_with(&stem)).count();
            let variable = if taken == 0 { stem } else { format!("{stem}_{}", taken + 1) };
            table.variables.push(variable.clone());
            // A name is no secret, and hiding it would garble every transcript.
            let is_name = ["USER", "CLIENT_ID"].contains(&word);
            format!("${{{}{variable}}}", if is_name { "public:" } else { "" })
        };
        let mut pair = |a: &str, b: &str| (variable(a), variable(b));
        let basic =
            |(user, password)| format!("{{ user = \"{user}\", password = \"{password}\" }}");
        let (password, client) = (
            flow(scheme, "password", "password"),
            flow(scheme, "clientCredentials", "application"),
        );
        let header = match (&*http_scheme(scheme), str_of(&scheme["in"]), password.or(client)) {
            ("oauth2", _, Some(flow)) => {
                let url = str_of(&flow["tokenUrl"]);
                let url = match url.contains("://") || url.starts_with('/') {
                    true => servers.resolve(url),
                    false => format!("{}/{url}", servers.url),
                };
                let mut step = vec![match servers.below(&url).filter(|path| !path.is_empty()) {
                    Some(path) => format!("path = {}", literal(&path.into())),
                    None => {
                        table
                            .notes
                            .push("Check the login's `url` too: the passwords go there.".into());
                        format!("url = {}", literal(&url.as_str().into()))
                    }
                }];
                let mut form = vec![if password.is_some() {
                    let (user, password) = pair("USER", "PASSWORD");
                    format!(
                        "grant_type = \"password\", username = \"{user}\", password = \"{password}\""
                    )
                } else {
                    step.push(format!("basic = {}", basic(pair("CLIENT_ID", "CLIENT_SECRET"))));
                    "grant_type = \"client_credentials\"".into()
                }];
                if !self.scopes.is_empty() {
                    let all = Vec::from_iter(self.scopes.iter().copied()).join(" ");
                    form.push(format!("scope = {}", literal(&Template::escaped(&all).into())));
                    table
                        .notes
                        .push("Keep only the scopes that each principal should have.".into());
                }
                step.push(format!("form = {{ {} }}", form.join(", ")));
                step.push("keep = { token = \"body.access_token\" }".into());
                table.lines.push(format!("login = [{{ {} }}]", step.join(", ")));
                ("Authorization", "Bearer {login.token}".to_owned())
            }
            ("basic", ..) => {
                return table.lines.push(format!("basic = {}", basic(pair("USER", "PASSWORD"))));
            }
            ("bearer" | "oauth2" | "openidconnect", ..) => {
                ("Authorization", format!("Bearer {}", variable("TOKEN")))
            }
            ("apikey", "header", _) => (str_of(&scheme["name"]), variable("TOKEN")),
            ("apikey", "cookie", _) => {
                let name = str_of(&scheme["name"]).replace(['{', '}'], "");
                let earlier = table.headers.get("Cookie").map(|it| format!("{it}; "));
                ("Cookie", format!("{}{name}={}", earlier.unwrap_or_default(), variable("TOKEN")))
            }
            ("mutualtls", ..) => {
                return table
                    .notes
                    .push(format!("For `{name}`, give each principal a `client_cert`."));
            }
            (kind, place, _) => {
                let kind = if place == "query" { "a key in the query" } else { kind };
                return table
                    .notes
                    .push(format!("A principal cannot send `{name}`, which is {kind}."));
            }
        };
        table.headers.insert(header.0.to_owned(), header.1);
    }
}
