"""An OpenAI Agents SDK agent as an engine, with the SDK's SQLite sessions."""

import json
import os
import sys
from pathlib import Path

from agents import Agent, Runner, SQLiteSession, set_tracing_disabled

set_tracing_disabled(True)
agent = Agent(name="assistant", instructions="Answer briefly.", model=os.environ["OSTLER_MODEL"])
session = SQLiteSession(os.environ["OSTLER_SESSION"], Path.home() / "openai-agents.db")
result = Runner.run_sync(agent, sys.stdin.read(), session=session)
print(json.dumps({"result": result.final_output}))
