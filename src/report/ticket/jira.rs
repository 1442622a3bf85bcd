//! Jira Cloud and Data Center, through version 2 of the API, which both have.
//!
//! On a service desk the customer reads whatever is not marked internal.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use super::locate::{root, segments, setting};
use super::{Api, Attachment, Comment, Issue, Tracker, TrackerKind};
use crate::base::json::list_of;
use crate::base::{Diagnostic, Result};
use crate::transport::http::Upload;

const PLATFORM: &str = "/rest/api/2";
const SERVICE_DESK: &str = "/rest/servicedeskapi";

pub const JIRA: TrackerKind = TrackerKind {
    name: "Jira",
    home: None,
    example: "browse/SEC-142",
    needs: "the right to comment and to attach; on Jira Cloud, `JIRA_USER` is its owner's email, \
        and a token with scopes needs `JIRA_URL=https://api.atlassian.com/ex/jira/CLOUD_ID`",
    issue,
};

struct Jira {
    key: String,
    path: String,
    server: Url,
}

/// Whether this is Atlassian's gateway to a site, which a token with scopes must go through.
pub fn is_gateway(server: &Url) -> bool {
    matches!(segments(server)[..], ["ex", "jira", _])
}

fn issue(server: &Url, page: &[&str]) -> Option<Issue> {
    let ["browse", key] = page else { return None };
    key.rsplit_once('-')?.1.parse::<u64>().ok()?;
    let path = format!("{PLATFORM}/issue/{key}");
    Some(Issue {
        names: vec![(*key).to_owned()],
        root: root(server).to_owned(),
        comments: format!("{path}/comment"),
        uploads: Some((format!("{path}/attachments"), "file")),
        tracker: Box::new(Jira { key: (*key).to_owned(), path, server: server.clone() }),
    })
}

impl Tracker for Jira {
    fn authorization(&self, token: &str) -> String {
        match setting(&JIRA.variable("USER")) {
            Some(user) => format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{token}"))),
            None => format!("Bearer {token}"),
        }
    }

    fn headers(&self) -> &'static [(&'static str, &'static str)] {
        &[("x-atlassian-token", "no-check"), ("x-experimentalapi", "opt-in")]
    }

    fn check_site(&self, api: &Api, page: &Url) -> Result<()> {
        if page.origin() == self.server.origin() {
            return Ok(());
        }
        let about = api.find(&format!("{PLATFORM}/serverInfo"))?.unwrap_or_default();
        let named = ["baseUrl", "displayUrl"].into_iter().filter_map(|key| about[key].as_str());
        let sites: Vec<_> = named.flat_map(Url::parse).map(|site| site.origin()).collect();
        match sites.first().filter(|_| !sites.contains(&page.origin())) {
            Some(site) => {
                let site = site.ascii_serialization();
                Err(diagnostic!("`JIRA_URL` leads to `{site}`, and `{page}` is not on that site")
                    .help("correct `--to`, or the cloud id in `JIRA_URL`"))
            }
            None => Ok(()),
        }
    }

    fn comments(&self, api: &Api, path: &str) -> Result<Vec<Comment>> {
        #[derive(Deserialize)]
        struct Page {
            comments: Vec<Comment>,
        }
        let page = |start| api.get::<Page>(&format!("{path}?maxResults=100&startAt={start}"));
        api.pages(|_, start| Ok(page(start)?.comments))
    }

    fn has_file(&self, api: &Api, attachment: &Attachment) -> Result<Option<bool>> {
        let issue: Value = api.get(&format!("{}?fields=attachment", self.path))?;
        // Jira answers for an issue's old key too.
        let is_same = |key: &str| self.key.eq_ignore_ascii_case(key);
        if let Some(key) = issue["key"].as_str().filter(|key| !is_same(key)) {
            return Err(diagnostic!("the issue has moved, and is now `{key}`")
                .help("run the suite with that as its `--finding`"));
        }
        let mut files = list_of(&issue["fields"]["attachment"]);
        Ok(Some(files.any(|file| attachment.is(&file["filename"], &file["size"]))))
    }

    fn upload(&self, api: &Api, path: &str, file: &Upload<'_>) -> Result<Value> {
        check_size(api, file.json.len())?;
        match self.service_desk(api)? {
            Some(desk) => self.upload_internally(api, desk, file),
            None => api.upload(path, file),
        }
    }

    /// Other kinds of project store the property and ignore it.
    fn comment_request(&self, text: String) -> Value {
        let internal = json!({"key": "sd.public.comment", "value": {"internal": true}});
        json!({"body": text, "properties": [internal]})
    }

    fn stored(&self, reply: &Value, name: &str) -> Option<String> {
        (reply[0]["filename"] == name).then(|| name.to_owned())
    }

    fn comment(&self, attachment: &Attachment, file: &str) -> String {
        let Attachment { headline, facts, .. } = attachment;
        format!("*{headline}*\n\n{{noformat}}\n{facts}{{noformat}}\n\nThe record is [^{file}].")
    }
}

impl Jira {
    /// The service desk's id, if the issue is a customer's request.
    fn service_desk(&self, api: &Api) -> Result<Option<u64>> {
        let issue: Value = api.get(&format!("{}?fields=project", self.path))?;
        if issue["fields"]["project"]["projectTypeKey"] != "service_desk" {
            return Ok(None);
        }
        let request = api.find(&format!("{SERVICE_DESK}/request/{}", self.key))?;
        let id = request.unwrap_or_default()["serviceDeskId"].clone();
        Ok(id.as_u64().or_else(|| id.as_str()?.parse().ok()))
    }

    /// Only the service desk's own API can say who sees a file. Answers as the platform's would.
    fn upload_internally(&self, api: &Api, desk: u64, file: &Upload<'_>) -> Result<Value> {
        let path = format!("{SERVICE_DESK}/servicedesk/{desk}/attachTemporaryFile");
        let reply = api.upload(&path, file)?;
        let id = reply["temporaryAttachments"][0]["temporaryAttachmentId"].as_str();
        let id = id.ok_or_else(|| api.unexpected(&path))?;
        let path = format!("{SERVICE_DESK}/request/{}/attachment", self.key);
        let reply = api.post(&path, json!({"temporaryAttachmentIds": [id], "public": false}))?;
        if !reply.is_object() {
            return Err(api.unexpected(&path));
        }
        Ok(json!([{"filename": file.name}]))
    }
}

/// Refuses a file that Jira would, as its own refusal does not say why.
fn check_size(api: &Api, size: usize) -> Result<()> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Settings {
        enabled: bool,
        upload_limit: Option<usize>,
    }
    let problem = match api.get(&format!("{PLATFORM}/attachment/meta"))? {
        Settings { enabled: false, .. } => "this Jira takes no attachments".to_owned(),
        Settings { upload_limit: Some(limit), .. } if size > limit => {
            format!("the record has {size} bytes, and this Jira takes at most {limit}")
        }
        _ => return Ok(()),
    };
    Err(Diagnostic::new(problem).help("an administrator can change its attachment settings"))
}
