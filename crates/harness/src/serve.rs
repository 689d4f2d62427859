//! A harness's tools, as an MCP server on standard input and output.

use std::{sync::Arc, time::Duration};

use ostler_core::{Context, Result, text::not_one_of};
use rmcp::{
    ErrorData, RoleServer, ServerHandler, ServiceExt,
    model::{
        self, CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, ListToolsResult,
        PaginatedRequestParams, ServerCapabilities, ServerConfig,
    },
    service::{RequestContext, ServerInitializeError},
};
use tokio::sync::Semaphore;

use crate::{
    Harness,
    code::{Runner, Setting},
    manifest::Manifest,
    tool::Tool,
};

/// With `concurrent_tool_calls`.
const MOST_AT_ONCE: usize = 8;

struct Server {
    manifest: Manifest,
    runner: Arc<Runner>,
    turns: Semaphore,
}

/// Returns when the client closes standard input or `stop` is ready, and ends the calls that are still running.
pub fn serve(harness: Harness, setting: Setting, stop: impl Future) -> Result<()> {
    let control = setting.control.clone();
    let runner = Arc::new(Runner::resident(&harness.folder, setting)?);
    let at_once = if harness.manifest.sections["exports"]["concurrent_tool_calls"] == true { MOST_AT_ONCE } else { 1 };
    let server = Server { manifest: harness.manifest, runner, turns: Semaphore::new(at_once) };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().cannot("start the server")?;
    let session = async {
        match server.serve(rmcp::transport::stdio()).await {
            Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
            started => started.cannot("begin the MCP session")?.waiting().await.map(drop).cannot("serve the tools"),
        }
    };
    let served = runtime.block_on(async {
        tokio::select! {
            served = session => served,
            _ = stop => Ok(()),
        }
    });
    control.cancel();
    // Not without limit, since a read of standard input cannot be interrupted.
    runtime.shutdown_timeout(Duration::from_millis(500));
    served
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        let template = &self.manifest.template;
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new(&template.name, &template.version))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let listed = |tool: &Tool| {
            let mut listed = model::Tool::new(tool.name.clone(), tool.description.clone(), tool.input.json.clone());
            (listed.output_schema, listed.annotations) = (Some(tool.output.json.clone()), tool.annotations.clone());
            listed
        };
        Ok(ListToolsResult::with_all_items(self.manifest.tools.iter().map(listed).collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let tools = &self.manifest.tools;
        let tool = tools.iter().find(|tool| tool.name == request.name).cloned().ok_or_else(|| {
            let names: Vec<_> = tools.iter().map(|tool| tool.name.as_str()).collect();
            ErrorData::invalid_params(format!("unknown tool: {}", not_one_of(&request.name, &names)), None)
        })?;
        let _turn = self.turns.acquire().await;
        if context.ct.is_cancelled() {
            return Err(ErrorData::internal_error("the call was cancelled", None));
        }
        let runner = self.runner.clone();
        let called =
            tokio::task::spawn_blocking(move || tool.call(&runner, request.arguments.unwrap_or_default())).await;
        let result = match called.map_err(|error| ErrorData::internal_error(error.to_string(), None))? {
            Ok(result) => CallToolResult::structured(result),
            Err(why) => CallToolResult::error(vec![ContentBlock::text(why)]),
        };
        Ok(result.into())
    }
}
