"""A smolagents agent as an engine. It has no stored sessions, so its memory is filled from Ostler's history."""

import json
import os
import sys
from pathlib import Path

from smolagents import OpenAIModel, ToolCallingAgent
from smolagents.memory import ActionStep, TaskStep
from smolagents.monitoring import LogLevel, Timing

agent = ToolCallingAgent(tools=[], model=OpenAIModel(os.environ["OSTLER_MODEL"]), verbosity_level=LogLevel.OFF)
for said in json.loads(Path(os.environ["OSTLER_HISTORY"]).read_text()):
    if said["role"] == "user":
        agent.memory.steps.append(TaskStep(task=said["content"]))
    else:
        agent.memory.steps.append(ActionStep(step_number=1, timing=Timing(0), model_output=said["content"]))
print(json.dumps({"result": str(agent.run(sys.stdin.read(), reset=False))}))
