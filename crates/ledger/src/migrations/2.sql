-- Spend has a caller: the alias of a peer, or '' for the agent's owner.
ALTER TABLE lines ADD COLUMN caller TEXT NOT NULL DEFAULT '';
ALTER TABLE calls ADD COLUMN caller TEXT NOT NULL DEFAULT '';

CREATE TABLE totals_by_caller (
    agent INTEGER NOT NULL,
    period TEXT NOT NULL,
    caller TEXT NOT NULL,
    model TEXT NOT NULL,
    input INTEGER NOT NULL,
    output INTEGER NOT NULL,
    cached INTEGER NOT NULL,
    nanos INTEGER NOT NULL,
    unpriced INTEGER NOT NULL,
    records INTEGER NOT NULL,
    estimates INTEGER NOT NULL,
    unmetered INTEGER NOT NULL,
    PRIMARY KEY (agent, period, caller, model)
) STRICT, WITHOUT ROWID;
INSERT INTO totals_by_caller
SELECT agent, period, '', model, input, output, cached, nanos, unpriced, records, estimates, unmetered FROM totals;
DROP TABLE totals;
ALTER TABLE totals_by_caller RENAME TO totals;

-- Policy decisions. Their ids come from the same counter as those of events.
CREATE TABLE audits (id INTEGER PRIMARY KEY, agent INTEGER NOT NULL, at INTEGER NOT NULL, body TEXT NOT NULL) STRICT;
CREATE INDEX audits_by_agent ON audits (agent);

-- Copies of an ACP agent, each run for one caller or one rollout.
CREATE TABLE guests (
    agent INTEGER NOT NULL,
    key TEXT NOT NULL,
    visit TEXT NOT NULL,
    registration TEXT NOT NULL,
    status TEXT NOT NULL DEFAULT '{}',
    sealed BLOB,
    PRIMARY KEY (agent, key)
) STRICT;

-- Sessions and tasks, encrypted under the agent's key. A record gets a new, higher id each time that it is written.
CREATE TABLE records (
    id INTEGER PRIMARY KEY,
    agent INTEGER NOT NULL,
    kind TEXT NOT NULL,
    owner TEXT NOT NULL,
    name TEXT NOT NULL,
    body BLOB NOT NULL,
    UNIQUE (agent, kind, owner, name)
) STRICT;
CREATE INDEX records_by_age ON records (agent, kind, owner);
