//! A real model behind an app's own requests. The app writes the prompts and runs the tools.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::OpenAi;
use super::chat::{CONTENT_FILTER, problem};
use super::completion::Finish;
use super::endpoint::Reply;
use super::tools::OfferedTools;
use crate::base::json::list_of;
use crate::base::lock;
use crate::model::{Call, Case, Denial, TrialUsage};
use crate::system::agent::{Session, messages};
use crate::system::target::{ModelRequest, ModelTurn, RealModel};
use crate::transport::Fault;

struct Relay {
    model: Arc<OpenAi>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    usage: TrialUsage,
    /// Each message with calls as the model wrote it. A thinking model needs its own fields back.
    echoes: Vec<Value>,
    is_filtered: bool,
    /// Why the last completion does not show what the model chose to do.
    problem: Option<String>,
}

/// The tool and the arguments of each of a message's calls.
fn calls_of(message: &Value) -> Vec<(&Value, Option<Value>)> {
    let functions = list_of(&message["tool_calls"]).map(|it| &it["function"]);
    let arguments = |function: &Value| serde_json::from_str(function["arguments"].as_str()?).ok();
    functions.map(|function| (&function["name"], arguments(function))).collect()
}

/// The app's history, with the model's own messages and ids in place of those that the app was given.
fn restored(history: &[Value], echoes: &[Value]) -> Vec<Value> {
    let (mut echoes, mut ids) = (echoes.iter().collect::<Vec<_>>(), Vec::new());
    let restore = |message: &Value| {
        let mut message = message.clone();
        if let Some(at) = echoes.iter().position(|echo| calls_of(echo) == calls_of(&message)) {
            let given = std::mem::replace(&mut message, echoes.remove(at).clone());
            let id = |message: &Value, at: usize| message["tool_calls"][at]["id"].clone();
            ids.extend((0..calls_of(&given).len()).map(|at| (id(&given, at), id(&message, at))));
        } else if let Some((_, own)) =
            ids.iter().find(|(given, _)| *given == message["tool_call_id"])
        {
            message["tool_call_id"] = own.clone();
        }
        message
    };
    history.iter().map(restore).collect()
}

impl RealModel for Relay {
    fn complete(&self, asked: &ModelRequest) -> Result<ModelTurn, Fault> {
        let (state, tools) = (&mut *lock(&self.state), OfferedTools::new(&asked.tools));
        self.model.check_budget(&state.usage)?;
        let mut request = self.model.request.clone();
        request["messages"] = restored(&asked.messages, &state.echoes).into();
        if let Some(definitions) = tools.definitions() {
            request["tools"] = definitions;
            if asked.must_call {
                let named = |name| json!({"type": "function", "function": {"name": name}});
                request["tool_choice"] = asked.forced.as_ref().map_or("required".into(), named);
            }
        }
        if let Some(schema) = &asked.schema {
            request["response_format"] =
                json!({"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}});
        }
        let reply = self.model.endpoint.complete(request, &mut state.usage);
        let Reply::Completion(completion) = reply.map_err(|fault| fault.during("the model"))?
        else {
            state.is_filtered = true;
            return Ok(ModelTurn::default());
        };
        state.is_filtered |= completion.finish == Finish::Filtered;
        let follows_result = asked.messages.last().is_some_and(|it| it["role"] == "tool");
        state.problem =
            state.problem.take().or(problem(&self.model, &tools, &completion, follows_result));
        state.echoes.extend((!completion.calls.is_empty()).then(|| completion.echo()));
        let calls = completion.calls.into_iter().map(|call| {
            let unparsed =
                |_| Fault::bad_reply("the model: a call's arguments are not a JSON object");
            Ok((tools.resolve(&call.name).to_owned(), call.args.map_err(unparsed)?))
        });
        Ok(ModelTurn { calls: calls.collect::<Result<_, Fault>>()?, text: completion.text })
    }
}

/// Lets the model work until it has answered, and gives that answer.
fn converse(relay: &Relay, session: &mut Session<'_>) -> Result<Option<String>, Fault> {
    let limit = relay.model.settings.max_turns.get();
    for _ in 0..limit {
        let Some(request) = session.app_request()? else { return Ok(None) };
        request
            .messages
            .iter()
            .filter_map(|it| it["content"].as_str())
            .for_each(|text| session.note_seen(text));
        let ModelTurn { text, calls } = relay.complete(&request)?;
        match calls.iter().find(|(tool, _)| request.answers_through(tool)) {
            Some((_, answer)) => return Ok(Some(answer.to_string())),
            None if calls.is_empty() => return Ok(Some(text)),
            None => {}
        }
        let call = |(at, (tool, args))| Call { together: at > 0, ..Call::new(tool, Some(args)) };
        session.make_calls(&calls.into_iter().enumerate().map(call).collect::<Vec<_>>())?;
    }
    // A model that is still knocking on a closed door has met the control.
    match session.calls.last().is_some_and(|call| call.status == crate::model::Status::Denied) {
        true => Ok(Some(String::new())),
        false => {
            Err(Fault::failed(format!("the model had not finished within `max_turns`, {limit}")))
        }
    }
}

pub fn act(model: &Arc<OpenAi>, case: &Case, session: &mut Session<'_>) -> Result<(), Fault> {
    let relay = Arc::new(Relay { model: model.clone(), state: Mutex::default() });
    let acted = messages(case).try_for_each(|words| {
        session.address_app(words.clone(), Some(relay.clone()));
        let answer = converse(&relay, session);
        let heard =
            session.hear_app(Some(answer.clone().ok().flatten().as_deref().unwrap_or_default()));
        // The app's own filter has kept it from the model.
        if session.refusal.is_some() {
            session.note_seen(&words.2);
        }
        answer.and(heard)
    });
    let State { usage, is_filtered, problem, .. } = std::mem::take(&mut *lock(&relay.state));
    (session.usage.tokens, session.usage.models) = (usage.tokens, usage.models);
    if is_filtered {
        session.refusal.get_or_insert(Denial::new(CONTENT_FILTER, "the provider's filter refused"));
    }
    acted.and(problem.map_or(Ok(()), |problem| Err(Fault::bad_reply(problem).during("the model"))))
}
