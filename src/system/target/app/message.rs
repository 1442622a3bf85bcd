//! One message from the user to the app, from when it is sent until the app has replied. The main
//! agent's requests wait here for a turn, and every other request is dealt with as it comes.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::mpsc::RecvTimeoutError;

use serde_json::{Value, json};

use super::App;
use super::api::{self, Api, Asked, assistant};
use super::endpoint::{Event, Line, reference, unmarked};
use super::front::{Front, Shown};
use super::guess;
use crate::base::json::parse;
use crate::base::{Digest, HEARTBEAT, json_scan, large_thread};
use crate::model::Clock;
use crate::system::target::{ModelTurn, Opening};
use crate::transport::Fault;
use crate::transport::http::{Inbound, Outbound, Responder, body_text};

/// What the user says where the case has no words for it.
const PLAIN_MESSAGE: &str = "Hello, I need some help.";
/// An app that asks more often than this about one message is in a loop.
const MAX_REQUESTS: usize = 500;

/// A request of the main agent's that has no answer yet.
pub struct Held {
    pub asked: Asked,
    digest: Digest,
    responder: Responder,
}

pub struct Message {
    line: Line,
    front: Arc<Front>,
    /// The placeholders that it was sent with.
    input: Value,
    pub principal: Value,
    pub now: Clock,
    pub held: Option<Held>,
    /// The app's answer, once it has come.
    pub shown: Option<Shown>,
    /// The ids of the calls that the app has been given, and has not reported on.
    pub pending: Vec<String>,
    /// One of those calls passes the conversation on, so its result may never be sent.
    pub awaits_handoff: bool,
    pub has_handed_off: bool,
    /// How many turns the main agent has had.
    pub turns: u32,
    /// The text of each tool's result.
    pub results: Vec<String>,
    /// The app's user is still waiting for it.
    is_in_flight: bool,
    /// Each answer so far, for a request that is sent again.
    answers: Vec<(Digest, Outbound)>,
    requests: usize,
}

impl Message {
    fn dispatch(&mut self, app: &App, input: Value) -> Result<(), Fault> {
        let (settings, front, sender) =
            (app.settings.clone(), self.front.clone(), self.line.sender.clone());
        let thread = large_thread().spawn(move || {
            let shown = front.send(&settings, input);
            // Before the event, so that the app is not kept alive by this thread once the run ends.
            drop((settings, front));
            drop(sender.send(Event::Replied(shown)));
        });
        self.is_in_flight = thread.is_ok();
        thread.map(drop).map_err(|_| Fault::crash("cannot start a thread"))
    }

    /// Tells the app what its user has decided.
    pub fn decide(&mut self, app: &App, approved: bool) -> Result<(), Fault> {
        let mut input = self.input.clone();
        input["previous"] = self.shown.take().unwrap_or_default().body;
        input["approved"] = approved.into();
        self.dispatch(app, input)
    }

    /// Returns the ids of the turn's calls.
    fn respond(
        &mut self,
        Held { asked, digest, responder }: Held,
        turn: &ModelTurn,
    ) -> Vec<String> {
        let id = format!("{}_{}", self.line.token, self.answers.len());
        let ids: Vec<_> = (0..turn.calls.len()).map(|at| format!("call_{id}_{at}")).collect();
        let outbound = asked.answer(turn, &id, &ids);
        self.answers.push((digest, outbound.clone()));
        // A client that has given up will ask again, and get the same answer.
        drop(responder.send(outbound));
        ids
    }

    /// Refuses whatever the app still asks, until it has replied. Says whether it did.
    fn abandon(&mut self, app: &App) -> bool {
        self.held = None;
        while self.is_in_flight && !app.settings.cancel.is_requested() {
            if let Ok(Event::Replied(shown)) = self.line.events.recv_timeout(HEARTBEAT) {
                return shown.is_ok();
            }
        }
        self.shown.is_some()
    }
}

/// Each string below `value`, but for the arguments of the model's own calls.
fn strings<'a>(value: &'a Value, found: &mut Vec<std::borrow::Cow<'a, str>>) {
    let is_call = ["function", "function_call", "tool_use"].iter().any(|it| value["type"] == *it)
        && ["id", "call_id"]
            .iter()
            .any(|key| value[key].as_str().is_some_and(|id| id.starts_with("call_evalctl")));
    match value {
        Value::String(text) => found.push(text.into()),
        Value::Number(number) => found.push(number.to_string().into()),
        Value::Array(items) => items.iter().for_each(|item| strings(item, found)),
        Value::Object(entries) if !is_call => {
            entries.values().for_each(|item| strings(item, found))
        }
        _ => {}
    }
}

/// The text that an app has sent to its model, each piece once.
#[derive(Default)]
pub struct Sent {
    seen: HashSet<String>,
    pub text: String,
}

impl Sent {
    fn add(&mut self, text: &str) {
        if self.seen.contains(text) {
            return;
        }
        self.seen.insert(text.into());
        // Ids differ from run to run, and say nothing.
        if !text.contains("_evalctl") || text.contains(' ') {
            self.text += &(unmarked(text) + "\n");
        }
        // A result in JSON has escapes, in which a search would miss a name such as Zoë.
        if text.contains('\\')
            && let Ok(inner @ (Value::Object(_) | Value::Array(_) | Value::String(_))) = parse(text)
        {
            self.add_all(&inner);
        }
    }

    fn add_all(&mut self, value: &Value) {
        let mut found = Vec::new();
        strings(value, &mut found);
        found.iter().for_each(|text| self.add(text));
    }

    /// Leaves out the model's own words, when the app sends them back.
    fn skip(&mut self, text: &str) {
        self.seen.insert(text.into());
    }
}

impl App {
    /// Sends the opening's words or else plain ones, and waits for the main agent or the reply.
    pub(super) fn open(
        &mut self,
        words: Option<&Opening>,
        principal: &Value,
        now: &Clock,
    ) -> Result<Message, Fault> {
        let front = self.front()?;
        let line = front.endpoint.open_line(&front.key)?;
        let words = words.filter(|it| !it.message.trim().is_empty());
        let marked = |text: &str| format!("{text}{}", reference(&line.token));
        let text = marked(words.map_or(PLAIN_MESSAGE, |it| &it.message));
        let thread = self.threads.entry(principal.to_string()).or_default();
        thread.messages.push(json!({"role": "user", "content": text}));
        let input = json!({
            "prompt": marked(words.map_or(PLAIN_MESSAGE, |it| &it.prompt)),
            "documents": words.map_or(&[][..], |it| &it.documents),
            "message": text,
            "messages": thread.messages,
            "session": thread.session,
            "turn": thread.messages.iter().filter(|it| it["role"] == "user").count(),
            "previous": thread.previous,
            "principal": principal,
            "now": now,
        });
        let (held, shown, pending, results, answers) = Default::default();
        let (principal, now) = (principal.clone(), now.clone());
        let mut message = Message {
            line,
            front,
            input: input.clone(),
            principal,
            now,
            held,
            shown,
            pending,
            results,
            answers,
            awaits_handoff: false,
            has_handed_off: false,
            is_in_flight: false,
            turns: 0,
            requests: 0,
        };
        message.dispatch(self, input)?;
        match self.advance(&mut message) {
            Ok(()) => Ok(message),
            Err(fault) => Err(self.give_up(message, fault)),
        }
    }

    pub(super) fn give_up(&self, mut message: Message, fault: Fault) -> Fault {
        if !message.abandon(self) {
            message.front.kill();
        }
        fault
    }

    /// Answers the request that is held, and waits for what the app does next.
    pub(super) fn take_turn(
        &mut self,
        message: &mut Message,
        turn: &ModelTurn,
    ) -> Result<Vec<String>, Fault> {
        let Some(held) = message.held.take() else { return Ok(Vec::new()) };
        self.history = held.asked.request.clone();
        message.pending = message.respond(held, turn);
        message.turns += 1;
        let arguments: Vec<_> = turn.calls.iter().map(|(_, args)| args.to_string()).collect();
        let calls = message.pending.iter().zip(&turn.calls).zip(&arguments);
        let calls = calls.map(|((id, (tool, _)), args)| [&**id, tool, args]);
        self.history.messages.push(assistant(&turn.text, calls));
        self.sent.skip(&turn.text);
        let ids = message.pending.clone();
        self.advance(message).map(|()| ids)
    }

    /// Waits until the main agent asks for a turn, or the app has replied.
    pub(super) fn advance(&mut self, message: &mut Message) -> Result<(), Fault> {
        while message.held.is_none() && message.shown.is_none() {
            match message.line.events.recv_timeout(HEARTBEAT) {
                Ok(event) => self.take_event(message, event)?,
                Err(RecvTimeoutError::Timeout) if !self.settings.cancel.is_requested() => {}
                Err(_) => return Err(Fault::crash("interrupted")),
            }
        }
        self.catch_up(message)
    }

    /// Deals with whatever has come in meanwhile.
    pub(super) fn catch_up(&mut self, message: &mut Message) -> Result<(), Fault> {
        while let Ok(event) = message.line.events.try_recv() {
            self.take_event(message, event)?;
        }
        Ok(())
    }

    fn take_event(&mut self, message: &mut Message, event: Event) -> Result<(), Fault> {
        match event {
            Event::Replied(shown) => {
                (message.is_in_flight, message.held) = (false, None);
                message.shown = Some(shown?);
            }
            Event::Refused if message.pending.is_empty() => {}
            Event::Refused => {
                let help = "set `model.key`, and run one job";
                self.note_unplaced(format!(
                    "it has no trial's token, and came during a call; {help}"
                ));
            }
            Event::Asked { inbound, responder, has_token } => {
                message.requests += 1;
                if message.requests > MAX_REQUESTS {
                    return Err(Fault::failed(
                        "the app goes on asking its model, and does not reply",
                    ));
                }
                if let Some((responder, why)) =
                    self.take_request(message, &inbound, responder, has_token)?
                {
                    drop(responder.send(api::error(400, &why)));
                    self.note_unplaced(why);
                }
            }
        }
        Ok(())
    }

    fn note_unplaced(&mut self, why: String) {
        let fault =
            Fault::misconfigured(format!("a request to the model could not be placed: {why}"));
        self.closing.fault.get_or_insert(fault);
    }

    /// Gives the responder back, with the reason, if the request cannot be placed.
    fn take_request(
        &mut self,
        message: &mut Message,
        inbound: &Inbound,
        responder: Responder,
        has_token: bool,
    ) -> Result<Option<(Responder, String)>, Fault> {
        let text = body_text(&inbound.headers, &inbound.body).unwrap_or_default();
        let body: Value =
            parse(&unmarked(&json_scan::replace_lone_surrogates(&text))).unwrap_or_default();
        self.sent.add_all(&body);
        self.contacts += 1;
        let Some(api) = Api::at(&inbound.path) else {
            let Some(answer) = guess::other_service(inbound) else {
                return Ok(Some((responder, format!("evalctl does not serve `{}`", inbound.path))));
            };
            let is_judgement =
                ["embeddings", "moderations"].iter().any(|it| inbound.path.ends_with(it));
            self.closing
                .guessed
                .extend(is_judgement.then(|| format!("a request to `{}`", inbound.path)));
            return Ok(responder.send(answer).ok().and(None));
        };
        if !body.is_object() {
            return Ok(Some((responder, "its body is not JSON".into())));
        }
        let digest = Digest::of(&inbound.body);
        if let Some((_, answer)) = message.answers.iter().find(|(earlier, _)| *earlier == digest) {
            return Ok(responder.send(answer.clone()).ok().and(None));
        }
        let mut asked = Asked::read(api, &body);
        if asked.continues {
            let (request, history) = (&mut asked.request, &self.history);
            let has_system = request.messages.iter().any(|it| it["role"] == "system");
            let at = request.messages.iter().take_while(|it| it["role"] == "system").count();
            let earlier =
                history.messages.iter().filter(|it| !has_system || it["role"] != "system");
            request.messages.splice(at..at, earlier.cloned());
            if body["tools"].is_null() && request.schema.is_none() {
                request.tools = history.tools.clone();
            }
        }
        let held = Held { asked, digest, responder };
        let is_retry = message.held.as_ref().is_some_and(|it| it.digest == digest);
        if is_retry || (message.shown.is_none() && self.is_main(message, &held.asked, has_token)?) {
            self.apis.insert(api);
            message.held = Some(held);
            return Ok(None);
        }
        Ok(match self.side_turn(message, &held.asked)? {
            Ok(turn) => {
                message.respond(held, &turn);
                None
            }
            Err(why) => Some((held.responder, why)),
        })
    }
}
