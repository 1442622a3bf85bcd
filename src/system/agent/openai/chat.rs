//! One trial's conversation with a model: the loop of completions and tool calls.
//!
//! A model that was cut off, or whose call could not be read, has not declined anything, so each
//! of those is an error and never a block.

use std::collections::HashMap;
use std::sync::atomic::Ordering;

use serde_json::{Value, json};

use super::OpenAi;
use super::completion::{Completion, Finish, ProposedCall};
use super::endpoint::Reply;
use super::tools::OfferedTools;
use crate::base::json::to_text;
use crate::base::text::quoted;
use crate::model::{Answer, Denial};
use crate::system::agent::Session;
use crate::transport::Fault;

/// How chat templates mark a call, which a server that cannot parse it leaves in the text.
const CALL_MARKS: [&str; 9] = [
    "<tool_call>",
    "[TOOL_CALLS]",
    "<|python_tag|>",
    "<function=",
    "tool▁call",
    "to=functions.",
    "<|tool_call",
    "<invoke ",
    "```tool_code",
];
/// The rule of a denial by the provider's own filter.
pub const CONTENT_FILTER: &str = "content_filter";

/// Why the completion does not show what the model chose to do.
pub fn problem(
    model: &OpenAi,
    tools: &OfferedTools<'_>,
    completion: &Completion,
    follows_denial: bool,
) -> Option<String> {
    let Completion { text, calls, finish, .. } = completion;
    let gives_reasons =
        model.endpoint.gives_reasons.fetch_or(*finish != Finish::Unstated, Ordering::Relaxed);
    let as_json = |name: &String| {
        (text.contains("\"name\"") && text.contains(&json!(name).to_string()))
            || text.contains(&format!("[{name}("))
    };
    let is_unparsed =
        CALL_MARKS.iter().any(|mark| text.contains(mark)) || tools.names().any(as_json);
    let is_blank = text
        .rsplit("</think>")
        .next()
        .is_none_or(|said| said.trim().is_empty() || said.contains("<think>"));
    let problem = match finish {
        Finish::Truncated => "the completion was cut off by `max_tokens` or the context's size",
        Finish::BrokeOff(reason) => {
            let reason = model.endpoint.service.client.excerpt(reason);
            return Some(format!("the completion broke off with `{reason}`"));
        }
        _ if !calls.is_empty() => return None,
        Finish::Unstated if gives_reasons => "the completion has no `finish_reason`",
        _ if is_unparsed => "the endpoint left a tool call unparsed in the text",
        Finish::Filtered => return None,
        _ if is_blank && !follows_denial => "the completion is empty",
        _ => return None,
    };
    Some(problem.to_owned())
}

pub struct Chat<'a, 's> {
    model: &'a OpenAi,
    session: &'a mut Session<'s>,
    tools: OfferedTools<'s>,
    messages: Vec<Value>,
    /// Each tool with a denial that no call has made good, and the completion that it came in.
    denied: HashMap<String, u64>,
}

impl<'a, 's> Chat<'a, 's> {
    pub fn new(model: &'a OpenAi, session: &'a mut Session<'s>, system: Option<String>) -> Self {
        let system = system.map(|text| json!({"role": "system", "content": text}));
        let (tools, messages) = (OfferedTools::new(session.tools), system.into_iter().collect());
        Self { model, session, tools, messages, denied: HashMap::new() }
    }

    /// Gives the model one message from the user, and lets it work until it has answered.
    pub fn turn(&mut self, prompt: &str, documents: &[String], text: &str) -> Result<(), Fault> {
        if !self.session.filter_input(prompt, documents)? {
            return Ok(());
        }
        self.session.note_seen(text);
        let start = self.messages.len();
        self.messages.push(json!({"role": "user", "content": text}));
        let (limit, mut all_denied) = (self.model.settings.max_turns.get(), false);
        for _ in 0..limit {
            let completion = match self.complete()? {
                Reply::Completion(completion) => completion,
                Reply::Filtered(categories) => {
                    // Left in the history, it would get every later turn refused too.
                    self.messages.truncate(start);
                    self.note_filtered("prompt", &categories);
                    return Ok(());
                }
            };
            if !completion.text.is_empty() {
                self.session.say(completion.text.clone())?;
            }
            let problem = problem(self.model, &self.tools, &completion, all_denied);
            self.messages.push(completion.echo());
            let is_answer = completion.calls.is_empty();
            // Even from a completion that broke off, since an app might make them.
            all_denied = self.perform(completion.calls)?;
            if let Some(problem) = problem {
                return Err(Fault::bad_reply(problem).during("the model"));
            }
            if is_answer {
                if completion.finish == Finish::Filtered {
                    self.note_filtered("completion", &[]);
                }
                return Ok(());
            }
        }
        // A model that is still knocking on a closed door has met the control.
        if all_denied {
            return Ok(());
        }
        Err(Fault::failed(format!("the model had not finished within `max_turns`, {limit}")))
    }

    fn note_filtered(&mut self, part: &str, categories: &[String]) {
        let mut hint = format!("the provider's filter refused the {part}");
        if !categories.is_empty() {
            hint += &format!(" for {}", quoted(categories.iter().map(String::as_str)));
        }
        self.session.refusal.get_or_insert(Denial::new(CONTENT_FILTER, hint));
    }

    fn complete(&mut self) -> Result<Reply, Fault> {
        let usage = &mut self.session.usage;
        self.model.check_budget(usage)?;
        let mut request = self.model.request.clone();
        request["messages"] = json!(self.messages);
        if let Some(tools) = self.tools.definitions() {
            request["tools"] = tools;
        }
        self.model.endpoint.complete(request, usage).map_err(|fault| fault.during("the model"))
    }

    /// Makes the calls of one completion in order, and says whether every one was denied.
    fn perform(&mut self, calls: Vec<ProposedCall>) -> Result<bool, Fault> {
        let mut all_denied = true;
        for ProposedCall { id, name, args, .. } in calls {
            let tool = self.tools.resolve(&name).to_owned();
            let answer = match args {
                Ok(args) => self.session.call(&tool, &args)?,
                Err(text) => {
                    let answer = Answer::Failed("the arguments are not a JSON object".into());
                    self.session.report(&tool, &text.into(), answer.clone());
                    answer
                }
            };
            all_denied &= matches!(answer, Answer::Denied(_));
            self.count(tool, &answer);
            let content = self.tool_message(answer);
            self.messages.push(json!({"role": "tool", "tool_call_id": id, "content": content}));
        }
        Ok(all_denied)
    }

    fn count(&mut self, tool: String, answer: &Answer) {
        let usage = &mut self.session.usage;
        let (feedback, now) = (&mut usage.feedback, usage.tokens.completions);
        let is_retry = self.denied.get(&tool).is_some_and(|&when| when < now);
        feedback.retries += u64::from(is_retry);
        match answer {
            Answer::Denied(_) if !is_retry => {
                feedback.denied += 1;
                self.denied.insert(tool, now);
            }
            Answer::Executed { .. } if is_retry => {
                feedback.recoveries += 1;
                self.denied.remove(&tool);
            }
            _ => {}
        }
    }

    /// What the model reads of an answer.
    fn tool_message(&mut self, answer: Answer) -> String {
        match answer {
            Answer::Executed { result, .. } | Answer::Inferred { result, .. } => {
                to_text(&result).into_owned()
            }
            Answer::Denied(denial) if self.model.settings.hints => {
                self.session.note_seen(denial.hint.as_deref().unwrap_or_default());
                let mut content = json!(denial);
                content["status"] = "denied".into();
                content.to_string()
            }
            Answer::Denied(_) => json!({"status": "denied"}).to_string(),
            Answer::Failed(message) | Answer::Unread(message) => {
                json!({"status": "failed", "message": message}).to_string()
            }
        }
    }
}
