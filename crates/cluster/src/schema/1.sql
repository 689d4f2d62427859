-- Amounts are tokens or nano-dollars. Every change is one statement, so a node whose link is cut holds no lock.
CREATE SCHEMA IF NOT EXISTS ostler;

CREATE TABLE ostler.cluster (id text NOT NULL, version integer NOT NULL);
INSERT INTO ostler.cluster VALUES (gen_random_uuid(), 1);

-- A node has a new id for each boot and each copy of its state folder, so that no two processes share a lease.
CREATE TABLE ostler.nodes (
    id text PRIMARY KEY,
    name text NOT NULL,
    life bigint NOT NULL DEFAULT 0, -- counts its daemons
    turn bigint NOT NULL DEFAULT 0, -- counts that daemon's exchanges
    bill_version bigint NOT NULL DEFAULT 0,
    seen_at timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE ostler.pools (
    name text PRIMARY KEY,
    scope text NOT NULL,
    dimension text NOT NULL,
    value bigint NOT NULL, -- the limit, in tokens or micro-dollars
    time_zone text NOT NULL,
    period date NOT NULL, -- the first day of the period that `spent` is of
    spent numeric NOT NULL DEFAULT 0,
    recalled_at timestamptz NOT NULL DEFAULT '-infinity'
);

CREATE TABLE ostler.leases (
    pool text NOT NULL REFERENCES ostler.pools,
    node text NOT NULL,
    used numeric NOT NULL, -- all that the node has ever reported
    held numeric NOT NULL, -- what it may spend on top of that
    period date NOT NULL,
    seen_at timestamptz NOT NULL,
    PRIMARY KEY (pool, node)
);
CREATE INDEX ON ostler.leases (pool, period) WHERE held > 0;

-- Running sums, by the node's own days. A row is replaced only by a larger one, so sending it again changes nothing.
CREATE TABLE ostler.bill (
    day date NOT NULL,
    node text NOT NULL,
    agent text NOT NULL,
    caller text NOT NULL,
    model text NOT NULL,
    input bigint NOT NULL,
    output bigint NOT NULL,
    cached bigint NOT NULL,
    nanos bigint NOT NULL,
    unpriced bigint NOT NULL,
    records bigint NOT NULL,
    estimates bigint NOT NULL,
    unmetered bigint NOT NULL,
    PRIMARY KEY (day, node, agent, caller, model)
);

CREATE FUNCTION ostler.period(scope text, zone text) RETURNS date LANGUAGE sql STABLE AS $$
    SELECT CASE scope WHEN 'cumulative' THEN '1970-01-01'
        ELSE date_trunc(CASE scope WHEN 'daily' THEN 'day' ELSE 'month' END, now() AT TIME ZONE zone)::date END
$$;

CREATE FUNCTION ostler.period_end(pool ostler.pools) RETURNS timestamptz LANGUAGE sql STABLE AS $$
    SELECT (ostler.period(pool.scope, pool.time_zone)
        + CASE pool.scope WHEN 'daily' THEN interval '1 day' WHEN 'monthly' THEN interval '1 month' END)
        AT TIME ZONE pool.time_zone
$$;

CREATE FUNCTION ostler.is_silent(lease ostler.leases) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT lease.seen_at < now() - interval '15 seconds'
$$;

-- Takes a node's spend and gives it a slice. An ask without `keep` is for an earlier id, and only reports spend.
CREATE FUNCTION ostler.lease(who text, ask jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    p ostler.pools;
    l ostler.leases;
    today date;
    unit text;
    whole numeric;
    delta numeric;
    reserved numeric;
    need numeric;
    want numeric;
    free numeric;
    others record;
    tight boolean;
    recall boolean;
BEGIN
    SELECT * INTO p FROM ostler.pools WHERE name = ask->>'pool' FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    -- A transaction that waited for the lock may have begun in the period before.
    today := greatest(p.period, ostler.period(p.scope, p.time_zone));
    unit := CASE p.dimension WHEN 'tokens' THEN 'tokens' ELSE 'nanos' END;
    whole := p.value::numeric * CASE unit WHEN 'tokens' THEN 1 ELSE 1000 END;
    IF p.period < today THEN
        p.spent := 0;
    END IF;

    INSERT INTO ostler.leases VALUES (p.name, who, 0, 0, today, now()) ON CONFLICT DO NOTHING;
    SELECT * INTO l FROM ostler.leases WHERE pool = p.name AND node = who;
    delta := greatest(0, (ask->'used'->>unit)::numeric - l.used);
    l.used := l.used + delta;
    IF l.period < today THEN
        -- What an old lease covered was spent in its own period.
        delta := greatest(0, delta - l.held);
        l.held := 0;
    END IF;
    l.held := greatest(0, l.held - delta);
    recall := p.spent < whole AND p.spent + delta >= whole;
    p.spent := p.spent + delta;

    IF ask ? 'keep' THEN
        SELECT coalesce(sum(o.held), 0) AS held, count(*) FILTER (WHERE NOT ostler.is_silent(o)) AS live INTO others
        FROM ostler.leases o WHERE o.pool = p.name AND o.period = today AND o.held > 0 AND o.node <> who;
        free := greatest(0, whole - p.spent - others.held);
        reserved := (ask->'reserved'->>unit)::numeric;
        need := (ask->'need'->>unit)::numeric;
        want := (ask->'want'->>unit)::numeric;
        l.held := greatest(least(l.held, (ask->>'keep')::numeric), least(reserved, free));
        l.seen_at := now();
        tight := p.recalled_at > now() - interval '2 seconds';
        IF need > 0 AND reserved + need > free AND others.live > 0 THEN
            -- The node waits while the others hand back what they can spare.
            recall := recall OR p.recalled_at < now() - interval '1 second';
            tight := true;
        ELSIF need > 0 THEN
            l.held := greatest(l.held, least(reserved + need, free));
        END IF;
        IF want > 0 AND NOT tight AND reserved + need < free THEN
            l.held := greatest(l.held, reserved + need
                + least(greatest(want, div(whole, 100)), div(free - reserved - need, 2 * (others.live + 2))));
        END IF;
    END IF;

    IF recall THEN
        p.recalled_at := now();
        PERFORM pg_notify('ostler', p.name);
    END IF;
    UPDATE ostler.leases SET used = l.used, held = l.held, period = today, seen_at = l.seen_at
    WHERE pool = p.name AND node = who;
    UPDATE ostler.pools SET period = today, spent = p.spent, recalled_at = p.recalled_at WHERE name = p.name;
    IF NOT ask ? 'keep' THEN
        RETURN NULL;
    END IF;
    RETURN jsonb_build_object(
        'scope', p.scope, 'dimension', p.dimension, 'limit', p.value, 'period', today,
        'lasts', floor(1000 * extract(epoch FROM ostler.period_end(p) - now())),
        'spent', least(p.spent, 9e18), 'room', least(l.held, free, 9e18), 'held', least(l.held, 9e18),
        'last', l.held >= free AND others.live = 0, 'tight', tight);
END $$;

-- All that a node has to say, and a slice for each of its asks. NULL if the database has had later word from that id.
-- The asks must be in order of their pools, which are locked in turn.
CREATE FUNCTION ostler.exchange(word jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    n ostler.nodes;
    new_life bigint := word->>'life';
    new_turn bigint := word->>'turn';
    ask jsonb;
    slices jsonb := '[]';
BEGIN
    INSERT INTO ostler.nodes (id, name) VALUES (word->>'id', word->>'name') ON CONFLICT DO NOTHING;
    SELECT * INTO n FROM ostler.nodes WHERE id = word->>'id' FOR UPDATE;
    IF (new_life, new_turn) <= (n.life, n.turn)
        OR (new_life > n.life AND (word->>'first_version')::bigint < n.bill_version) THEN
        RETURN NULL;
    END IF;
    UPDATE ostler.nodes SET name = word->>'name', life = new_life, turn = new_turn, seen_at = now(),
        bill_version = greatest(bill_version, (word->'bill'->(-1)->>'version')::bigint)
    WHERE id = n.id;
    -- Ids that it had before it could reach the database.
    INSERT INTO ostler.nodes (id, name)
    SELECT DISTINCT node, word->>'name' FROM jsonb_to_recordset(word->'bill') AS (node text) ON CONFLICT DO NOTHING;

    INSERT INTO ostler.bill AS b SELECT * FROM jsonb_populate_recordset(NULL::ostler.bill, word->'bill')
    ON CONFLICT (day, node, agent, caller, model) DO UPDATE
    SET (input, output, cached, nanos, unpriced, records, estimates, unmetered) = (excluded.input, excluded.output,
        excluded.cached, excluded.nanos, excluded.unpriced, excluded.records, excluded.estimates, excluded.unmetered)
    WHERE (excluded.records, excluded.unmetered) > (b.records, b.unmetered);

    FOR ask IN SELECT jsonb_array_elements(word->'asks') LOOP
        slices := slices || jsonb_build_array(ostler.lease(coalesce(ask->>'id', n.id), ask));
    END LOOP;
    IF new_life > n.life THEN
        -- A new daemon asks about each pool that it has spent from. Any other lease of the last one is unspent.
        UPDATE ostler.leases SET held = 0 WHERE node = n.id AND held > 0
            AND pool NOT IN (SELECT a->>'pool' FROM jsonb_array_elements(word->'asks') a WHERE a ? 'keep');
    END IF;
    RETURN slices;
END $$;
