"""A LangGraph graph as an engine. Its SQLite checkpointer keeps each session as a thread."""

import json
import os
import sys
from pathlib import Path

from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph

model = ChatOpenAI(model=os.environ["OSTLER_MODEL"])
graph = StateGraph(MessagesState)
graph.add_node("answer", lambda state: {"messages": [model.invoke(state["messages"])]})
graph.add_edge(START, "answer")

with SqliteSaver.from_conn_string(str(Path.home() / "langgraph.db")) as checkpointer:
    thread = {"configurable": {"thread_id": os.environ["OSTLER_SESSION"]}}
    state = graph.compile(checkpointer).invoke({"messages": [("user", sys.stdin.read())]}, thread)
print(json.dumps({"result": state["messages"][-1].text}))
