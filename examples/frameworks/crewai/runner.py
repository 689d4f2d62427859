"""A CrewAI agent as an engine. A session is the state of a flow, which CrewAI persists by its id."""

import json
import os
import sys

from crewai import LLM, Agent
from crewai.flow.flow import Flow, start
from crewai.flow.persistence import persist
from pydantic import BaseModel


class Conversation(BaseModel):
    id: str = ""
    messages: list[dict[str, str]] = []


@persist()
class Chat(Flow[Conversation]):
    @start()
    def answer(self) -> str:
        model = LLM(model=f"openai/{os.environ['OSTLER_MODEL']}")
        agent = Agent(role="Assistant", goal="Answer briefly.", backstory="You help whoever asks.", llm=model)
        self.state.messages.append({"role": "user", "content": message})
        reply: str = agent.kickoff(self.state.messages).raw
        self.state.messages.append({"role": "assistant", "content": reply})
        return reply


message = sys.stdin.read()
reply = Chat(suppress_flow_events=True).kickoff(inputs={"id": os.environ["OSTLER_SESSION"]})
print(json.dumps({"result": reply}))
