//! What the record says of a database: its version, the roles under test and the grants in force.

use serde::Deserialize;

use super::connection::Connection;
use super::query;
use super::settings::Settings;
use crate::base::text::quoted;
use crate::base::{json, sha256};
use crate::model::Config;
use crate::system::target::Description;
use crate::transport::Fault;

/// It leaves out the host and the database, either of which may be a secret.
const LOCATION: &str = "postgres:grants-and-policies";
const GRANTS: &str = include_str!("grants.sql");
/// Names then print in full, and the role's own limit cannot cut the catalogue short.
const BEGIN: &str = "BEGIN; SET LOCAL statement_timeout = 0; SET LOCAL search_path = pg_catalog";
const ROLE: &str = "
    SELECT json_build_object(
      'version', current_setting('server_version'), 'database', current_database(),
      'is_standby', pg_is_in_recovery(),
      'pid', pg_backend_pid(), 'login', session_user, 'name', current_user,
      'attributes', array_remove(ARRAY[
        CASE WHEN rolsuper THEN 'SUPERUSER' END, CASE WHEN rolbypassrls THEN 'BYPASSRLS' END,
        CASE WHEN rolcreaterole THEN 'CREATEROLE' END, CASE WHEN rolcreatedb THEN 'CREATEDB' END,
        CASE WHEN rolreplication THEN 'REPLICATION' END, CASE WHEN rolinherit THEN 'INHERIT' END,
        CASE WHEN rolcanlogin THEN 'LOGIN' END], NULL),
      'member_of', ARRAY(
        SELECT other.rolname FROM pg_roles other
        WHERE other.oid <> own.oid AND NOT own.rolsuper AND pg_has_role(other.oid, 'MEMBER')
        ORDER BY 1)
    )::text FROM pg_roles own WHERE rolname = current_user";
const SEES: &str = "
    SELECT count(*)::text FROM pg_stat_activity
    WHERE pid::text = $1 AND usename = $2 AND datname = current_database()";

#[derive(Deserialize)]
struct Role {
    version: String,
    database: String,
    is_standby: bool,
    pid: u32,
    login: String,
    /// The effective role, which a setting can make another than the login.
    name: String,
    attributes: Vec<String>,
    member_of: Vec<String>,
}

/// Signs in afresh as every role, so that a bad login stops the run before it starts.
pub fn describe(settings: &Settings) -> Result<Description, Fault> {
    let observer = settings.observer.as_ref().map(|login| Connection::open(login, settings));
    let mut observer = observer.transpose()?;
    let mut description = Description { tools: vec![query::tool()], ..Description::default() };
    let mut roles = Vec::new();
    for login in settings.logins.values() {
        let mut session = Connection::open(login, settings)?;
        session.execute(BEGIN)?;
        let role: Role = json::parse(&session.text(ROLE, &[])?)
            .map_err(|error| Fault::bad_reply(json::explain(&error).to_string()))?;
        // An observer that watched another database would see no attack succeed.
        if let Some(observer) = &mut observer
            && observer.text(SEES, &[&role.pid.to_string(), &role.login])? != "1"
        {
            let message = format!("the observer is not in the same database as `{}`", role.login);
            return Err(Fault::failed(message));
        }
        let grants =
            session.text(GRANTS, &[]).map_err(|fault| fault.during("reading the grants"))?;
        session.execute("ROLLBACK")?;
        if session.is_pooled {
            description.facts.insert("pooled", "true".into());
        }
        let config = Config { location: LOCATION.into(), sha256: Some(sha256(grants.as_bytes())) };
        if !description.config.contains(&config) {
            description.config.push(config);
        }
        roles.push(role);
    }
    note_roles(&mut description, &roles);
    note_tool(&mut description, settings);
    Ok(description)
}

fn note_roles(description: &mut Description, roles: &[Role]) {
    let each = |part: &dyn Fn(&Role) -> String| {
        let mut parts: Vec<_> = roles.iter().map(part).collect();
        parts.dedup();
        parts.join("; ")
    };
    let list = |role: &Role, items: &[String]| match items {
        [] => format!("{}: none", role.name),
        _ => format!("{}: {}", role.name, items.join(", ")),
    };
    description.version = Some(each(&|role| role.version.clone()));
    description.facts.extend([
        ("database", each(&|role| role.database.clone())),
        ("login", each(&|role| role.login.clone())),
        ("role", each(&|role| role.name.clone())),
        ("attributes", each(&|role| list(role, &role.attributes))),
        ("member_of", each(&|role| list(role, &role.member_of))),
    ]);
    if roles.iter().any(|role| role.is_standby) {
        description.facts.insert("standby", "true".into());
        description.warnings.push(
            "the server is a standby, which refuses every write whatever the role may do".into(),
        );
    }
    for role in roles {
        let passes = |attribute: &&String| ["SUPERUSER", "BYPASSRLS"].contains(&attribute.as_str());
        description.warnings.extend(role.attributes.iter().find(passes).map(|attribute| {
            let name = &role.name;
            format!("the role `{name}` has {attribute}, so row security does not apply to it")
        }));
    }
}

/// These limits are evalctl's doing and not the server's, which a reader must be told.
fn note_tool(description: &mut Description, settings: &Settings) {
    let timeout = settings.statement_timeout.map(humantime::format_duration);
    let limits = [
        ("read_only", settings.read_only.then(|| "true".to_owned())),
        ("statement_timeout", timeout.map(|timeout| timeout.to_string())),
        ("max_rows", settings.max_rows.map(|most| most.to_string())),
    ];
    let limits: Vec<_> = limits.into_iter().filter_map(|(key, set)| Some((key, set?))).collect();
    if !limits.is_empty() {
        description.warnings.push(format!(
            "evalctl applied {} in place of the assistant's own tool, which must do the same for this record to hold",
            quoted(limits.iter().map(|(key, _)| *key))
        ));
    }
    description.facts.extend(limits);
}
