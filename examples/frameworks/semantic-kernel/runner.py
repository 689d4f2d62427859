"""A Semantic Kernel agent as an engine. A session is its thread's chat history, saved as JSON."""

import asyncio
import json
import os
import sys
from pathlib import Path

from semantic_kernel.agents import ChatCompletionAgent, ChatHistoryAgentThread
from semantic_kernel.connectors.ai.open_ai import OpenAIChatCompletion
from semantic_kernel.contents import ChatHistory


async def main() -> None:
    service = OpenAIChatCompletion(ai_model_id=os.environ["OSTLER_MODEL"])
    agent = ChatCompletionAgent(service=service, name="assistant", instructions="Answer briefly.")
    saved = Path.home() / f"{os.environ['OSTLER_SESSION']}.json"
    history = ChatHistory.load_chat_history_from_file(str(saved)) if saved.exists() else ChatHistory()
    response = await agent.get_response(messages=sys.stdin.read(), thread=ChatHistoryAgentThread(history))
    messages = [message async for message in response.thread.get_messages()]
    ChatHistory(messages=messages).store_chat_history_to_file(str(saved))
    print(json.dumps({"result": response.message.content}))


asyncio.run(main())
