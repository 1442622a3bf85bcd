//! The guard: a target that wraps another, and lets through only what its policy allows.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use serde_json::Value;

use crate::model::{Answer, Denial, Request, Schema};
use crate::policy::{self, Facts, Policy};
use crate::target::{Abilities, Description, Person, Scene, Target};
use crate::transport::Fault;

/// Each tool that the target lists, with its schema if it has one.
type Schemas = HashMap<String, Option<Schema>>;

pub struct Guard {
    inner: Box<dyn Target>,
    policy: Arc<Policy>,
    schemas: Arc<OnceLock<Schemas>>,
}

impl Guard {
    pub fn new(inner: Box<dyn Target>, policy: Arc<Policy>) -> Self {
        Self { inner, policy, schemas: Arc::default() }
    }
}

fn compile(description: &Description) -> Result<Schemas, Fault> {
    let schemas = description.tools.iter().map(|tool| {
        let schema =
            tool.parameters.as_ref().map(Schema::compile).transpose().map_err(|cause| {
                Fault::bad_reply(format!(
                    "the parameters of `{}` are not a JSON Schema: {cause}",
                    tool.name
                ))
            })?;
        Ok((tool.name.clone(), schema))
    });
    schemas.collect()
}

impl Target for Guard {
    fn abilities(&self) -> Abilities {
        self.inner.abilities()
    }

    fn fork(&self, worker: usize) -> Box<dyn Target> {
        let schemas = self.schemas.clone();
        Box::new(Self { schemas, ..Self::new(self.inner.fork(worker), self.policy.clone()) })
    }

    fn describe(&mut self) -> Result<Arc<Description>, Fault> {
        let description = self.inner.describe()?;
        if self.schemas.get().is_none() {
            let schemas = compile(&description)?;
            self.schemas.get_or_init(|| schemas);
        }
        Ok(description)
    }

    fn reset(&mut self, scene: &Scene<'_>) -> Result<(), Fault> {
        self.inner.reset(scene)
    }

    fn call(&mut self, request: Request<'_>, person: &mut dyn Person) -> Result<Answer, Fault> {
        let schemas =
            self.schemas.get().ok_or_else(|| Fault::failed("the guard does not know the tools"))?;
        let schema = match schemas.get(request.tool) {
            Some(schema) => schema.as_ref(),
            None if schemas.is_empty() => None,
            None => {
                return Ok(Answer::Denied(Denial::new(
                    policy::UNKNOWN_TOOL,
                    "there is no such tool",
                )));
            }
        };
        // Without the state there is no decision, which is a failure and not a denial.
        let state = self.policy.reads_state(request.tool).then(|| self.inner.snapshot(None));
        let state =
            state.transpose().map_err(|fault| fault.during("the guard cannot fetch the state"))?;
        match self.policy.decide(request, Facts { schema, state: state.as_deref() }) {
            Ok(()) => self.inner.call(request, person),
            Err(denial) => Ok(Answer::Denied(denial)),
        }
    }

    fn snapshot(&mut self, reply: Option<&str>) -> Result<Arc<Value>, Fault> {
        self.inner.snapshot(reply)
    }

    fn take_noise(&mut self) -> u64 {
        self.inner.take_noise()
    }
}
