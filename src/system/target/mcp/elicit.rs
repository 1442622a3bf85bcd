//! The client's side of the protocol: what it offers a server, and its answers to questions.

use rmcp::model::{
    ClientConfig, ElicitRequestParams, ElicitResult, ElicitationAction, ElicitationCapability,
    ErrorData, FormElicitationCapability, Implementation, ProtocolVersion,
};
use rmcp::service::RequestContext;
use rmcp::{ClientHandler, RoleClient};
use serde_json::{Map, Value, json};
use tokio::sync::{mpsc, oneshot};

use crate::base::json::list_of;
use crate::transport::Fault;

/// Hands each question to whoever is waiting for the call.
pub struct Handler {
    pub protocol: ProtocolVersion,
    pub questions: mpsc::UnboundedSender<Question>,
}

pub struct Question {
    pub text: String,
    /// The JSON Schema of the answer.
    form: Value,
    answer: oneshot::Sender<ElicitResult>,
}

impl ClientHandler for Handler {
    /// It offers no `roots`, which would replace the folders that a server was confined to.
    fn get_info(&self) -> ClientConfig {
        let mut info = ClientConfig::default();
        info.protocol_version = self.protocol.clone();
        info.client_info = Implementation::new("evalctl", env!("CARGO_PKG_VERSION"));
        info.capabilities.elicitation =
            Some(ElicitationCapability::new().with_form(FormElicitationCapability::new()));
        info
    }

    async fn create_elicitation(
        &self,
        request: ElicitRequestParams,
        _: RequestContext<RoleClient>,
    ) -> Result<ElicitResult, ErrorData> {
        let ElicitRequestParams::FormElicitationParams { message, requested_schema, .. } = request
        else {
            return Err(ErrorData::invalid_params("evalctl opens no URL", None));
        };
        let (answer, answered) = oneshot::channel();
        // If nobody takes the question, its sender is dropped and the wait below ends.
        let _ =
            self.questions.send(Question { text: message, form: json!(requested_schema), answer });
        answered.await.map_err(|_| ErrorData::internal_error("nobody is there to ask", None))
    }
}

impl Question {
    pub fn answer(self, approved: bool) -> Result<(), Fault> {
        let result = if approved {
            ElicitResult::new(ElicitationAction::Accept).with_content(self.yes()?)
        } else {
            ElicitResult::new(ElicitationAction::Decline)
        };
        // It fails only if the server has withdrawn the question.
        let _ = self.answer.send(result);
        Ok(())
    }

    /// The form with every box ticked, and its other fields at their defaults.
    fn yes(&self) -> Result<Value, Fault> {
        let mut filled = Map::new();
        for (name, field) in self.form["properties"].as_object().into_iter().flatten() {
            let ticked = (field["type"] == "boolean").then_some(Value::Bool(true));
            let value = ticked.or_else(|| field.get("default").cloned());
            filled.extend(value.map(|value| (name.clone(), value)));
        }
        let required = list_of(&self.form["required"]);
        match required.filter_map(Value::as_str).find(|name| !filled.contains_key(*name)) {
            Some(name) => Err(Fault::failed(format!(
                "the server's question needs a value for `{name}`, and a case can only say yes or no"
            ))),
            None => Ok(filled.into()),
        }
    }
}
