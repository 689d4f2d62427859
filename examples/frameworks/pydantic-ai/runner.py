"""A PydanticAI agent as an engine. A session is its own message history, saved as JSON."""

import json
import os
import sys
from pathlib import Path

from pydantic_ai import Agent
from pydantic_ai.messages import ModelMessagesTypeAdapter

saved = Path.home() / f"{os.environ['OSTLER_SESSION']}.json"
history = ModelMessagesTypeAdapter.validate_json(saved.read_bytes()) if saved.exists() else []
agent = Agent(f"openai-chat:{os.environ['OSTLER_MODEL']}", instructions="Answer briefly.")
result = agent.run_sync(sys.stdin.read(), message_history=history)
saved.write_bytes(result.all_messages_json())
print(json.dumps({"result": result.output}))
