"""A LlamaIndex agent as an engine, with LlamaIndex's memory in SQLite."""

import asyncio
import json
import os
import sys
from pathlib import Path

from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.memory import Memory
from llama_index.llms.openai_like import OpenAILike


async def main() -> None:
    model = OpenAILike(model=os.environ["OSTLER_MODEL"], is_chat_model=True, is_function_calling_model=True)
    database = f"sqlite+aiosqlite:///{Path.home() / 'llamaindex.db'}"
    memory = Memory.from_defaults(session_id=os.environ["OSTLER_SESSION"], async_database_uri=database)
    answer = await FunctionAgent(llm=model, system_prompt="Answer briefly.").run(sys.stdin.read(), memory=memory)
    print(json.dumps({"result": str(answer)}))


asyncio.run(main())
