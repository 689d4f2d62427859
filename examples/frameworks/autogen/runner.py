"""An AutoGen agent as an engine. A session is the agent's saved state."""

import asyncio
import json
import os
import sys
from pathlib import Path

from autogen_agentchat.agents import AssistantAgent
from autogen_ext.models.openai import OpenAIChatCompletionClient

# AutoGen must be told what a model can do, unless it knows the model's name.
ABILITIES = {"vision": False, "function_calling": True, "json_output": True, "structured_output": True}


async def main() -> None:
    client = OpenAIChatCompletionClient(model=os.environ["OSTLER_MODEL"], model_info=ABILITIES | {"family": "unknown"})
    agent = AssistantAgent("assistant", client, system_message="Answer briefly.")
    saved = Path.home() / f"{os.environ['OSTLER_SESSION']}.json"
    if saved.exists():
        await agent.load_state(json.loads(saved.read_text()))
    result = await agent.run(task=sys.stdin.read())
    saved.write_text(json.dumps(await agent.save_state()))
    print(json.dumps({"result": result.messages[-1].to_text()}))


asyncio.run(main())
