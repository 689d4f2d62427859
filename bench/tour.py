"""Every command and API route, in an order that leaves the state of everywhere.py as it was found."""

PIN = "sha256//" + "A" * 43 + "="

COMMANDS = f"""
agent register t --manifest adapters/idle
agent memory attach t --kind native
agent memory detach t
agent config set t budget.tokens.daily 1000
agent config set t budget.pool p0
agent config get t
agent start t
agent send t hello
agent pause t
agent resume t
agent restart t
agent drain t
agent start t
agent stop t
agent config unset t budget.tokens.daily
agent remove t --delete
agent list
agent list --json
agent show a0
agent usage
agent usage a0
agent logs talker --tail 100
agent logs talker --since 1s
agent ask server hello
call server self hello
engine add server second --engine text --file cat
engine set server timeoutSecs 60 --name second
engine seal server second
engine list server
engine show server
engine export server
engine remove server second
identity server
peer add server guest --fingerprint {PIN}
peer limit server guest --tokens 1000
peer list server
policy allow server --caller guest ask
policy deny server --caller guest api
policy explain server --caller guest ask
policy list server
policy remove server api --caller guest
peer remove server guest
api add server notes --upstream http://127.0.0.1:9/
api list server
api remove server notes
calls
calls --agent a0
calls --model absent
calls --outcome refused
calls --since 1s
events --agent server
events --agent quiet
events --after CURSOR
report
report --by day,model
report --by agent --csv
alert add t -- true
alert test t
alert list
alert remove t
retention
ui --no-open
secret set T
secret list
secret remove T
route add t --url http://127.0.0.1:9/v1
route list
route remove t
pool create ROUND --tokens 1000
pool set ROUND --tokens 2000
pool show p0
pool list
run -- true
daemon status
daemon ready
daemon install
daemon uninstall
kube render server --image ostler
doctor
completions bash
man
adapter init adapter-ROUND
harness init harness-ROUND
harness check harness-ROUND/harness
harness train --config harness-ROUND/run.yaml
harness eval --config harness-ROUND/run.yaml
harness log --config harness-ROUND/run.yaml
harness diff --config harness-ROUND/run.yaml
harness deploy --adapter harness-ROUND/harness --workspace project-ROUND --host codex
harness undeploy --workspace project-ROUND
harness serve harness-ROUND/harness
""".strip().splitlines()

# Each is run once, after the rounds.
SLOW_COMMANDS = ["demo", "adapter check adapter-r0", "daemon stop --keep-agents", "agent list quiet"]
UNTIMED_COMMANDS = {"top", "daemon run"}  # They run until they are told to stop.

# A stream is timed to its first message.
ROUTES = """
POST /api/v1/agents {"name": "t", "manifest": "FOLDER/adapters/idle"}
PUT /api/v1/agents/t/config/budget.tokens.daily {"value": "1000"}
GET /api/v1/agents/t/config
POST /api/v1/agents/t/start
POST /api/v1/agents/t/send {"text": "hello"}
POST /api/v1/agents/t/pause
POST /api/v1/agents/t/resume
POST /api/v1/agents/t/restart
POST /api/v1/agents/t/drain
POST /api/v1/agents/t/start
POST /api/v1/agents/t/stop
DELETE /api/v1/agents/t/config/budget.tokens.daily
DELETE /api/v1/agents/t?delete=true
GET /api/v1/agents
GET /api/v1/agents/a0
GET /api/v1/fleet
GET /api/v1/fleet/stream
GET /api/v1/report?by=day,model
GET /api/v1/pools
GET /api/v1/agents/server/callers
POST /api/v1/agents/server/ask {"message": "hello"}
POST /api/v1/agents/server/turns {"message": "hello"}
GET /api/v1/agents/talker/logs?tail=100
GET /api/v1/agents/talker/logs?tail=100&search=absent
GET /api/v1/agents/talker/logs/stream?tail=100
GET /api/v1/agents/a0/events/stream
GET /api/v1/events?agent=quiet
GET /api/v1/events?after=CURSOR
GET /api/v1/events/stream?after=CURSOR
GET /api/v1/calls
GET /api/v1/status
GET /api/v1/openapi.json
GET /metrics
""".strip().splitlines()
UNTIMED_ROUTES = {"POST /api/v1/turns/{id}"}  # It needs a turn that is under way.
