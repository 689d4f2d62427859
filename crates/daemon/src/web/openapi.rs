//! The table of operations. The router and the OpenAPI document both come from it, and so cannot disagree.

use std::sync::Arc;

use axum::{
    Router,
    extract::{Request, State},
    http::Method,
    routing::{MethodFilter, MethodRouter, on},
};
use schemars::{
    JsonSchema, Schema, SchemaGenerator, generate::SchemaSettings, json_schema, transform::RecursiveTransform,
};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::{
    answers::{Answer, Document, Problem},
    call::{Call, Result, has_body},
    operations,
    server::Site,
};

struct Operation {
    id: &'static str,
    method: Method,
    path: &'static str,
    summary: &'static str,
    input: fn(&mut SchemaGenerator) -> Schema,
    answer: fn(&mut SchemaGenerator) -> Value,
    route: MethodRouter<Arc<Site>>,
}

#[derive(Default)]
pub struct Table(Vec<Operation>);

impl Table {
    /// `line` is a method and a path.
    pub fn add<Input, Output, Work>(
        &mut self,
        id: &'static str,
        line: &'static str,
        summary: &'static str,
        operation: fn(Call, Input) -> Work,
    ) where
        Input: DeserializeOwned + JsonSchema + Send + 'static,
        Output: Answer + 'static,
        Work: Future<Output = Result<Output>> + Send + 'static,
    {
        let (method, path) = line.split_once(' ').expect("a method and a path");
        let method: Method = method.parse().expect("a method");
        let route = on(
            MethodFilter::try_from(method.clone()).expect("a usual method"),
            move |State(site): State<Arc<Site>>, request: Request| async move {
                let (call, input) = Call::read(site, request).await?;
                operation(call, input).await
            },
        );
        self.0.push(Operation {
            id,
            method,
            path,
            summary,
            input: Input::json_schema,
            answer: Output::describe,
            route,
        });
    }

    pub fn router(self) -> Router<Arc<Site>> {
        self.0.into_iter().fold(Router::new(), |router, operation| router.route(operation.path, operation.route))
    }
}

impl Operation {
    fn describe(&self, inputs: &mut SchemaGenerator, outputs: &mut SchemaGenerator) -> Value {
        let input = (self.input)(inputs).to_value();
        let in_path = self.path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
        let mut parameters: Vec<_> = in_path
            .map(|name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}}))
            .collect();
        let mut problem = Document::<Problem>::describe(outputs);
        problem["description"] = "What failed, and what to do next".into();
        let mut described = json!({
            "operationId": self.id,
            "summary": self.summary,
            "responses": {"200": (self.answer)(outputs), "default": problem},
        });
        if !has_body(&self.method) {
            for (name, schema) in input["properties"].as_object().into_iter().flatten() {
                let required = input["required"].as_array().is_some_and(|all| all.contains(&name.as_str().into()));
                parameters.push(json!({"name": name, "in": "query", "required": required, "schema": schema}));
            }
        } else if input.get("properties").or(input.get("oneOf")).is_some() {
            let required = input.get("required").or(input.get("oneOf")).is_some();
            described["requestBody"] =
                json!({"required": required, "content": {"application/json": {"schema": input}}});
        }
        described["parameters"] = parameters.into();
        described
    }
}

/// A tagged variant is a `$ref` with the tag beside it. That is valid, but client generators would lose the tag.
fn spell_out_tag(schema: &mut Schema) {
    if schema.get("properties").is_some()
        && let Some(reference) = schema.remove("$ref")
    {
        *schema = json_schema!({"allOf": [{"$ref": reference}, schema.clone()]});
    }
}

pub fn openapi() -> Value {
    let mut inputs = SchemaSettings::draft2020_12().with(|it| it.inline_subschemas = true).into_generator();
    let outputs = SchemaSettings::draft2020_12().with(|it| it.definitions_path = "/components/schemas".into());
    let mut outputs = outputs.for_serialize().with_transform(RecursiveTransform(spell_out_tag)).into_generator();
    let mut paths = Map::new();
    for operation in operations::all().0 {
        let path = paths.entry(operation.path).or_insert(json!({}));
        path[operation.method.as_str().to_lowercase()] = operation.describe(&mut inputs, &mut outputs);
    }
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "Ostler",
            "version": env!("CARGO_PKG_VERSION"),
            "description": "Money is in micro-dollars. The read-only token may GET anything but config.",
        },
        "servers": [{"url": "/"}],
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "schemas": outputs.take_definitions(true),
        },
    })
}
