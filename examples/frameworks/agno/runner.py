"""An Agno agent as an engine, with Agno's SQLite session storage."""

import json
import os
import sys
from pathlib import Path

from agno.agent import Agent
from agno.db.sqlite import SqliteDb
from agno.models.openai import OpenAIChat
from agno.run import RunStatus

agent = Agent(
    model=OpenAIChat(id=os.environ["OSTLER_MODEL"]),
    db=SqliteDb(db_file=str(Path.home() / "agno.db")),
    add_history_to_context=True,
    telemetry=False,
)
run = agent.run(sys.stdin.read(), session_id=os.environ["OSTLER_SESSION"])
if run.status == RunStatus.error:
    sys.exit(run.content)
print(json.dumps({"result": run.content}))
