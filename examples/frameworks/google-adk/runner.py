"""A Google ADK agent as an engine, with ADK's SQLite session service. Its route is to the Gemini API."""

import asyncio
import json
import os
import sys
from pathlib import Path

from google.adk.agents import Agent
from google.adk.runners import Runner
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from google.genai.types import Content, Part


async def main() -> None:
    agent = Agent(name="assistant", model=os.environ["OSTLER_MODEL"], instruction="Answer briefly.")
    sessions = SqliteSessionService(str(Path.home() / "adk.db"))
    runner = Runner(app_name="engine", agent=agent, session_service=sessions, auto_create_session=True)
    message = Content(role="user", parts=[Part(text=sys.stdin.read())])
    caller, session = os.environ["OSTLER_CALLER"], os.environ["OSTLER_SESSION"]
    async for event in runner.run_async(user_id=caller, session_id=session, new_message=message):
        if event.is_final_response() and event.content:
            print(json.dumps({"result": "".join(part.text or "" for part in event.content.parts)}))


asyncio.run(main())
