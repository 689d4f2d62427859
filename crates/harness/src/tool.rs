//! A declared tool: code with a schema on either side.

use std::sync::Arc;

use jsonschema::Validator;
use ostler_core::text::excerpt;
use serde_json::{Map, Value};

use crate::{
    Problem, Problems,
    code::{Code, Request, Runner},
    manifest,
    yaml::Node,
};

#[derive(Clone, Debug)]
pub struct Schema {
    pub json: Arc<Map<String, Value>>,
    validator: Arc<Validator>,
}

impl Schema {
    fn read(node: &Node) -> Result<Self, Problem> {
        let json = node.json();
        let object = json.as_object().filter(|_| json["type"] == "object");
        let object = object.ok_or_else(|| node.problem("must be a JSON Schema with `type: object`"))?;
        let validator = jsonschema::draft202012::new(&json).map_err(|error| {
            let place = error.instance_path().to_string();
            let fault = place.split('/').skip(1).fold(node, |node, key| node.get(key).unwrap_or(node));
            fault.problem(format!("is not valid JSON Schema: {}", excerpt(&error.to_string())))
        })?;
        Ok(Self { json: Arc::new(object.clone()), validator: Arc::new(validator) })
    }

    fn check(&self, what: &str, value: &Value) -> Result<(), String> {
        let faults = self.validator.iter_errors(value).take(5).map(|error| match error.instance_path().as_str() {
            "" => excerpt(&error.to_string()).into_owned(),
            place => format!("{}: {}", excerpt(place), excerpt(&error.to_string())),
        });
        let faults: Vec<_> = faults.collect();
        if faults.is_empty() { Ok(()) } else { Err(format!("{what}: {}", faults.join("; "))) }
    }
}

#[derive(Clone, Debug)]
pub struct Tool {
    pub name: String,
    pub description: String,
    pub code: Code,
    pub input: Schema,
    pub output: Schema,
    pub annotations: Option<rmcp::model::ToolAnnotations>,
}

impl Tool {
    /// Reads a declaration. `code` reads its entrypoint, as [`Code::read`] does.
    pub fn read(node: &Node, code: impl Fn(&Node) -> Result<Code, Problem>, problems: &mut Problems) -> Option<Self> {
        problems.only(node, &["name", "description", "entrypoint", "input_schema", "output_schema", "annotations"]);
        node.entries().ok()?;
        let hints = ["title", "readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint"];
        node.get("annotations").inspect(|annotations| problems.only(annotations, &hints));
        let name = problems.keep(node.require("name").and_then(|name| manifest::name(name, "_")));
        let description = problems.keep(node.require("description").and_then(Node::text));
        let code = problems.keep(node.require("entrypoint").and_then(code));
        let [input, output] =
            ["input_schema", "output_schema"].map(|key| problems.keep(node.require(key).and_then(Schema::read)));
        let annotations = problems.optional(node, "annotations");
        Some(Self { name: name?, description: description?, code: code?, input: input?, output: output?, annotations })
    }

    /// Checks the arguments, runs the code and checks its result. The error is for the model to read.
    pub fn call(&self, runner: &Runner, arguments: Map<String, Value>) -> Result<Value, String> {
        let input = Value::Object(arguments.clone());
        self.input.check("the arguments do not fit input_schema", &input)?;
        let request = Request { keywords: arguments, input, ..Request::default() };
        let result = runner.call(&self.code, &request).map_err(|failure| failure.message)?;
        self.output.check("the tool's result does not fit output_schema", &result)?;
        Ok(result)
    }
}
