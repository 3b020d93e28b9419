
SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

CREATE SCHEMA sluis;

CREATE TYPE sluis.offer AS (
	operation text,
	business_key text,
	payload jsonb,
	pool text,
	event_id text,
	source_version text,
	priority integer,
	not_before timestamp with time zone,
	owner text,
	reason text,
	after jsonb,
	withdraw boolean,
	exists_as text
);

CREATE TYPE sluis.pool AS ENUM (
    'live',
    'backfill'
);

CREATE TYPE sluis.receipt AS (
	id bigint,
	outcome text
);

CREATE TYPE sluis.state AS ENUM (
    'received',
    'queued',
    'processing',
    'write_unconfirmed',
    'retry_wait',
    'verified',
    'needs_review',
    'failed',
    'rejected',
    'cancelled'
);

CREATE TYPE sluis.track AS ENUM (
    'turn',
    'proof',
    'write',
    'recheck'
);

CREATE FUNCTION sluis.admit(offers sluis.offer[], via text, ordinal integer) RETURNS bigint[]
    LANGUAGE plpgsql
    AS $$
declare
    result record;
begin
    with offered as materialized (
        select
            n, offer, op, nextval('sluis.action_ids') as id, sha256(bytes) as payload_hash,
            sluis.refusal(offer, op, octet_length(bytes)) as refusal
        from (
            select n, offer, convert_to((offer).payload::text, 'UTF8') as bytes
            from (select unnest(offers) as offer, generate_series(1, cardinality(offers)) as n) o
            offset 0
        ) o
        left join sluis.operations op on op.name = (offer).operation
    ),
    made as (
        insert into sluis.actions as a (
            id, not_before, operation_id, ordinal, pool, priority, business_key, idempotency_key,
            source_version, event_id, via, owner, reason, payload_hash, payload, after
        )
        select
            id, (offer).not_before, (op).id, admit.ordinal,
            coalesce((offer).pool, 'live')::sluis.pool, coalesce((offer).priority, 0),
            (offer).business_key,
            (offer).business_key || ':' || (op).name || ':v1'
                || case when admit.ordinal > 0 then '@' || (offer).source_version else '' end,
            nullif((offer).source_version, ''), (offer).event_id, admit.via,
            nullif((offer).owner, ''), (offer).reason, payload_hash, (offer).payload,
            nullif((offer).after, '[]')
        from offered
        where refusal is null and (op).sets_value = (admit.ordinal > 0)
        -- One order for everybody, so that two calls cannot deadlock.
        order by (offer).business_key collate "C", (op).id, n
        on conflict on constraint one_action_per_key do nothing
        returning a.id, a.operation_id, a.pool, a.priority, a.not_before,
            a.ordinal > 0 or a.after is not null as waits
    ),
    queued as (
        insert into sluis.queue (action_id, operation_id, pool, priority, track, state, wake_at)
        select
            id, operation_id, pool, priority,
            case when waits then 'turn' else 'write' end::sluis.track,
            case when waits then 'received' else 'queued' end::sluis.state,
            case when not waits and not_before > now() then not_before end
        from made
    )
    select
        array_agg(
            case when (offer).withdraw is not true and (offer).exists_as is null
                and id in (select id from made) then id end
            order by n
        ) as ids,
        min(n) filter (where refusal is not null) as n,
        (array_agg(refusal order by n) filter (where refusal is not null))[1] as refusal
    into result
    from offered;

    if result.refusal is not null then
        perform sluis.refuse(result.refusal, result.n);
    end if;
    return result.ids;
end $$;

CREATE FUNCTION sluis.admit_one(offer sluis.offer, via text, n integer) RETURNS sluis.receipt
    LANGUAGE plpgsql
    AS $$
declare
    op sluis.operations;
    latest sluis.actions;
    same sluis.actions;
    newer integer;
    made bigint;
begin
    select * into op from sluis.operations where name = offer.operation;
    loop
        select * into latest from sluis.actions
        where business_key = offer.business_key and operation_id = op.id
        order by ordinal desc, revision desc limit 1;
        if not op.sets_value then
            return sluis.redeliver(latest, offer, op, via);
        end if;

        newer := sluis.compare_versions(
            offer.source_version, coalesce(latest.source_version, offer.source_version));
        if newer is null then
            perform sluis.refuse(format(
                '%s sets a value, so it needs a source_version that can be ordered: '
                'always a whole number, or always a time with an offset', op.name), n);
        elsif latest.id is null or newer > 0 then
            -- Whoever takes the next ordinal first wins; the other compares again.
            made := (sluis.admit(array[offer], via, coalesce(latest.ordinal, 0) + 1))[1];
            continue when made is null;
            return (made, 'created'::text)::sluis.receipt;
        elsif newer = 0 then
            return sluis.redeliver(latest, offer, op, via);
        end if;

        select * into same from sluis.actions
        where business_key = offer.business_key and operation_id = op.id
            and source_version = offer.source_version
        order by revision desc limit 1;
        if found then
            return sluis.redeliver(same, offer, op, via);
        end if;
        insert into sluis.deliveries (action_id, via, event_id, source_version, payload_hash, outcome)
        values (
            latest.id, via, offer.event_id, offer.source_version,
            sha256(convert_to(offer.payload::text, 'UTF8')), 'outdated'
        );
        return (latest.id, 'outdated'::text)::sluis.receipt;
    end loop;
end $$;

CREATE FUNCTION sluis.after_refusal(offer sluis.offer) RETURNS text
    LANGUAGE plpgsql STABLE
    AS $_$
declare
    named jsonb;
begin
    if jsonb_typeof(offer.after) <> 'array' or jsonb_array_length(offer.after) > 20
        or octet_length(offer.after::text) > 32768 then
        return 'after is a list of at most 20 actions';
    end if;
    for named in select jsonb_array_elements(offer.after) loop
        if jsonb_typeof(named) <> 'object' or named - '{operation,business_key,into}'::text[] <> '{}'
            or jsonb_path_exists(named, '$.* ? (@.type() != "string" || @ == "")') then
            return 'an item of after has only operation, business_key and into, each a string';
        elsif named ? 'into' and jsonb_typeof(offer.payload) <> 'object' then
            return 'into needs a payload that is an object';
        elsif not exists (select from sluis.operations where name = named ->> 'operation') then
            return format('after names the unknown operation %L', named ->> 'operation');
        elsif named ->> 'operation' = offer.operation
            and coalesce(named ->> 'business_key', offer.business_key) = offer.business_key then
            return 'an action cannot wait for itself';
        end if;
    end loop;
    return null;
end $_$;

CREATE FUNCTION sluis.announce(action_ids bigint[], seqs integer[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
begin
    insert into sluis.news (action_ids, seqs) values (action_ids, seqs);
    if exists (select from sluis.operations where callback is not null) then
        perform sluis.enqueue_json(offers, 'a callback') from (
            select jsonb_agg(jsonb_build_object(
                'operation', o.callback, 'business_key', format('outcome-%s-%s', e.id, e.seq),
                'payload', sluis.outcome(e.id, e.seq)))
            from unnest(action_ids, seqs) e (id, seq)
            join sluis.actions a on a.id = e.id
            join sluis.operations o on o.id = a.operation_id
            where o.callback is not null
        ) callbacks (offers)
        where offers is not null;
    end if;
end $$;

CREATE FUNCTION sluis.version_rank(version text, OUT series text, OUT rank numeric) RETURNS record
    LANGUAGE plpgsql STABLE
    AS $_$
declare
    part text[] := regexp_match(version,
        '^(\D*)(?:(\d+)|(\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d+)? ?(?:Z|[+-]\d\d(?::?\d\d)?)))$');
begin
    if part[2] is not null then
        series := 'number ' || part[1];
        rank := part[2];
    elsif part[3] is not null then
        begin
            rank := extract(epoch from part[3]::timestamptz);
            series := 'time ' || part[1];
        exception when data_exception then
            rank := null;
        end;
    end if;
end $_$;

CREATE FUNCTION sluis.compare_versions(offered text, held text) RETURNS integer
    LANGUAGE sql STABLE
    RETURN (SELECT sign((a.rank - b.rank)) AS sign FROM sluis.version_rank(compare_versions.offered) a(series, rank), sluis.version_rank(compare_versions.held) b(series, rank) WHERE (a.series = b.series));

CREATE FUNCTION sluis.project(value jsonb, reads jsonb) RETURNS jsonb
    LANGUAGE plpgsql IMMUTABLE
    AS $$
begin
    if reads = 'true' or jsonb_typeof(value) not in ('array', 'object') then
        return value;
    elsif jsonb_typeof(value) = 'array' then
        return (
            select coalesce(jsonb_agg(sluis.project(item, reads) order by n), '[]')
            from jsonb_array_elements(value) with ordinality as items (item, n)
        );
    end if;
    return (
        select coalesce(jsonb_object_agg(name, sluis.project(value -> name, part)), '{}')
        from jsonb_each(reads) as fields (name, part)
        where value ? name
    );
end $$;

SET default_tablespace = '';

SET default_table_access_method = heap;

CREATE TABLE sluis.actions (
    id bigint NOT NULL,
    created_at timestamp with time zone DEFAULT now() NOT NULL,
    not_before timestamp with time zone,
    operation_id integer NOT NULL,
    revision integer DEFAULT 1 NOT NULL,
    ordinal integer NOT NULL,
    edition integer DEFAULT 0 NOT NULL,
    pool sluis.pool NOT NULL,
    priority smallint NOT NULL,
    business_key text NOT NULL COLLATE pg_catalog."C",
    idempotency_key text NOT NULL,
    source_version text,
    event_id text,
    via text NOT NULL,
    owner text,
    reason text,
    corrected_by text,
    payload_hash bytea NOT NULL,
    after jsonb,
    payload jsonb NOT NULL,
    erased_at timestamp with time zone
);

CREATE TABLE sluis.operations (
    id integer NOT NULL,
    name text NOT NULL,
    reads jsonb NOT NULL,
    sets_value boolean NOT NULL,
    takes_backfill boolean NOT NULL,
    owner text NOT NULL,
    review_within interval NOT NULL,
    destination text NOT NULL,
    former_names text[] DEFAULT '{}'::text[] NOT NULL,
    callback text
);

CREATE FUNCTION sluis.differs(held sluis.actions, offer sluis.offer, op sluis.operations) RETURNS boolean
    LANGUAGE sql IMMUTABLE
    RETURN (sluis.project(jsonb_build_object('payload', (offer).payload, 'source_version', (offer).source_version), (op).reads) <> sluis.project(jsonb_build_object('payload', (held).payload, 'source_version', (held).source_version), (op).reads));

CREATE FUNCTION sluis.enqueue(operation text, business_key text, payload jsonb, pool text DEFAULT 'live'::text, event_id text DEFAULT NULL::text, source_version text DEFAULT NULL::text, priority integer DEFAULT 0, not_before timestamp with time zone DEFAULT NULL::timestamp with time zone, owner text DEFAULT NULL::text, reason text DEFAULT NULL::text, after jsonb DEFAULT NULL::jsonb, withdraw boolean DEFAULT NULL::boolean, exists_as text DEFAULT NULL::text) RETURNS sluis.receipt
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$
begin
    return (select receipt from sluis.enqueue_many(array[(
        operation, business_key, payload, pool, event_id, source_version, priority, not_before,
        owner, reason, after, withdraw, exists_as
    )::sluis.offer]) receipt);
end $$;

CREATE FUNCTION sluis.enqueue_many(offers sluis.offer[], via text DEFAULT 'sql'::text) RETURNS SETOF sluis.receipt
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    AS $$
declare
    ids bigint[] := coalesce(sluis.admit(offers, via, 0), '{}');
    outcomes text[] := array_fill('created'::text, array[cardinality(ids)]);
    rest record;
    receipt sluis.receipt;
begin
    if array_position(ids, null) is not null then
        -- In the order of sluis.admit, for the same reason.
        for rest in
            select * from (
                select unnest(offers) as offer, unnest(ids) as id,
                    generate_series(1, cardinality(ids)) as n
            ) o
            where id is null
            order by (offer).business_key collate "C", (offer).operation, n
        loop
            receipt := sluis.admit_one(rest.offer, via, rest.n);
            ids[rest.n] := receipt.id;
            outcomes[rest.n] := receipt.outcome;
        end loop;
    end if;
    perform sluis.hint(coalesce((offers[1]).pool, 'live'));
    return query select unnest(ids), unnest(outcomes);
end $$;

CREATE FUNCTION sluis.enqueue_json(offers jsonb, via text DEFAULT 'sql'::text) RETURNS SETOF sluis.receipt
    LANGUAGE sql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    BEGIN ATOMIC
 SELECT enqueue_many.id,
     enqueue_many.outcome
    FROM sluis.enqueue_many(ARRAY( SELECT offer.*::sluis.offer AS offer
            FROM jsonb_populate_recordset(NULL::sluis.offer, enqueue_json.offers) offer(operation, business_key, payload, pool, event_id, source_version, priority, not_before, owner, reason, after, withdraw, exists_as)), enqueue_json.via) enqueue_many(id, outcome);
END;

CREATE FUNCTION sluis.erase(wanted bigint[]) RETURNS integer
    LANGUAGE plpgsql
    AS $$
declare
    ids bigint[];
begin
    with erased as (
        update sluis.actions a set payload = '{}', erased_at = now()
        where id = any(wanted) and erased_at is null
            and not exists (select from sluis.queue where action_id = a.id)
            and not exists (select from sluis.conflicts where action_id = a.id and closed_at is null)
        returning id
    )
    select coalesce(array_agg(id), '{}') into ids from erased;

    update sluis.batches b set body = ''
    from (
        select distinct (detail -> 'batch' ->> 'leader')::bigint, (detail -> 'batch' ->> 'mark')::integer
        from sluis.transitions where action_id = any(ids) and detail::text like '%"batch":{%'
    ) own (leader, mark)
    where (b.leader, b.mark) = (own.leader, own.mark);
    -- A person's decision stays, with its reason.
    update sluis.transitions set body = null,
        detail = case when detail ->> 'author' is not null then detail end
    where action_id = any(ids);
    update sluis.late_answers set detail = '{}' where action_id = any(ids);
    update sluis.deliveries set former_payload = null where action_id = any(ids);
    update sluis.conflicts set payload = null, note = 'erased' where action_id = any(ids);
    return cardinality(ids);
end $$;

CREATE FUNCTION sluis.hint(pool text) RETURNS void
    LANGUAGE plpgsql
    AS $$
begin
    if pg_try_advisory_xact_lock(hashtext('sluis.hint'), hashtext(pool)) then
        perform pg_notify('sluis_work', '');
    end if;
end $$;

CREATE TABLE sluis.queue (
    action_id bigint NOT NULL,
    since timestamp with time zone DEFAULT now() NOT NULL,
    wake_at timestamp with time zone,
    waits_for bigint,
    leased_by uuid,
    operation_id integer NOT NULL,
    pool sluis.pool NOT NULL,
    track sluis.track NOT NULL,
    state sluis.state NOT NULL,
    seq integer DEFAULT 0 NOT NULL,
    edition integer DEFAULT 0 NOT NULL,
    attempts integer DEFAULT 0 NOT NULL,
    first_mark integer,
    priority smallint NOT NULL,
    in_doubt boolean DEFAULT false NOT NULL,
    may_exist boolean DEFAULT false NOT NULL,
    awaited boolean DEFAULT false NOT NULL,
    reason text,
    target_id text COLLATE pg_catalog."C",
    memory json,
    later_version text,
    later_differs boolean,
    CONSTRAINT doubt_is_never_denied CHECK ((NOT (may_exist AND (state = ANY (ARRAY['failed'::sluis.state, 'rejected'::sluis.state])))))
)
WITH (autovacuum_vacuum_scale_factor='0.01', autovacuum_vacuum_threshold='5000', autovacuum_vacuum_cost_delay='0', vacuum_truncate='false');

CREATE FUNCTION sluis.note_version(id bigint, version text, differs boolean) RETURNS void
    LANGUAGE sql
    BEGIN ATOMIC
 UPDATE sluis.queue SET later_version = note_version.version, later_differs = note_version.differs
   WHERE ((queue.action_id = note_version.id) AND (note_version.version IS NOT NULL) AND ((sluis.compare_versions(note_version.version, queue.later_version) < 0) IS NOT TRUE));
END;

CREATE FUNCTION sluis.whereabouts() RETURNS text
    LANGUAGE plpgsql
    AS $$
declare
    cluster text;
begin
    begin
        select format('cluster %s, timeline %s', system_identifier,
            left(pg_walfile_name(pg_current_wal_lsn()), 8))
        into cluster from pg_control_system();
    exception when insufficient_privilege or feature_not_supported or object_not_in_prerequisite_state then
        cluster := 'an unknown cluster';
    end;
    return format('%s, database %s, table %s', cluster,
        (select oid from pg_database where datname = current_database()), to_regclass('sluis.actions')::oid);
end $$;

CREATE TABLE sluis.hold_events (
    hold_id bigint NOT NULL,
    at timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    author text NOT NULL,
    event text NOT NULL
);

CREATE TABLE sluis.holds (
    id bigint NOT NULL,
    scope jsonb NOT NULL,
    cause text NOT NULL,
    evidence text NOT NULL,
    author text NOT NULL,
    placed_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    until timestamp with time zone,
    stage integer DEFAULT 0 NOT NULL,
    members bigint[] DEFAULT '{}'::bigint[] NOT NULL,
    lifted_at timestamp with time zone
);

CREATE TABLE sluis.home (
    whereabouts text NOT NULL,
    recovering_since timestamp with time zone,
    recovered_at timestamp with time zone,
    alerted_until timestamp with time zone DEFAULT now() NOT NULL,
    purged_action bigint DEFAULT 0 NOT NULL,
    purged_record bigint DEFAULT 0 NOT NULL
);

CREATE FUNCTION sluis.notice_move() RETURNS void
    LANGUAGE sql
    BEGIN ATOMIC
 WITH placed AS (
          INSERT INTO sluis.holds AS h (scope, cause, evidence, author)  SELECT '"everything"',
                     'restored',
                     format('this ledger was at %s, and is now at %s'::text, home.whereabouts, sluis.whereabouts()) AS format,
                     'sluis'
                    FROM sluis.home
                   WHERE (home.whereabouts <> sluis.whereabouts()) ON CONFLICT(scope, cause)
           WHERE (lifted_at IS NULL) DO UPDATE SET stage = 0, members = '{}'::bigint[], evidence = excluded.evidence
           WHERE (h.stage > 0)
           RETURNING h.id,
             h.evidence
         )
  INSERT INTO sluis.hold_events (hold_id, author, event)  SELECT placed.id,
             'sluis',
             ('held: '::text || placed.evidence)
            FROM placed;
END;

CREATE FUNCTION sluis.open_round(patience_ms bigint, OUT now timestamp with time zone, OUT has_holds boolean, OUT has_missed_wakes boolean, OUT recovery_ends timestamp with time zone, OUT ledger bigint) RETURNS record
    LANGUAGE plpgsql
    AS $$
begin
    perform set_config('synchronous_commit', 'on', true),
        set_config('idle_in_transaction_session_timeout', patience_ms::text, true),
        -- A queue's statistics are always stale, so the planner is left no choice but its indexes.
        set_config('plan_cache_mode', 'force_generic_plan', true), set_config('jit', 'off', true),
        set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true),
        set_config('enable_hashjoin', 'off', true), set_config('enable_mergejoin', 'off', true),
        set_config('enable_sort', 'off', true), set_config('enable_memoize', 'off', true),
        -- This lets a pause wait for the rounds that began before it.
        pg_advisory_xact_lock_shared(hashtext('sluis.round'), 0);
    select clock_timestamp(),
        exists (select from sluis.holds where lifted_at is null),
        exists (select from sluis.wakes),
        max(case when recovering_since is null then recovered_at else now() + '1 day' end),
        case when count(*) = 1 then to_regclass('sluis.actions')::oid::bigint end
    into now, has_holds, has_missed_wakes, recovery_ends, ledger
    from sluis.home;
end $$;

CREATE TABLE sluis.transitions (
    action_id bigint NOT NULL,
    at timestamp with time zone NOT NULL,
    seq integer NOT NULL,
    attempts integer NOT NULL,
    state sluis.state NOT NULL,
    passed sluis.state,
    reason text,
    target_id text COLLATE pg_catalog."C",
    detail json,
    body bytea
);

CREATE FUNCTION sluis.outcome(action_id bigint, seq integer) RETURNS jsonb
    LANGUAGE sql STABLE
    RETURN (SELECT jsonb_build_object('id', a.id, 'operation', o.name, 'business_key', a.business_key, 'revision', a.revision, 'idempotency_key', a.idempotency_key, 'state', t.state, 'reason', t.reason, 'target_id', t.target_id, 'at', to_char((t.at AT TIME ZONE 'UTC'::text), 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"'::text)) AS jsonb_build_object FROM ((sluis.transitions t JOIN sluis.actions a ON ((a.id = t.action_id))) JOIN sluis.operations o ON ((o.id = a.operation_id))) WHERE ((t.action_id = outcome.action_id) AND (t.seq = outcome.seq)));

CREATE FUNCTION sluis.preempt(held sluis.actions, offer sluis.offer) RETURNS text
    LANGUAGE plpgsql
    AS $$
begin
    if offer.withdraw and sluis.compare_versions(offer.source_version, held.source_version) < 0 then
        return 'outdated';
    elsif offer.withdraw then
        if sluis.settle_unsent(held.id, 'cancelled', 'withdrawn', null) then
            return 'withdrawn';
        end if;
        perform sluis.note_version(held.id, offer.source_version, false);
        return (
            select case when state in ('cancelled', 'rejected') then 'known' else 'too_late' end
            from sluis.ledger where id = held.id
        );
    elsif sluis.settle_unsent(held.id, 'verified', 'imported', offer.exists_as) then
        return 'imported';
    end if;
    return (
        select case when target_id = offer.exists_as then 'known' else 'conflict' end
        from sluis.ledger where id = held.id
    );
end $$;

CREATE FUNCTION sluis.redeliver(held sluis.actions, offer sluis.offer, op sluis.operations, via text) RETURNS sluis.receipt
    LANGUAGE plpgsql
    AS $$
declare
    hash bytea := sha256(convert_to(offer.payload::text, 'UTF8'));
    newer integer;
    replaced boolean := false;
    same_turn boolean := nullif(offer.after, '[]') is not distinct from held.after;
    outcome text := case when same_turn then 'known' else 'conflict' end;
    note text := 'it was offered again with values that would change the request';
begin
    if offer.withdraw or offer.exists_as is not null then
        outcome := sluis.preempt(held, offer);
        note := format('the provider is said to hold it as %s too', offer.exists_as);
        hash := sha256(hash || convert_to(coalesce(offer.exists_as, ''), 'UTF8'));
    elsif held.erased_at is not null then
        -- There is nothing left to compare it with.
        outcome := 'known';
    elsif held.revision > 1 and exists (
        select from sluis.actions earlier
        where business_key = held.business_key and operation_id = op.id and ordinal = held.ordinal
            and revision < held.revision and not sluis.differs(earlier, offer, op)
    ) then
        -- What a person has corrected does not come back with the next delivery.
        perform sluis.note_version(held.id, offer.source_version, false);
        outcome := 'known';
    else
        if offer.source_version <> held.source_version and not op.sets_value then
            -- Two newer versions at once must be compared with each other too.
            select * into held from sluis.actions where id = held.id for no key update;
            newer := sluis.compare_versions(offer.source_version, held.source_version);
            if newer > 0 and same_turn and held.revision = 1 then
                replaced := sluis.replace_payload(held, offer, hash);
            end if;
        end if;

        if (hash <> held.payload_hash or op.reads ? 'source_version') and sluis.differs(held, offer, op)
        then
            outcome := case
                when replaced then 'replaced'
                when newer < 0 and exists (
                    select from sluis.queue where action_id = held.id and first_mark is null
                ) then 'outdated'
                else 'conflict'
            end;
        end if;
        -- These never had a payload of their own to differ from.
        if outcome = 'conflict' and exists (
            select from sluis.ledger where id = held.id
                and (reason = 'imported' or (reason = 'withdrawn' and (newer > 0) is not true))
        ) then
            outcome := 'known';
        end if;
        if newer > 0 and not replaced then
            perform sluis.note_version(held.id, offer.source_version, outcome = 'conflict');
        end if;
    end if;

    if outcome = 'conflict' then
        insert into sluis.conflicts (action_id, note, source_version, payload, fingerprint)
        values (held.id, note, offer.source_version, offer.payload, hash)
        on conflict do nothing;
    end if;
    insert into sluis.deliveries (
        action_id, via, event_id, source_version, payload_hash, outcome,
        former_version, former_payload
    ) values (
        held.id, via, offer.event_id, offer.source_version, hash, outcome,
        case when replaced then held.source_version end, case when replaced then held.payload end
    );
    return (held.id, outcome)::sluis.receipt;
end $$;

CREATE FUNCTION sluis.refusal(offer sluis.offer, operation sluis.operations, payload_bytes integer) RETURNS text
    LANGUAGE sql STABLE
    RETURN CASE WHEN ((operation).id IS NULL) THEN format('unknown operation %L; if it is new, run `sluis migrate` or reload the daemon'::text, (offer).operation) WHEN (COALESCE((offer).business_key, ''::text) = ''::text) THEN 'business_key is empty'::text WHEN (length((offer).business_key) > 400) THEN 'business_key is longer than 400 characters'::text WHEN ((offer).business_key ~ '[\u0001-\u001f\u007f]|^[ \u00a0\ufeff]|[ \u00a0]$'::text) THEN 'business_key has a control character, or a space at its start or end'::text WHEN (((offer).payload IS NULL) OR (jsonb_typeof((offer).payload) = 'null'::text)) THEN 'payload is missing'::text WHEN ((jsonb_typeof((offer).payload) = 'string'::text) AND (((offer).payload #>> '{}'::text[]) ~~ '{%}'::text)) THEN 'payload is JSON inside a string; send the object itself'::text WHEN (payload_bytes > 1048576) THEN 'payload is larger than 1 MiB'::text WHEN ((payload_bytes > 128) AND jsonb_path_exists((offer).payload, 'strict $.**{65}'::jsonpath)) THEN 'payload is nested deeper than 64 levels'::text WHEN ((offer).pool <> ALL (ARRAY['live'::text, 'backfill'::text])) THEN 'pool is neither live nor backfill'::text WHEN (((offer).pool = 'backfill'::text) AND (NOT (operation).takes_backfill)) THEN format('%s has no lookup, so a backfill would repeat what is already booked; add a lookup, or set backfill_without_lookup = true'::text, (operation).name) WHEN (((offer).priority < '-100'::integer) OR ((offer).priority > 100)) THEN 'priority is not between -100 and 100'::text WHEN (((offer).not_before < '1970-01-01 00:00:00+00'::timestamp with time zone) OR ((offer).not_before > '9000-01-01 00:00:00+00'::timestamp with time zone)) THEN 'not_before is not between the years 1970 and 9000'::text WHEN (GREATEST(length((offer).event_id), length((offer).source_version), length((offer).owner), length((offer).reason)) > 400) THEN 'event_id, source_version, owner or reason is longer than 400 characters'::text WHEN (((offer).withdraw OR ((offer).exists_as IS NOT NULL)) AND (operation).sets_value) THEN 'a value is not withdrawn or imported; offer a newer version'::text WHEN ((offer).withdraw AND ((offer).exists_as IS NOT NULL)) THEN 'give withdraw or exists_as, not both'::text WHEN ((octet_length((offer).exists_as) < 1) OR (octet_length((offer).exists_as) > 2000)) THEN 'exists_as is a target id of 1 to 2,000 bytes'::text WHEN ((offer).after IS NOT NULL) THEN sluis.after_refusal(offer) ELSE NULL::text END;

CREATE FUNCTION sluis.refuse(refusal text, n integer) RETURNS void
    LANGUAGE plpgsql
    AS $$
begin
    raise invalid_parameter_value using message = refusal, detail = format('offer %s', n);
end $$;

CREATE FUNCTION sluis.refuse_change() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
begin
    raise 'sluis.% is append-only', tg_table_name;
end $$;

CREATE FUNCTION sluis.replace_payload(held sluis.actions, offer sluis.offer, hash bytea) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
declare
    moved sluis.queue;
begin
    -- The new seq fences out a lookup that is running on the old payload. One that has predecessors
    -- takes its turn again, which also gives it their ids again.
    update sluis.queue q set
        seq = q.seq + 1, edition = q.edition + 1, leased_by = null, target_id = null,
        -- A release holds for as long as the payload is the same.
        memory = case when hash = held.payload_hash then (
            select json_object_agg(key, value) from json_each(q.memory)
            where key in ('released', 'waived', 'decided')
        ) end,
        track = case when held.after is null then 'write' else 'turn' end::sluis.track,
        reason = case when q.track = 'turn' and q.state = 'needs_review' then q.reason
            else 'replaced' end,
        state = case when q.track = 'turn' or q.state = 'retry_wait' then q.state else 'queued' end,
        wake_at = case when held.after is null and held.not_before > now() then held.not_before end
    where q.action_id = held.id and q.first_mark is null and not q.may_exist
    returning * into moved;
    if not found then
        return false;
    end if;
    update sluis.actions a set
        payload = offer.payload, payload_hash = hash, source_version = offer.source_version,
        edition = moved.edition
    where a.id = held.id;
    insert into sluis.transitions (action_id, at, seq, attempts, state, reason)
    values (held.id, clock_timestamp(), moved.seq, moved.attempts, moved.state, moved.reason);
    return true;
end $$;

CREATE FUNCTION sluis.revise(id bigint, payload jsonb, author text, why text) RETURNS bigint
    LANGUAGE plpgsql
    AS $$
declare
    old sluis.actions;
    op sluis.operations;
    offer sluis.offer;
    bytes bytea := convert_to(payload::text, 'UTF8');
    made bigint;
begin
    select * into old from sluis.actions a where a.id = revise.id;
    select * into op from sluis.operations o where o.id = old.operation_id;
    offer.business_key := old.business_key;
    offer.payload := payload;
    if sluis.refusal(offer, op, octet_length(bytes)) is not null then
        perform sluis.refuse(sluis.refusal(offer, op, octet_length(bytes)), 1);
    end if;

    insert into sluis.actions as a (
        id, not_before, operation_id, revision, ordinal, pool, priority, business_key,
        idempotency_key, source_version, via, owner, reason, corrected_by, payload_hash, payload, after
    ) values (
        nextval('sluis.action_ids'), old.not_before, op.id, old.revision + 1, old.ordinal, old.pool,
        old.priority, old.business_key, format('%s:%s:v%s', old.business_key, op.name, old.revision + 1),
        old.source_version, 'a correction from ' || author, old.owner, why, author, sha256(bytes),
        payload, old.after
    )
    on conflict on constraint one_action_per_key do nothing
    returning a.id into made;

    -- It takes its turn first, which also keeps to `not_before`.
    insert into sluis.queue (action_id, operation_id, pool, priority, track, state)
    select made, op.id, old.pool, old.priority, 'turn', 'received' where made is not null;
    return made;
end $$;

CREATE FUNCTION sluis.settle_unsent(id bigint, state sluis.state, reason text, target_id text) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
declare
    ended sluis.queue;
begin
    delete from sluis.queue q
    where q.action_id = id and not q.may_exist and q.state not in ('write_unconfirmed', 'rejected')
    returning * into ended;
    if not found then
        return false;
    end if;
    insert into sluis.transitions (action_id, at, seq, attempts, state, reason, target_id)
    values (id, clock_timestamp(), ended.seq + 1, ended.attempts, state, reason, target_id);
    insert into sluis.wakes select id where ended.awaited;
    perform sluis.announce(array[id], array[ended.seq + 1]);
    return true;
end $$;

CREATE TABLE sluis.records (
    id bigint NOT NULL,
    source text NOT NULL,
    received_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    via text NOT NULL,
    event_id text,
    run_id bigint,
    pool sluis.pool NOT NULL,
    fingerprint bytea NOT NULL,
    form text NOT NULL,
    body bytea NOT NULL,
    state text DEFAULT 'new'::text NOT NULL,
    due_at timestamp with time zone DEFAULT '-infinity'::timestamp with time zone NOT NULL,
    failures integer DEFAULT 0 NOT NULL,
    business_key text COLLATE pg_catalog."C",
    source_version text,
    source_time timestamp with time zone,
    owner text,
    note text,
    CONSTRAINT records_state_check CHECK ((state = ANY (ARRAY['new'::text, 'unread'::text, 'mapped'::text, 'stuck'::text, 'dismissed'::text])))
);

CREATE FUNCTION sluis.source_times(ids bigint[], operation text, source text) RETURNS SETOF timestamp with time zone
    LANGUAGE sql STABLE
    BEGIN ATOMIC
 SELECT COALESCE(( SELECT max(r.source_time) AS max
            FROM sluis.records r
           WHERE ((r.business_key = a.business_key) AND (r.source = source_times.source))), a.created_at) AS "coalesce"
    FROM sluis.actions a
   WHERE ((a.id = ANY (source_times.ids)) AND (a.operation_id = ( SELECT operations.id
            FROM sluis.operations
           WHERE (operations.name = source_times.operation))));
END;

CREATE SEQUENCE sluis.action_ids
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;

CREATE TABLE sluis.batches (
    leader bigint NOT NULL,
    mark integer NOT NULL,
    members bigint[] NOT NULL,
    request json NOT NULL,
    body bytea NOT NULL
);

CREATE TABLE sluis.bulk_lines (
    run_id bigint NOT NULL,
    number bigint NOT NULL,
    id text COLLATE pg_catalog."C",
    parent text COLLATE pg_catalog."C",
    line text NOT NULL
);

CREATE TABLE sluis.conflicts (
    id bigint NOT NULL,
    action_id bigint,
    business_key text COLLATE pg_catalog."C",
    owner text,
    cause text DEFAULT 'conflict'::text NOT NULL,
    link text,
    reconciliation text,
    opened_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    note text NOT NULL,
    source_version text,
    payload jsonb,
    fingerprint bytea NOT NULL,
    closed_at timestamp with time zone,
    closed_by text,
    why text
);

ALTER TABLE sluis.conflicts ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME sluis.conflicts_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE TABLE sluis.decisions (
    id bigint NOT NULL,
    at timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    author text NOT NULL,
    way text NOT NULL,
    why text NOT NULL,
    item text NOT NULL,
    business_key text COLLATE pg_catalog."C",
    action_id bigint,
    payload_hash bytea,
    waited interval,
    remark text
);

ALTER TABLE sluis.decisions ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME sluis.decisions_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE TABLE sluis.deliveries (
    action_id bigint NOT NULL,
    at timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    via text NOT NULL,
    event_id text,
    source_version text,
    payload_hash bytea NOT NULL,
    outcome text NOT NULL,
    former_version text,
    former_payload jsonb
);

CREATE TABLE sluis.findings (
    run_id bigint NOT NULL,
    key text NOT NULL COLLATE pg_catalog."C",
    standing text NOT NULL,
    fingerprint bytea NOT NULL,
    finding jsonb NOT NULL
);

CREATE TABLE sluis.grants (
    endpoint text NOT NULL,
    generation bigint DEFAULT 0 NOT NULL,
    sealed bytea,
    received_at timestamp with time zone,
    expires_at timestamp with time zone,
    forced boolean DEFAULT false NOT NULL,
    busy_until timestamp with time zone,
    problem text
);

CREATE VIEW sluis.history AS
 SELECT actions.id AS action_id,
    0 AS step,
    actions.created_at AS at,
        CASE
            WHEN ((actions.ordinal > 0) OR (actions.revision > 1) OR (actions.after IS NOT NULL)) THEN 'received'::text
            ELSE 'queued'::text
        END AS state,
    actions.reason,
    NULL::json AS detail,
    NULL::bytea AS body
   FROM sluis.actions
UNION ALL
 SELECT transitions.action_id,
    ((2 * transitions.seq) - 1) AS step,
    transitions.at,
    (transitions.passed)::text AS state,
    NULL::text AS reason,
    NULL::json AS detail,
    NULL::bytea AS body
   FROM sluis.transitions
  WHERE (transitions.passed IS NOT NULL)
UNION ALL
 SELECT transitions.action_id,
    (2 * transitions.seq) AS step,
    transitions.at,
    (transitions.state)::text AS state,
    transitions.reason,
    transitions.detail,
    transitions.body
   FROM sluis.transitions;

ALTER TABLE sluis.holds ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME sluis.holds_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE TABLE sluis.late_answers (
    action_id bigint NOT NULL,
    mark integer NOT NULL,
    at timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    detail json NOT NULL
);

CREATE VIEW sluis.ledger AS
 SELECT a.id,
    o.name AS operation,
    a.business_key,
    a.idempotency_key,
    a.revision,
    (a.pool)::text AS pool,
    (COALESCE(q.state, t.state))::text AS state,
        CASE
            WHEN (t.seq IS NULL) THEN a.reason
            ELSE t.reason
        END AS reason,
    COALESCE(a.owner, o.owner) AS owner,
    COALESCE(q.attempts, t.attempts) AS attempts,
        CASE
            WHEN (q.leased_by IS NULL) THEN NULLIF(q.wake_at, 'infinity'::timestamp with time zone)
            ELSE NULL::timestamp with time zone
        END AS next_attempt_at,
    a.source_version,
    encode(a.payload_hash, 'hex'::text) AS payload_hash,
    t.target_id,
    a.created_at,
    COALESCE(t.at, a.created_at) AS updated_at,
    a.priority,
    COALESCE((q.in_doubt OR ((q.state = 'write_unconfirmed'::sluis.state) AND (q.target_id IS NULL) AND (q.leased_by IS NOT NULL) AND (q.wake_at < now()))), false) AS in_doubt,
    COALESCE(q.may_exist, false) AS may_exist,
        CASE
            WHEN (q.state = ANY (ARRAY['needs_review'::sluis.state, 'failed'::sluis.state, 'rejected'::sluis.state])) THEN (q.since + o.review_within)
            ELSE NULL::timestamp with time zone
        END AS deadline
   FROM (((sluis.actions a
     JOIN sluis.operations o ON ((o.id = a.operation_id)))
     LEFT JOIN sluis.queue q ON ((q.action_id = a.id)))
     LEFT JOIN LATERAL ( SELECT transitions.action_id,
            transitions.at,
            transitions.seq,
            transitions.attempts,
            transitions.state,
            transitions.passed,
            transitions.reason,
            transitions.target_id,
            transitions.detail,
            transitions.body
           FROM sluis.transitions
          WHERE (transitions.action_id = a.id)
          ORDER BY transitions.seq DESC
         LIMIT 1) t ON (true));

CREATE TABLE sluis.listed (
    run_id bigint NOT NULL,
    key text NOT NULL COLLATE pg_catalog."C",
    part integer NOT NULL
);

CREATE TABLE sluis.meters (
    key text NOT NULL COLLATE pg_catalog."C",
    state json DEFAULT '{}'::json NOT NULL
)
WITH (fillfactor='20', toast_tuple_target='8160');

CREATE TABLE sluis.migrations (
    version bigint NOT NULL,
    description text NOT NULL,
    installed_on timestamp with time zone DEFAULT now() NOT NULL,
    success boolean NOT NULL,
    checksum bytea NOT NULL,
    execution_time bigint NOT NULL
);

CREATE TABLE sluis.news (
    id bigint NOT NULL,
    last bigint,
    action_ids bigint[] NOT NULL,
    seqs integer[] NOT NULL
);

ALTER TABLE sluis.news ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME sluis.news_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

ALTER TABLE sluis.operations ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME sluis.operations_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE TABLE sluis.pages (
    run_id bigint NOT NULL,
    number integer NOT NULL,
    at timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    cursor text,
    first_key text,
    last_key text,
    answer_hash text NOT NULL,
    count integer NOT NULL
);

CREATE TABLE sluis.reconciliations (
    id bigint NOT NULL,
    name text NOT NULL,
    occasion text NOT NULL,
    since timestamp with time zone NOT NULL,
    until timestamp with time zone NOT NULL,
    time_zone text NOT NULL,
    batch bigint[],
    released bigint[] DEFAULT '{}'::bigint[] NOT NULL,
    hold_id bigint,
    author text NOT NULL,
    state text DEFAULT 'running'::text NOT NULL,
    due_at timestamp with time zone DEFAULT now() NOT NULL,
    ended_at timestamp with time zone,
    problem text,
    report json,
    is_purged boolean DEFAULT false NOT NULL,
    CONSTRAINT reconciliations_state_check CHECK ((state = ANY (ARRAY['running'::text, 'closes'::text, 'does_not_close'::text, 'incomplete'::text])))
);

ALTER TABLE sluis.reconciliations ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME sluis.reconciliations_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

ALTER TABLE sluis.records ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME sluis.records_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE VIEW sluis.review AS
 SELECT 'action'::text AS kind,
    q.action_id AS number,
    q.action_id,
    o.name AS operation,
    a.business_key,
    COALESCE(a.owner, o.owner) AS owner,
        CASE
            WHEN (q.reason = 'check_failed'::text) THEN ( SELECT transitions.reason
               FROM sluis.transitions
              WHERE (transitions.action_id = q.action_id)
              ORDER BY transitions.seq DESC
             LIMIT 1)
            ELSE q.reason
        END AS cause,
    (q.state)::text AS state,
    q.since,
    (q.since + o.review_within) AS deadline
   FROM ((sluis.queue q
     JOIN sluis.actions a ON ((a.id = q.action_id)))
     JOIN sluis.operations o ON ((o.id = q.operation_id)))
  WHERE (q.state = ANY (ARRAY['needs_review'::sluis.state, 'failed'::sluis.state, 'rejected'::sluis.state]))
UNION ALL
 SELECT
        CASE
            WHEN (c.reconciliation IS NOT NULL) THEN 'difference'::text
            WHEN (c.cause = 'conflict'::text) THEN 'conflict'::text
            ELSE 'notice'::text
        END AS kind,
    c.id AS number,
    c.action_id,
    o.name AS operation,
    COALESCE(c.business_key, a.business_key) AS business_key,
    COALESCE(c.owner, a.owner, o.owner) AS owner,
    c.cause,
    NULL::text AS state,
    c.opened_at AS since,
    (c.opened_at + COALESCE(o.review_within, '24:00:00'::interval)) AS deadline
   FROM ((sluis.conflicts c
     LEFT JOIN sluis.actions a ON ((a.id = c.action_id)))
     LEFT JOIN sluis.operations o ON ((o.id = a.operation_id)))
  WHERE (c.closed_at IS NULL)
UNION ALL
 SELECT 'record'::text AS kind,
    records.id AS number,
    NULL::bigint AS action_id,
    NULL::text AS operation,
    records.business_key,
    records.owner,
    'stuck_record'::text AS cause,
    NULL::text AS state,
    records.due_at AS since,
    (records.due_at + '24:00:00'::interval) AS deadline
   FROM sluis.records
  WHERE (records.state = 'stuck'::text);

CREATE TABLE sluis.runs (
    id bigint NOT NULL,
    source text NOT NULL,
    kind text NOT NULL,
    since timestamp with time zone NOT NULL,
    until timestamp with time zone NOT NULL,
    author text NOT NULL,
    state text DEFAULT 'running'::text NOT NULL,
    created_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    updated_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    due_at timestamp with time zone DEFAULT '-infinity'::timestamp with time zone NOT NULL,
    in_hand boolean DEFAULT false NOT NULL,
    failures integer DEFAULT 0 NOT NULL,
    pages integer DEFAULT 0 NOT NULL,
    records bigint DEFAULT 0 NOT NULL,
    "position" json,
    problem text,
    CONSTRAINT runs_state_check CHECK ((state = ANY (ARRAY['running'::text, 'paused'::text, 'complete'::text, 'incomplete'::text, 'cancelled'::text])))
);

ALTER TABLE sluis.runs ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME sluis.runs_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE TABLE sluis.samples (
    at timestamp with time zone NOT NULL,
    figures json
);

CREATE TABLE sluis.sessions (
    hash bytea NOT NULL,
    token_id bigint NOT NULL,
    is_link boolean NOT NULL,
    expires_at timestamp with time zone NOT NULL
);

CREATE TABLE sluis.tokens (
    id bigint NOT NULL,
    name text NOT NULL,
    roles text[] NOT NULL,
    hash bytea NOT NULL,
    created_at timestamp with time zone DEFAULT now() NOT NULL,
    revoked_at timestamp with time zone
);

ALTER TABLE sluis.tokens ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME sluis.tokens_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE TABLE sluis.wakes (
    blocker bigint NOT NULL
);

COPY sluis.actions (id, created_at, not_before, operation_id, revision, ordinal, edition, pool, priority, business_key, idempotency_key, source_version, event_id, via, owner, reason, corrected_by, payload_hash, after, payload, erased_at) FROM stdin;
1	2024-01-09 13:05:06.029675+00	\N	2	1	0	0	live	0	payment-verified	payment-verified:books:payment:v1	\N	\N	sql	\N	\N	\N	\\x5d9a8010c6e46e78dc53e0f92873e4a38bfc938f1f0ae78705fdb7b4ef339023	\N	{"total": "10.00"}	\N
2	2024-01-09 13:05:06.138842+00	\N	2	1	0	0	live	0	payment-failed	payment-failed:books:payment:v1	\N	\N	sql	\N	\N	\N	\\x5d9a8010c6e46e78dc53e0f92873e4a38bfc938f1f0ae78705fdb7b4ef339023	\N	{"total": "10.00"}	\N
3	2024-01-09 13:05:06.263901+00	\N	2	1	0	0	live	0	payment-rejected	payment-rejected:books:payment:v1	\N	\N	sql	\N	\N	\N	\\x5d9a8010c6e46e78dc53e0f92873e4a38bfc938f1f0ae78705fdb7b4ef339023	\N	{"total": "10.00"}	\N
4	2024-01-09 13:05:06.309259+00	\N	2	1	0	0	live	0	payment-unreleased	payment-unreleased:books:payment:v1	\N	\N	sql	\N	\N	\N	\\x8bcb9b7c172a4e3fb017726ba76b28e9ba497562b3c4b1da98a75a809f737d7d	\N	{"total": "900.00"}	\N
5	2024-01-09 13:05:06.348137+00	\N	2	1	0	0	live	0	payment-cancelled	payment-cancelled:books:payment:v1	\N	\N	sql	\N	\N	\N	\\x8bcb9b7c172a4e3fb017726ba76b28e9ba497562b3c4b1da98a75a809f737d7d	\N	{"total": "900.00"}	\N
7	2024-01-09 13:05:06.505384+00	\N	1	1	0	0	live	0	order-outcome-unknown	order-outcome-unknown:books:invoice:v1	\N	first-order-outcome-unknown	webhook of books:orders	\N	\N	\N	\\x1bb3e8655ffdff6d558fd4e4ed354f04e5c1ba7714c634675eaed8c8aeafca1a	\N	{"vat": "21", "date": "2020-01-15T12:00:00Z", "total": "10.00"}	\N
8	2024-01-09 13:05:06.748156+00	\N	1	1	0	0	live	0	order-notice-open	order-notice-open:books:invoice:v1	\N	first-order-notice-open	webhook of books:orders	\N	\N	\N	\\x1bb3e8655ffdff6d558fd4e4ed354f04e5c1ba7714c634675eaed8c8aeafca1a	\N	{"vat": "21", "date": "2020-01-15T12:00:00Z", "total": "10.00"}	\N
9	2024-01-09 13:05:06.851818+00	\N	1	1	0	0	live	0	order-notice-dismissed	order-notice-dismissed:books:invoice:v1	\N	first-order-notice-dismissed	webhook of books:orders	\N	\N	\N	\\x1bb3e8655ffdff6d558fd4e4ed354f04e5c1ba7714c634675eaed8c8aeafca1a	\N	{"vat": "21", "date": "2020-01-15T12:00:00Z", "total": "10.00"}	\N
10	2024-01-09 13:05:06.965616+00	\N	1	1	0	0	live	0	order-difference-open	order-difference-open:books:invoice:v1	\N	first-order-difference-open	webhook of books:orders	\N	\N	\N	\\x1bb3e8655ffdff6d558fd4e4ed354f04e5c1ba7714c634675eaed8c8aeafca1a	\N	{"vat": "21", "date": "2020-01-15T12:00:00Z", "total": "10.00"}	\N
11	2024-01-09 13:05:07.09418+00	\N	1	1	0	0	live	0	order-difference-accepted	order-difference-accepted:books:invoice:v1	\N	first-order-difference-accepted	webhook of books:orders	\N	\N	\N	\\x1bb3e8655ffdff6d558fd4e4ed354f04e5c1ba7714c634675eaed8c8aeafca1a	\N	{"vat": "21", "date": "2020-01-15T12:00:00Z", "total": "10.00"}	\N
12	2024-01-09 13:05:07.822436+00	\N	2	1	0	0	live	0	payment-unconfirmed-stored	payment-unconfirmed-stored:books:payment:v1	\N	\N	sql	\N	\N	\N	\\x5d9a8010c6e46e78dc53e0f92873e4a38bfc938f1f0ae78705fdb7b4ef339023	\N	{"total": "10.00"}	\N
13	2024-01-09 13:05:07.845052+00	\N	2	1	0	0	live	0	payment-unconfirmed-lost	payment-unconfirmed-lost:books:payment:v1	\N	\N	sql	\N	\N	\N	\\x5d9a8010c6e46e78dc53e0f92873e4a38bfc938f1f0ae78705fdb7b4ef339023	\N	{"total": "10.00"}	\N
14	2024-01-09 13:05:07.873954+00	\N	2	1	0	0	backfill	0	payment-processing	payment-processing:books:payment:v1	\N	\N	sql	\N	\N	\N	\\x5d9a8010c6e46e78dc53e0f92873e4a38bfc938f1f0ae78705fdb7b4ef339023	\N	{"total": "10.00"}	\N
15	2024-01-09 13:05:07.978795+00	\N	2	1	0	0	backfill	0	payment-queued	payment-queued:books:payment:v1	\N	\N	sql	\N	\N	\N	\\x5d9a8010c6e46e78dc53e0f92873e4a38bfc938f1f0ae78705fdb7b4ef339023	\N	{"total": "10.00"}	\N
16	2024-01-09 13:05:07.998913+00	\N	2	1	0	0	live	0	payment-received	payment-received:books:payment:v1	\N	\N	sql	\N	\N	\N	\\x5d9a8010c6e46e78dc53e0f92873e4a38bfc938f1f0ae78705fdb7b4ef339023	[{"operation": "books:payment", "business_key": "payment-queued"}]	{"total": "10.00"}	\N
17	2024-01-09 13:05:08.029595+00	\N	2	1	0	0	live	0	payment-retry-wait	payment-retry-wait:books:payment:v1	\N	\N	sql	\N	\N	\N	\\x5d9a8010c6e46e78dc53e0f92873e4a38bfc938f1f0ae78705fdb7b4ef339023	\N	{"total": "10.00"}	\N
\.

COPY sluis.batches (leader, mark, members, request, body) FROM stdin;
\.

COPY sluis.bulk_lines (run_id, number, id, parent, line) FROM stdin;
\.

COPY sluis.conflicts (id, action_id, business_key, owner, cause, link, reconciliation, opened_at, note, source_version, payload, fingerprint, closed_at, closed_by, why) FROM stdin;
1	1	\N	\N	conflict	\N	\N	2024-01-09 13:05:06.458451+00	it was offered again with values that would change the request	\N	{"total": "11.00"}	\\xeb99f72b6e9bf525c002d1e54242b7601fd5543d2ef719216e6ec21cfc93017b	\N	\N	\N
2	\N	order-notice-open	finance	dispute	\N	\N	2024-01-09 13:05:06.768482+00	the customer disputes this order	\N	\N	\\x1720fe72463cbd3fbf214a461cc22be8249853f8bcd90459c44812dbe2369f03	\N	\N	\N
5	\N	order-difference-open	finance	unexplained	\N	invoices	2024-01-09 13:05:07.640789+00	the target has another amount than was booked	\N	{"key": "order-difference-open", "run": 1, "note": "the target has another amount than was booked", "time": "2020-01-15T12:00:00Z", "cause": "unexplained", "found": "different", "state": "verified", "values": [{"ours": "10.00", "field": "amount", "agrees": false, "theirs": "9.00"}, {"ours": "EUR", "field": "currency", "agrees": true, "theirs": "EUR"}], "accepted": null, "standing": "unresolved", "target_ids": ["496082000000000004"]}	\\xd11691339330f7b34ee379420dcf62deca9862a5de97b8410d3a6e3675ec5256	\N	\N	\N
3	\N	order-notice-dismissed	finance	dispute	\N	\N	2024-01-09 13:05:06.864629+00	the customer disputes this order	\N	\N	\\xcbca6599e768918e67b76edea358e23bb5b3fd76afb2d62ddd605acfeafe25f9	2024-01-09 13:05:07.715145+00	operator (command line)	the dispute was withdrawn
4	\N	order-difference-accepted	finance	unexplained	\N	invoices	2024-01-09 13:05:07.640746+00	the target has another amount than was booked	\N	{"key": "order-difference-accepted", "run": 1, "note": "the target has another amount than was booked", "time": "2020-01-15T12:00:00Z", "cause": "unexplained", "found": "different", "state": "verified", "values": [{"ours": "10.00", "field": "amount", "agrees": false, "theirs": "9.00"}, {"ours": "EUR", "field": "currency", "agrees": true, "theirs": "EUR"}], "accepted": null, "standing": "unresolved", "target_ids": ["496082000000000005"]}	\\x0cecc2e7d0b96bc00d0a5748a3a21f04c113efff130a5b3bf043e2e1d6769003	2024-01-09 13:05:07.772225+00	operator (command line)	a discount
\.

COPY sluis.decisions (id, at, author, way, why, item, business_key, action_id, payload_hash, waited, remark) FROM stdin;
1	2024-01-09 13:05:06.420316+00	operator (command line)	cancel	entered by mistake	action-5	payment-cancelled	5	\\x8bcb9b7c172a4e3fb017726ba76b28e9ba497562b3c4b1da98a75a809f737d7d	00:00:00.054512	\N
2	2024-01-09 13:05:07.717503+00	operator (command line)	keep	the dispute was withdrawn	notice-3	order-notice-dismissed	\N	\N	00:00:00.840781	\N
3	2024-01-09 13:05:07.774318+00	operator (command line)	keep	a discount	difference-4	order-difference-accepted	\N	\N	00:00:00.124962	\N
\.

COPY sluis.deliveries (action_id, at, via, event_id, source_version, payload_hash, outcome, former_version, former_payload) FROM stdin;
1	2024-01-09 13:05:06.458845+00	sql	\N	\N	\\xeb99f72b6e9bf525c002d1e54242b7601fd5543d2ef719216e6ec21cfc93017b	conflict	\N	\N
\.

COPY sluis.findings (run_id, key, standing, fingerprint, finding) FROM stdin;
1	order-difference-accepted	unresolved	\\x0cecc2e7d0b96bc00d0a5748a3a21f04c113efff130a5b3bf043e2e1d6769003	{"key": "order-difference-accepted", "note": "the target has another amount than was booked", "time": "2020-01-15T12:00:00Z", "cause": "unexplained", "found": "different", "state": "verified", "values": [{"ours": "10.00", "field": "amount", "agrees": false, "theirs": "9.00"}, {"ours": "EUR", "field": "currency", "agrees": true, "theirs": "EUR"}], "accepted": null, "standing": "unresolved", "target_ids": ["496082000000000005"]}
1	order-difference-open	unresolved	\\xd11691339330f7b34ee379420dcf62deca9862a5de97b8410d3a6e3675ec5256	{"key": "order-difference-open", "note": "the target has another amount than was booked", "time": "2020-01-15T12:00:00Z", "cause": "unexplained", "found": "different", "state": "verified", "values": [{"ours": "10.00", "field": "amount", "agrees": false, "theirs": "9.00"}, {"ours": "EUR", "field": "currency", "agrees": true, "theirs": "EUR"}], "accepted": null, "standing": "unresolved", "target_ids": ["496082000000000004"]}
1	order-outcome-unknown	open	\\xa533600131a977d05d5267d2b0a5392c7791984db03af52cfb99b35e6f92599c	{"key": "order-outcome-unknown", "note": "it may or may not have been carried out", "time": "2020-01-15T12:00:00Z", "cause": "unknown_write", "found": "source_only", "state": "needs_review", "values": [{"ours": "10.00", "field": "amount", "agrees": false, "theirs": null}, {"ours": "EUR", "field": "currency", "agrees": false, "theirs": null}], "accepted": null, "standing": "open", "target_ids": []}
1	order-unmapped	open	\\xe2cf7467daa096d9b72d2abb03091486f278401da7399f0b00e0a50f54f3e2e6	{"key": "order-unmapped", "note": "its record does not fit its flow", "time": "2020-01-15T12:00:00Z", "cause": "invalid_record", "found": "source_only", "state": null, "values": [{"ours": "10.00", "field": "amount", "agrees": false, "theirs": null}, {"ours": "EUR", "field": "currency", "agrees": false, "theirs": null}], "accepted": null, "standing": "open", "target_ids": []}
\.

COPY sluis.grants (endpoint, generation, sealed, received_at, expires_at, forced, busy_until, problem) FROM stdin;
\.

COPY sluis.hold_events (hold_id, at, author, event) FROM stdin;
1	2024-01-09 13:05:07.958559+00	operator (command line)	held: month-end close
\.

COPY sluis.holds (id, scope, cause, evidence, author, placed_at, until, stage, members, lifted_at) FROM stdin;
1	{"pool": "backfill"}	paused	month-end close	operator (command line)	2024-01-09 13:05:07.958345+00	\N	0	{}	\N
\.

COPY sluis.home (whereabouts, recovering_since, recovered_at, alerted_until, purged_action, purged_record) FROM stdin;
cluster 7728422156447165778, timeline 00000001, database 5, table 16443	\N	\N	2024-01-09 13:05:05.919329+00	0	0
\.

COPY sluis.late_answers (action_id, mark, at, detail) FROM stdin;
\.

COPY sluis.listed (run_id, key, part) FROM stdin;
\.

COPY sluis.meters (key, state) FROM stdin;
endpoint books	{"permits":{"71642966-b43f-40b5-88bf-51e2102581b3":{"units":{"live":2,"backfill":1},"until":"2024-01-09T13:05:38.047769Z"}},"parked_until":"2024-01-09T14:05:08.092075Z","outcomes":{"success":19,"throttled":1,"transient":2,"unknown":1,"invalid":1},"watch":{"invalid_runs":{"books:payment":1},"throttles":[1,23],"stalled_since":"2024-01-09T13:05:08.046275Z"},"waits":{"sum":3600066,"counts":{"8":1,"16":1,"4194304":1}},"retries":{"sum":0,"counts":{"0":5}}}
\.

COPY sluis.migrations (version, description, installed_on, success, checksum, execution_time) FROM stdin;
1	tables	2024-01-09 13:05:05.764953+00	t	\\x7e3b4bace7ac011919b56ee7841da597a6e95075dd1f05f75cca3fbedfdeeb0deddbd1e1319451f78dab7f3dc5c04fe1	72642431
2	views	2024-01-09 13:05:05.838404+00	t	\\x7425084d7c9d64dd9fb47d80acb34714e3d29dcd4cbc8258fad6bfa986049638baaaf71368051210d3b0ee8215195653	4155388
3	intake	2024-01-09 13:05:05.842923+00	t	\\x785a3379d7f9b9b038f5e4783b7d2b7b0150c137efb807dbd66ccfb790288689aa105181774ea8cc29e3822e6a196c90	7730169
4	outcomes	2024-01-09 13:05:05.851051+00	t	\\xdfaad5be1b3711b14812f91038abf76a6daeafeb599b3a9354a4bfb60aaa07ee5688bc70dc237ee437660a7a64148de3	3048857
5	sources	2024-01-09 13:05:05.854411+00	t	\\xcfdcf8b9e0df96164fb68aabf7b519383febd80be84fbae822980f35959621c9abd6b70f376977c3ca9a8d9adcb43f6f	37704534
6	review	2024-01-09 13:05:05.892591+00	t	\\x8886410f183ed561c96c24ef5d29c2e464ed61468d65d258abc8a157ad4e25514b82fd244d739965628cb7f092127e97	13578385
7	reconciliations	2024-01-09 13:05:05.90662+00	t	\\x7a5892c081721e7cf21a15e04ddbbb72a1da3ddaeef1a89924185e822d14432d916eb1ea7e05f5f408a96e1563d2b67a	12348164
8	upkeep	2024-01-09 13:05:05.919329+00	t	\\x165554005c1eeab797fba8c6fd18bf4c5fcb499664b5aca03d2c548c9ee4cf9195544edc12073e3259d4357c786c109b	4173242
9	rounds	2024-01-09 13:05:05.923816+00	t	\\xbf12c9b6515377a37b8af4e942088695155617305b4e8c2b1c7b2a07ee0b9a10f2a2a4a48d2278613a04b297d31d9d99	575177
\.

COPY sluis.news (id, last, action_ids, seqs) FROM stdin;
1	\N	{1}	{4}
2	\N	{2}	{4}
3	\N	{3}	{2}
4	\N	{4}	{1}
5	\N	{5}	{1}
6	\N	{5}	{2}
7	\N	{7}	{8}
8	\N	{8}	{4}
9	\N	{9}	{4}
10	\N	{10}	{4}
11	\N	{11}	{4}
\.

COPY sluis.operations (id, name, reads, sets_value, takes_backfill, owner, review_within, destination, former_names, callback) FROM stdin;
1	books:invoice	{"payload": {"vat": true, "date": true, "total": true}, "target_id": true, "business_key": true}	f	t	finance	24:00:00	POST PROVIDER/invoices 	{}	\N
2	books:payment	{"payload": {"total": true}, "target_id": true, "business_key": true}	f	t	finance	24:00:00	POST PROVIDER/payments 	{}	\N
\.

COPY sluis.pages (run_id, number, at, cursor, first_key, last_key, answer_hash, count) FROM stdin;
\.

COPY sluis.queue (action_id, since, wake_at, waits_for, leased_by, operation_id, pool, track, state, seq, edition, attempts, first_mark, priority, in_doubt, may_exist, awaited, reason, target_id, memory, later_version, later_differs) FROM stdin;
2	2024-01-09 13:05:06.180366+00	infinity	\N	\N	2	live	write	failed	4	0	2	1	0	f	f	f	attempts_exhausted	\N	{"waits":2,"age":{"secs":0,"nanos":36565000},"later_mark":3,"lookup_hash":"9827af2af627bb31"}	\N	\N
3	2024-01-09 13:05:06.280271+00	infinity	\N	\N	2	live	write	rejected	2	0	1	1	0	f	f	f	invalid	\N	{"lookup_hash":"8aa59da0c3fd3363"}	\N	\N
4	2024-01-09 13:05:06.31698+00	infinity	\N	\N	2	live	write	needs_review	1	0	0	\N	0	f	f	f	release_required	\N	\N	\N	\N
12	2024-01-09 13:05:07.829958+00	2024-01-09 13:05:37.829958+00	\N	71642966-b43f-40b5-88bf-51e2102581b3	2	live	proof	write_unconfirmed	1	0	1	1	0	f	f	f	\N	\N	{"lookup_hash":"fe3ede0ab624912b"}	\N	\N
13	2024-01-09 13:05:07.855685+00	2024-01-09 13:05:37.855685+00	\N	71642966-b43f-40b5-88bf-51e2102581b3	2	live	proof	write_unconfirmed	1	0	1	1	0	f	f	f	\N	\N	{"lookup_hash":"c93d40561b2ba7a9"}	\N	\N
7	2024-01-09 13:05:06.643694+00	2024-01-09 13:05:10.330328+00	\N	\N	1	live	recheck	needs_review	16	0	1	1	0	t	t	f	outcome_unknown	\N	{"step":"look_up","waits":3,"age":{"secs":0,"nanos":25350000},"lookup_hash":"9dd842444bf07b16","doubt":{"only_mark":1,"ended":"2024-01-09T13:05:06.535899Z","absent":true,"released":false}}	\N	\N
14	2024-01-09 13:05:07.883938+00	2024-01-09 13:05:37.883938+00	\N	71642966-b43f-40b5-88bf-51e2102581b3	2	backfill	write	processing	1	0	0	\N	0	f	f	f	\N	\N	{"step":"look_up","search":{"began":"2024-01-09T13:05:07.883938Z","lookup":0,"pages":0,"next":null,"previous":null,"hits":[],"saw_lookalike":false}}	\N	\N
15	2024-01-09 13:05:07.978795+00	\N	\N	\N	2	backfill	write	queued	0	0	0	\N	0	f	f	t	\N	\N	\N	\N	\N
16	2024-01-09 13:05:07.998913+00	2024-01-10 13:05:07.998913+00	15	\N	2	live	turn	received	1	0	0	\N	0	f	f	f	awaits_predecessor	\N	\N	\N	\N
17	2024-01-09 13:05:08.046324+00	2024-01-09 14:05:08.092275+00	\N	\N	2	live	write	retry_wait	2	0	0	1	0	f	f	f	throttled	\N	{"waits":1,"lookup_hash":"500a382e126e3520"}	\N	\N
\.

COPY sluis.reconciliations (id, name, occasion, since, until, time_zone, batch, released, hold_id, author, state, due_at, ended_at, problem, report, is_purged) FROM stdin;
1	invoices	command	2020-01-01 00:00:00+00	2020-02-01 00:00:00+00	UTC	\N	{}	\N	operator (command line)	does_not_close	2024-01-09 13:05:07.248867+00	2024-01-09 13:05:07.640635+00	\N	{"counts":{"source_records":6,"actions":5,"target_records":4,"rejections":0,"of_other_windows":0,"unseen":0},"keys":{"equal":2,"source_only":2,"different":2},"causes":{"invalid_record":1,"unknown_write":1,"unexplained":2},"standings":{"unresolved":2,"open":2},"totals":[{"currency":"EUR","measure":"amount","source":"60.00","ledger":"40.00","target":"38.00","explained":"-20.00","unexplained":"-2.00"},{"currency":"EUR","measure":"count","source":"6","ledger":"4","target":"4","explained":"-2","unexplained":"0"}],"off_balance":2}	f
\.

COPY sluis.records (id, source, received_at, via, event_id, run_id, pool, fingerprint, form, body, state, due_at, failures, business_key, source_version, source_time, owner, note) FROM stdin;
1	books:orders	2024-01-09 13:05:06.504088+00	webhook	first-order-outcome-unknown	\N	live	\\x7a6a8406a505d00d2061d40ce7acfb676f19d87933a3a985668b1de01db3e774	webhook	\\x7b226964223a20226f726465722d6f7574636f6d652d756e6b6e6f776e222c2022746f74616c223a202231302e3030222c202264617465223a2022323032302d30312d31355431323a30303a30305a222c2022636f756e747279223a20224e4c222c20226469737075746564223a2066616c73657d	mapped	2024-01-09 13:05:06.505384+00	0	order-outcome-unknown	\N	2020-01-15 12:00:00+00	finance	\N
2	books:orders	2024-01-09 13:05:06.701033+00	webhook	first-order-unmapped	\N	live	\\x22413998a4ac7c0e3c8811fd08889f86095b836d368e8ee94c9f4040b85368ee	webhook	\\x7b226964223a20226f726465722d756e6d6170706564222c2022746f74616c223a202231302e3030222c202264617465223a2022323032302d30312d31355431323a30303a30305a222c2022636f756e747279223a20224245222c20226469737075746564223a2066616c73657d	stuck	2024-01-09 13:05:06.706503+00	0	order-unmapped	\N	2020-01-15 12:00:00+00	finance	flow orders, step invoice: `tables.vat["BE"]` is undefined
3	books:orders	2024-01-09 13:05:06.74655+00	webhook	first-order-notice-open	\N	live	\\xffa962252cca5b75cd85d7eecf0b0d8ac5ac1c84fc75dfda00446b49a95e4d3c	webhook	\\x7b226964223a20226f726465722d6e6f746963652d6f70656e222c2022746f74616c223a202231302e3030222c202264617465223a2022323032302d30312d31355431323a30303a30305a222c2022636f756e747279223a20224e4c222c20226469737075746564223a20747275657d	mapped	2024-01-09 13:05:06.748156+00	0	order-notice-open	\N	2020-01-15 12:00:00+00	finance	\N
4	books:orders	2024-01-09 13:05:06.849631+00	webhook	first-order-notice-dismissed	\N	live	\\x40039532e5a374dcb7f2980d12dc4bcb71305d4971aeb36d3ec24576c08b133a	webhook	\\x7b226964223a20226f726465722d6e6f746963652d6469736d6973736564222c2022746f74616c223a202231302e3030222c202264617465223a2022323032302d30312d31355431323a30303a30305a222c2022636f756e747279223a20224e4c222c20226469737075746564223a20747275657d	mapped	2024-01-09 13:05:06.851818+00	0	order-notice-dismissed	\N	2020-01-15 12:00:00+00	finance	\N
5	books:orders	2024-01-09 13:05:06.955965+00	webhook	first-order-difference-open	\N	live	\\x5e8410484be4298c8d142458b4ed4ef75caceea52f2b77bede01169db8ceb82d	webhook	\\x7b226964223a20226f726465722d646966666572656e63652d6f70656e222c2022746f74616c223a202231302e3030222c202264617465223a2022323032302d30312d31355431323a30303a30305a222c2022636f756e747279223a20224e4c222c20226469737075746564223a2066616c73657d	mapped	2024-01-09 13:05:06.965616+00	0	order-difference-open	\N	2020-01-15 12:00:00+00	finance	\N
6	books:orders	2024-01-09 13:05:07.092561+00	webhook	first-order-difference-accepted	\N	live	\\x22780cc2aed91554b39e5541113e36f2f570dfa6e6432d315f18d5b6d9526eea	webhook	\\x7b226964223a20226f726465722d646966666572656e63652d6163636570746564222c2022746f74616c223a202231302e3030222c202264617465223a2022323032302d30312d31355431323a30303a30305a222c2022636f756e747279223a20224e4c222c20226469737075746564223a2066616c73657d	mapped	2024-01-09 13:05:07.09418+00	0	order-difference-accepted	\N	2020-01-15 12:00:00+00	finance	\N
\.

COPY sluis.runs (id, source, kind, since, until, author, state, created_at, updated_at, due_at, in_hand, failures, pages, records, "position", problem) FROM stdin;
\.

COPY sluis.samples (at, figures) FROM stdin;
2024-01-09 13:05:05+00	{"at":"2024-01-09T13:05:05.983946Z","live":0,"backfill":0,"in_review":0,"used":{},"requests":{"books":[0,0]}}
\.

COPY sluis.sessions (hash, token_id, is_link, expires_at) FROM stdin;
\.

COPY sluis.tokens (id, name, roles, hash, created_at, revoked_at) FROM stdin;
\.

COPY sluis.transitions (action_id, at, seq, attempts, state, passed, reason, target_id, detail, body) FROM stdin;
1	2024-01-09 13:05:06.037702+00	1	1	write_unconfirmed	processing	\N	\N	{"request":{"method":"POST","path":"/payments","headers":[["content-type","application/json"]]}}	\\x7b227265666572656e6365223a227061796d656e742d7665726966696564222c22746f74616c223a2231302e3030227d
1	2024-01-09 13:05:06.06011+00	2	1	write_unconfirmed	\N	awaiting_proof	496082000000000001	{"answer":{"status":201,"class":"success","body":"{\\"id\\":496082000000000001,\\"reference\\":\\"payment-verified\\",\\"total\\":\\"10.00\\"}"}}	\N
1	2024-01-09 13:05:06.063676+00	4	1	verified	\N	read_back	496082000000000001	{"request":{"method":"GET","path":"/payments/496082000000000001"},"answer":{"status":200,"class":"success","body":"{\\"id\\":496082000000000001,\\"reference\\":\\"payment-verified\\",\\"total\\":\\"10.00\\"}"}}	\\x
2	2024-01-09 13:05:06.147389+00	1	1	write_unconfirmed	processing	\N	\N	{"request":{"method":"POST","path":"/payments","headers":[["content-type","application/json"]]}}	\\x7b227265666572656e6365223a227061796d656e742d6661696c6564222c22746f74616c223a2231302e3030227d
2	2024-01-09 13:05:06.161192+00	2	1	retry_wait	\N	unreachable	\N	{"answer":{"status":503,"class":"transient"},"wait":{"millis":7,"source":"backoff","ceiling_millis":200}}	\N
2	2024-01-09 13:05:06.168492+00	3	2	write_unconfirmed	processing	\N	\N	\N	\N
2	2024-01-09 13:05:06.180366+00	4	2	failed	\N	attempts_exhausted	\N	{"answer":{"status":503,"class":"transient"}}	\N
3	2024-01-09 13:05:06.271759+00	1	1	write_unconfirmed	processing	\N	\N	{"request":{"method":"POST","path":"/payments","headers":[["content-type","application/json"]]}}	\\x7b227265666572656e6365223a227061796d656e742d72656a6563746564222c22746f74616c223a2231302e3030227d
3	2024-01-09 13:05:06.280271+00	2	1	rejected	\N	invalid	\N	{"answer":{"status":422,"class":"invalid"}}	\N
4	2024-01-09 13:05:06.31698+00	1	0	needs_review	processing	release_required	\N	{"note":"its amount is above 500"}	\N
5	2024-01-09 13:05:06.355312+00	1	0	needs_review	processing	release_required	\N	{"note":"its amount is above 500"}	\N
5	2024-01-09 13:05:06.413414+00	2	0	cancelled	\N	decided	\N	{"note":"entered by mistake","author":"operator (command line)"}	\N
7	2024-01-09 13:05:06.523549+00	1	1	write_unconfirmed	processing	\N	\N	{"request":{"method":"POST","path":"/invoices","headers":[["content-type","application/json"]]}}	\\x7b2264617465223a22323032302d30312d31355431323a30303a30305a222c227265666572656e6365223a226f726465722d6f7574636f6d652d756e6b6e6f776e222c22746f74616c223a2231302e3030222c22766174223a223231227d
7	2024-01-09 13:05:06.535944+00	2	1	write_unconfirmed	\N	outcome_unknown	\N	{"note":"no answer: connection closed before message completed","wait":{"millis":13,"source":"backoff","ceiling_millis":200}}	\N
7	2024-01-09 13:05:06.553112+00	4	1	write_unconfirmed	\N	outcome_unknown	\N	{"request":{"method":"GET","path":"/invoices?reference=order-outcome-unknown"},"answer":{"status":200,"class":"success","body":"{\\"data\\":[]}"},"note":"the lookup found nothing","wait":{"millis":30,"source":"backoff","ceiling_millis":200}}	\\x
7	2024-01-09 13:05:06.588401+00	6	1	write_unconfirmed	\N	outcome_unknown	\N	{"request":{"method":"GET","path":"/invoices?reference=order-outcome-unknown"},"answer":{"status":200,"class":"success","body":"{\\"data\\":[]}"},"note":"the lookup found nothing","wait":{"millis":48,"source":"settle","ceiling_millis":100}}	\\x
7	2024-01-09 13:05:06.643694+00	8	1	needs_review	\N	outcome_unknown	\N	{"request":{"method":"GET","path":"/invoices?reference=order-outcome-unknown"},"answer":{"status":200,"class":"success","body":"{\\"data\\":[]}"},"note":"the lookup found nothing; not sent again: the lookup does not show it, but `if_absent` is \\"review\\"","wait":{"millis":20,"source":"recheck","ceiling_millis":21600000}}	\\x
7	2024-01-09 13:05:06.684601+00	10	1	needs_review	\N	outcome_unknown	\N	{"request":{"method":"GET","path":"/invoices?reference=order-outcome-unknown"},"answer":{"status":200,"class":"success","body":"{\\"data\\":[]}"},"note":"the lookup found nothing","wait":{"millis":82,"source":"recheck","ceiling_millis":21600000}}	\\x
8	2024-01-09 13:05:06.772638+00	1	1	write_unconfirmed	processing	\N	\N	{"request":{"method":"POST","path":"/invoices","headers":[["content-type","application/json"]]}}	\\x7b2264617465223a22323032302d30312d31355431323a30303a30305a222c227265666572656e6365223a226f726465722d6e6f746963652d6f70656e222c22746f74616c223a2231302e3030222c22766174223a223231227d
7	2024-01-09 13:05:06.775259+00	12	1	needs_review	\N	outcome_unknown	\N	{"request":{"method":"GET","path":"/invoices?reference=order-outcome-unknown"},"answer":{"status":200,"class":"success","body":"{\\"data\\":[]}"},"note":"the lookup found nothing","wait":{"millis":264,"source":"recheck","ceiling_millis":21600000}}	\\x
8	2024-01-09 13:05:06.77723+00	2	1	write_unconfirmed	\N	awaiting_proof	496082000000000002	{"answer":{"status":201,"class":"success","body":"{\\"date\\":\\"2020-01-15T12:00:00Z\\",\\"id\\":496082000000000002,\\"reference\\":\\"order-notice-open\\",\\"total\\":\\"10.00\\",\\"vat\\":\\"21\\"}"}}	\N
8	2024-01-09 13:05:06.779791+00	4	1	verified	\N	read_back	496082000000000002	{"request":{"method":"GET","path":"/invoices/496082000000000002"},"answer":{"status":200,"class":"success","body":"{\\"date\\":\\"2020-01-15T12:00:00Z\\",\\"id\\":496082000000000002,\\"reference\\":\\"order-notice-open\\",\\"total\\":\\"10.00\\",\\"vat\\":\\"21\\"}"}}	\\x
9	2024-01-09 13:05:06.87077+00	1	1	write_unconfirmed	processing	\N	\N	{"request":{"method":"POST","path":"/invoices","headers":[["content-type","application/json"]]}}	\\x7b2264617465223a22323032302d30312d31355431323a30303a30305a222c227265666572656e6365223a226f726465722d6e6f746963652d6469736d6973736564222c22746f74616c223a2231302e3030222c22766174223a223231227d
9	2024-01-09 13:05:06.874793+00	2	1	write_unconfirmed	\N	awaiting_proof	496082000000000003	{"answer":{"status":201,"class":"success","body":"{\\"date\\":\\"2020-01-15T12:00:00Z\\",\\"id\\":496082000000000003,\\"reference\\":\\"order-notice-dismissed\\",\\"total\\":\\"10.00\\",\\"vat\\":\\"21\\"}"}}	\N
9	2024-01-09 13:05:06.87786+00	4	1	verified	\N	read_back	496082000000000003	{"request":{"method":"GET","path":"/invoices/496082000000000003"},"answer":{"status":200,"class":"success","body":"{\\"date\\":\\"2020-01-15T12:00:00Z\\",\\"id\\":496082000000000003,\\"reference\\":\\"order-notice-dismissed\\",\\"total\\":\\"10.00\\",\\"vat\\":\\"21\\"}"}}	\\x
10	2024-01-09 13:05:06.976047+00	1	1	write_unconfirmed	processing	\N	\N	{"request":{"method":"POST","path":"/invoices","headers":[["content-type","application/json"]]}}	\\x7b2264617465223a22323032302d30312d31355431323a30303a30305a222c227265666572656e6365223a226f726465722d646966666572656e63652d6f70656e222c22746f74616c223a2231302e3030222c22766174223a223231227d
10	2024-01-09 13:05:06.98508+00	2	1	write_unconfirmed	\N	awaiting_proof	496082000000000004	{"answer":{"status":201,"class":"success","body":"{\\"date\\":\\"2020-01-15T12:00:00Z\\",\\"id\\":496082000000000004,\\"reference\\":\\"order-difference-open\\",\\"total\\":\\"10.00\\",\\"vat\\":\\"21\\"}"}}	\N
10	2024-01-09 13:05:06.990399+00	4	1	verified	\N	read_back	496082000000000004	{"request":{"method":"GET","path":"/invoices/496082000000000004"},"answer":{"status":200,"class":"success","body":"{\\"date\\":\\"2020-01-15T12:00:00Z\\",\\"id\\":496082000000000004,\\"reference\\":\\"order-difference-open\\",\\"total\\":\\"10.00\\",\\"vat\\":\\"21\\"}"}}	\\x
7	2024-01-09 13:05:07.048863+00	14	1	needs_review	\N	outcome_unknown	\N	{"request":{"method":"GET","path":"/invoices?reference=order-outcome-unknown"},"answer":{"status":200,"class":"success","body":"{\\"data\\":[]}"},"note":"the lookup found nothing","wait":{"millis":811,"source":"recheck","ceiling_millis":21600000}}	\\x
11	2024-01-09 13:05:07.111208+00	1	1	write_unconfirmed	processing	\N	\N	{"request":{"method":"POST","path":"/invoices","headers":[["content-type","application/json"]]}}	\\x7b2264617465223a22323032302d30312d31355431323a30303a30305a222c227265666572656e6365223a226f726465722d646966666572656e63652d6163636570746564222c22746f74616c223a2231302e3030222c22766174223a223231227d
11	2024-01-09 13:05:07.115838+00	2	1	write_unconfirmed	\N	awaiting_proof	496082000000000005	{"answer":{"status":201,"class":"success","body":"{\\"date\\":\\"2020-01-15T12:00:00Z\\",\\"id\\":496082000000000005,\\"reference\\":\\"order-difference-accepted\\",\\"total\\":\\"10.00\\",\\"vat\\":\\"21\\"}"}}	\N
11	2024-01-09 13:05:07.124469+00	4	1	verified	\N	read_back	496082000000000005	{"request":{"method":"GET","path":"/invoices/496082000000000005"},"answer":{"status":200,"class":"success","body":"{\\"date\\":\\"2020-01-15T12:00:00Z\\",\\"id\\":496082000000000005,\\"reference\\":\\"order-difference-accepted\\",\\"total\\":\\"10.00\\",\\"vat\\":\\"21\\"}"}}	\\x
12	2024-01-09 13:05:07.829958+00	1	1	write_unconfirmed	processing	\N	\N	{"request":{"method":"POST","path":"/payments","headers":[["content-type","application/json"]]}}	\\x7b227265666572656e6365223a227061796d656e742d756e636f6e6669726d65642d73746f726564222c22746f74616c223a2231302e3030227d
13	2024-01-09 13:05:07.855685+00	1	1	write_unconfirmed	processing	\N	\N	{"request":{"method":"POST","path":"/payments","headers":[["content-type","application/json"]]}}	\\x7b227265666572656e6365223a227061796d656e742d756e636f6e6669726d65642d6c6f7374222c22746f74616c223a2231302e3030227d
7	2024-01-09 13:05:07.872328+00	16	1	needs_review	\N	outcome_unknown	\N	{"request":{"method":"GET","path":"/invoices?reference=order-outcome-unknown"},"answer":{"status":200,"class":"success","body":"{\\"data\\":[]}"},"note":"the lookup found nothing","wait":{"millis":2458,"source":"recheck","ceiling_millis":21600000}}	\\x
14	2024-01-09 13:05:07.883938+00	1	0	processing	\N	\N	\N	\N	\N
16	2024-01-09 13:05:08.00673+00	1	0	received	\N	awaits_predecessor	\N	{"note":"books:payment for payment-queued is queued"}	\N
17	2024-01-09 13:05:08.03703+00	1	1	write_unconfirmed	processing	\N	\N	{"request":{"method":"POST","path":"/payments","headers":[["content-type","application/json"]]}}	\\x7b227265666572656e6365223a227061796d656e742d72657472792d77616974222c22746f74616c223a2231302e3030227d
17	2024-01-09 13:05:08.046324+00	2	0	retry_wait	\N	throttled	\N	{"answer":{"status":429,"class":"throttled","retry_after":"3600"},"wait":{"millis":3600046,"source":"provider","ceiling_millis":200}}	\N
\.

COPY sluis.wakes (blocker) FROM stdin;
\.

SELECT pg_catalog.setval('sluis.action_ids', 17, true);

SELECT pg_catalog.setval('sluis.conflicts_id_seq', 5, true);

SELECT pg_catalog.setval('sluis.decisions_id_seq', 3, true);

SELECT pg_catalog.setval('sluis.holds_id_seq', 1, true);

SELECT pg_catalog.setval('sluis.news_id_seq', 11, true);

SELECT pg_catalog.setval('sluis.operations_id_seq', 4, true);

SELECT pg_catalog.setval('sluis.reconciliations_id_seq', 1, true);

SELECT pg_catalog.setval('sluis.records_id_seq', 6, true);

SELECT pg_catalog.setval('sluis.runs_id_seq', 1, false);

SELECT pg_catalog.setval('sluis.tokens_id_seq', 1, false);

ALTER TABLE ONLY sluis.actions
    ADD CONSTRAINT actions_pkey PRIMARY KEY (id);

ALTER TABLE ONLY sluis.batches
    ADD CONSTRAINT batches_pkey PRIMARY KEY (leader, mark);

ALTER TABLE ONLY sluis.bulk_lines
    ADD CONSTRAINT bulk_lines_pkey PRIMARY KEY (run_id, number);

ALTER TABLE ONLY sluis.conflicts
    ADD CONSTRAINT conflicts_action_id_fingerprint_key UNIQUE NULLS NOT DISTINCT (action_id, fingerprint);

ALTER TABLE ONLY sluis.conflicts
    ADD CONSTRAINT conflicts_pkey PRIMARY KEY (id);

ALTER TABLE ONLY sluis.decisions
    ADD CONSTRAINT decisions_pkey PRIMARY KEY (id);

ALTER TABLE ONLY sluis.findings
    ADD CONSTRAINT findings_pkey PRIMARY KEY (run_id, key);

ALTER TABLE ONLY sluis.grants
    ADD CONSTRAINT grants_pkey PRIMARY KEY (endpoint);

ALTER TABLE ONLY sluis.holds
    ADD CONSTRAINT holds_pkey PRIMARY KEY (id);

ALTER TABLE ONLY sluis.late_answers
    ADD CONSTRAINT late_answers_pkey PRIMARY KEY (action_id, mark);

ALTER TABLE ONLY sluis.listed
    ADD CONSTRAINT listed_pkey PRIMARY KEY (run_id, key);

ALTER TABLE ONLY sluis.meters
    ADD CONSTRAINT meters_pkey PRIMARY KEY (key);

ALTER TABLE ONLY sluis.migrations
    ADD CONSTRAINT migrations_pkey PRIMARY KEY (version);

ALTER TABLE ONLY sluis.news
    ADD CONSTRAINT news_last_key UNIQUE (last);

ALTER TABLE ONLY sluis.news
    ADD CONSTRAINT news_pkey PRIMARY KEY (id);

ALTER TABLE ONLY sluis.actions
    ADD CONSTRAINT one_action_per_key UNIQUE (business_key, operation_id, ordinal, revision);

ALTER TABLE ONLY sluis.operations
    ADD CONSTRAINT operations_name_key UNIQUE (name);

ALTER TABLE ONLY sluis.operations
    ADD CONSTRAINT operations_pkey PRIMARY KEY (id);

ALTER TABLE ONLY sluis.pages
    ADD CONSTRAINT pages_pkey PRIMARY KEY (run_id, number);

ALTER TABLE ONLY sluis.queue
    ADD CONSTRAINT queue_pkey PRIMARY KEY (action_id);

ALTER TABLE ONLY sluis.reconciliations
    ADD CONSTRAINT reconciliations_pkey PRIMARY KEY (id);

ALTER TABLE ONLY sluis.records
    ADD CONSTRAINT records_fingerprint_source_key UNIQUE (fingerprint, source);

ALTER TABLE ONLY sluis.records
    ADD CONSTRAINT records_pkey PRIMARY KEY (id);

ALTER TABLE ONLY sluis.runs
    ADD CONSTRAINT runs_pkey PRIMARY KEY (id);

ALTER TABLE ONLY sluis.samples
    ADD CONSTRAINT samples_pkey PRIMARY KEY (at);

ALTER TABLE ONLY sluis.sessions
    ADD CONSTRAINT sessions_pkey PRIMARY KEY (hash);

ALTER TABLE ONLY sluis.tokens
    ADD CONSTRAINT tokens_hash_key UNIQUE (hash);

ALTER TABLE ONLY sluis.tokens
    ADD CONSTRAINT tokens_pkey PRIMARY KEY (id);

ALTER TABLE ONLY sluis.transitions
    ADD CONSTRAINT transitions_pkey PRIMARY KEY (action_id, seq);

CREATE INDEX actions_by_age ON sluis.actions USING brin (created_at);

CREATE INDEX bulk_children ON sluis.bulk_lines USING btree (parent, run_id) WHERE (parent IS NOT NULL);

CREATE INDEX conflicts_of_key ON sluis.conflicts USING btree (business_key) WHERE (business_key IS NOT NULL);

CREATE INDEX conflicts_open ON sluis.conflicts USING btree (opened_at) WHERE (closed_at IS NULL);

CREATE INDEX decisions_of_key ON sluis.decisions USING btree (business_key);

CREATE INDEX deliveries_of_action ON sluis.deliveries USING btree (action_id);

CREATE UNIQUE INDEX one_hold_per_cause ON sluis.holds USING btree (scope, cause) WHERE (lifted_at IS NULL);

CREATE UNIQUE INDEX one_routine_at_a_time ON sluis.reconciliations USING btree (name, occasion) WHERE ((state = 'running'::text) AND (occasion = ANY (ARRAY['schedule'::text, 'release'::text])));

CREATE UNIQUE INDEX one_sweep_at_a_time ON sluis.runs USING btree (source) WHERE ((kind = 'sweep'::text) AND (state = 'running'::text));

CREATE UNIQUE INDEX one_token_per_name ON sluis.tokens USING btree (name) WHERE (revoked_at IS NULL);

CREATE INDEX operations_with_callback ON sluis.operations USING btree (id) WHERE (callback IS NOT NULL);

CREATE INDEX queue_proposals ON sluis.queue USING btree (operation_id, action_id) WHERE (reason = 'awaits_reconciliation'::text);

CREATE INDEX queue_ready ON sluis.queue USING btree (operation_id, pool, track, priority, action_id) WHERE (wake_at IS NULL);

CREATE INDEX queue_review ON sluis.queue USING btree (action_id) WHERE (state = ANY (ARRAY['needs_review'::sluis.state, 'failed'::sluis.state, 'rejected'::sluis.state]));

CREATE INDEX queue_targets ON sluis.queue USING btree (target_id) WHERE (target_id IS NOT NULL);

CREATE INDEX queue_timers ON sluis.queue USING btree (wake_at) WHERE (wake_at IS NOT NULL);

CREATE INDEX queue_waiters ON sluis.queue USING btree (waits_for) WHERE (waits_for IS NOT NULL);

CREATE INDEX reconciliations_of_hold ON sluis.reconciliations USING btree (hold_id) WHERE (hold_id IS NOT NULL);

CREATE INDEX reconciliations_of_name ON sluis.reconciliations USING btree (name, occasion, id);

CREATE INDEX reconciliations_running ON sluis.reconciliations USING btree (id) WHERE (state = 'running'::text);

CREATE INDEX records_latest ON sluis.records USING btree (source, received_at) WHERE ((run_id IS NULL) AND (form = 'webhook'::text));

CREATE INDEX records_new ON sluis.records USING btree (pool, id) WHERE (state = 'new'::text);

CREATE INDEX records_of_key ON sluis.records USING btree (business_key) WHERE (business_key IS NOT NULL);

CREATE INDEX records_of_run ON sluis.records USING btree (run_id, state) WHERE (state = ANY (ARRAY['new'::text, 'unread'::text, 'stuck'::text]));

CREATE INDEX records_stuck ON sluis.records USING btree (id) WHERE (state = 'stuck'::text);

CREATE INDEX records_unread ON sluis.records USING btree (source, pool, due_at) WHERE (state = 'unread'::text);

CREATE INDEX runs_backfills ON sluis.runs USING btree (id) WHERE (kind <> 'sweep'::text);

CREATE INDEX runs_of_source ON sluis.runs USING btree (source, kind, id);

CREATE INDEX runs_running ON sluis.runs USING btree (id) WHERE (state = 'running'::text);

CREATE INDEX transitions_targets ON sluis.transitions USING btree (target_id) WHERE ((state = 'verified'::sluis.state) AND (target_id IS NOT NULL));

CREATE INDEX transitions_without_effect ON sluis.transitions USING btree (state) WHERE ((state = 'cancelled'::sluis.state) OR (reason = ANY (ARRAY['acknowledged'::text, 'declined'::text, 'corrected'::text])));

CREATE TRIGGER append_only BEFORE DELETE OR UPDATE OR TRUNCATE ON sluis.decisions FOR EACH STATEMENT EXECUTE FUNCTION sluis.refuse_change();

ALTER TABLE ONLY sluis.hold_events
    ADD CONSTRAINT hold_events_hold_id_fkey FOREIGN KEY (hold_id) REFERENCES sluis.holds(id);

ALTER TABLE ONLY sluis.late_answers
    ADD CONSTRAINT late_answers_action_id_fkey FOREIGN KEY (action_id) REFERENCES sluis.actions(id);

ALTER TABLE ONLY sluis.sessions
    ADD CONSTRAINT sessions_token_id_fkey FOREIGN KEY (token_id) REFERENCES sluis.tokens(id);

