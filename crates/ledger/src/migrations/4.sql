-- What each pool's agents have spent here. It stays when an agent leaves or is deleted.
-- A period is 'all', 'day:2027-01-02', 'month:2027-01-01', or 'node:' and an id that this node has had in its cluster.
CREATE TABLE pool_totals (
    period TEXT NOT NULL,
    pool TEXT NOT NULL,
    tokens INTEGER NOT NULL,
    nanos INTEGER NOT NULL,
    PRIMARY KEY (period, pool)
) STRICT, WITHOUT ROWID;

-- This node's part of its cluster's bill, kept once it has joined one. Sums only grow, so a row may be sent twice.
-- A row gets a new, higher version each time that it is written.
CREATE TABLE bill (
    version INTEGER PRIMARY KEY,
    node TEXT NOT NULL,
    day TEXT NOT NULL,
    agent TEXT NOT NULL,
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
    UNIQUE (node, day, agent, caller, model)
) STRICT;
