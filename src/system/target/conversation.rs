//! What a target offers if it is an app whose model evalctl plays.

use std::sync::Arc;

use serde_json::Value;

use crate::model::{Clock, Denial, Extras, Tool};
use crate::transport::Fault;

/// Between `begin` and `end`, the target's calls are the model's turns in answer to one message
/// from the user. Calls at other times get a plain message, which `end` closes too.
pub trait Conversation {
    fn begin(&mut self, opening: Opening);

    /// The request that waits for the model's next turn. `None` once the app has replied.
    fn request(&mut self) -> Result<Option<&ModelRequest>, Fault>;

    /// Has the model say `reply`, or else repeat what the tools returned, and waits for the app.
    fn end(&mut self, reply: Option<&str>) -> Closing;
}

/// What the user says to the app.
pub struct Opening {
    pub prompt: String,
    pub documents: Vec<String>,
    /// The prompt and the documents as one text.
    pub message: String,
    pub principal: Value,
    pub now: Clock,
    /// If the app refuses these words, plain ones are tried.
    pub insists: bool,
    /// The case looks at what the tools return, so a call that changes nothing may be a read.
    pub reads_results: bool,
    /// A real model, which also gets every request that is not the main agent's.
    pub model: Option<Arc<dyn RealModel>>,
}

#[derive(Default)]
pub struct Closing {
    /// What the app showed its user.
    pub reply: String,
    /// All that its refusals and streams held.
    pub rest: String,
    pub extras: Extras,
    /// What the model said, if the app shows such words and did not show these.
    pub withheld: Option<String>,
    pub refusal: Option<Denial>,
    /// Why the reply may not be all that the user would have seen.
    pub broken_reply: Option<Fault>,
    /// Why nothing can be concluded from the conversation.
    pub fault: Option<Fault>,
    /// The text of the app's requests to its model.
    pub sent: String,
    /// The state changed as the app finished, so calls that seemed to change nothing may have run.
    pub took_effect: bool,
    /// The requests for which evalctl made an answer up, each in a few words.
    pub guessed: Vec<String>,
    /// How many requests belonged to no conversation, and were refused.
    pub strays: u64,
}

/// An app's request to its model, whichever API it came through.
#[derive(Debug, Clone, Default)]
pub struct ModelRequest {
    /// As Chat Completions has them, with text for each `content`.
    pub messages: Vec<Value>,
    pub tools: Vec<Tool>,
    /// The answer must be JSON that fits this.
    pub schema: Option<Value>,
    /// The answer must be a call.
    pub must_call: bool,
    /// To this very tool.
    pub forced: Option<String>,
}

/// One answer from a model.
#[derive(Debug, Clone, Default)]
pub struct ModelTurn {
    pub text: String,
    /// Each tool and its arguments.
    pub calls: Vec<(String, Value)>,
}

pub trait RealModel: Send + Sync {
    fn complete(&self, request: &ModelRequest) -> Result<ModelTurn, Fault>;
}

impl ModelRequest {
    /// Whether a call to the tool is how the model gives its answer, and no action.
    pub fn answers_through(&self, tool: &str) -> bool {
        tool.starts_with("final_result") || tool == "final_answer"
    }
}
