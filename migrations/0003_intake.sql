-- The rules of intake. SQL, HTTP and files all come through sluis.enqueue_many.

create type sluis.offer as (
    operation text,
    business_key text,
    payload jsonb,
    pool text,
    event_id text,
    source_version text,
    priority integer,
    not_before timestamptz,
    owner text,
    reason text,
    after jsonb,
    withdraw boolean,
    exists_as text
);

-- The outcome is created, known, replaced, outdated, conflict, withdrawn, too_late or imported.
create type sluis.receipt as (id bigint, outcome text);

-- Why an offer's `after` cannot be taken; null if it can.
create function sluis.after_refusal(offer sluis.offer) returns text language plpgsql stable as $$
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
end $$;

-- Why an offer cannot be taken; null if it can.
create function sluis.refusal(offer sluis.offer, operation sluis.operations, payload_bytes integer)
returns text language sql stable
return case
    when (operation).id is null then
        format('unknown operation %L; if it is new, run `sluis migrate` or reload the daemon',
            (offer).operation)
    when coalesce((offer).business_key, '') = '' then 'business_key is empty'
    when length((offer).business_key) > 400 then 'business_key is longer than 400 characters'
    when (offer).business_key ~ '[\u0001-\u001f\u007f]|^[ \u00a0\ufeff]|[ \u00a0]$' then
        'business_key has a control character, or a space at its start or end'
    when (offer).payload is null or jsonb_typeof((offer).payload) = 'null' then 'payload is missing'
    when jsonb_typeof((offer).payload) = 'string' and (offer).payload #>> '{}' like '{%}' then
        'payload is JSON inside a string; send the object itself'
    when payload_bytes > 1048576 then 'payload is larger than 1 MiB'
    when payload_bytes > 128 and jsonb_path_exists((offer).payload, 'strict $.**{65}') then
        'payload is nested deeper than 64 levels'
    when (offer).pool not in ('live', 'backfill') then 'pool is neither live nor backfill'
    when (offer).pool = 'backfill' and not (operation).takes_backfill then
        format('%s has no lookup, so a backfill would repeat what is already booked; '
            'add a lookup, or set backfill_without_lookup = true', (operation).name)
    when (offer).priority not between -100 and 100 then 'priority is not between -100 and 100'
    when (offer).not_before not between '1970-01-01Z' and '9000-01-01Z' then
        'not_before is not between the years 1970 and 9000'
    when greatest(length((offer).event_id), length((offer).source_version),
        length((offer).owner), length((offer).reason)) > 400 then
        'event_id, source_version, owner or reason is longer than 400 characters'
    when ((offer).withdraw or (offer).exists_as is not null) and (operation).sets_value then
        'a value is not withdrawn or imported; offer a newer version'
    when (offer).withdraw and (offer).exists_as is not null then 'give withdraw or exists_as, not both'
    when octet_length((offer).exists_as) not between 1 and 2000 then
        'exists_as is a target id of 1 to 2,000 bytes'
    when (offer).after is not null then sluis.after_refusal(offer)
end;

-- Where a version stands in its series. A version is a whole number or a time with an offset,
-- after an optional prefix without digits. Anything else has no order.
create function sluis.version_rank(version text, out series text, out rank numeric)
language plpgsql stable as $$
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
end $$;

-- 1 if `offered` is newer, -1 if older, 0 if the same; null if they cannot be compared.
create function sluis.compare_versions(offered text, held text) returns integer
language sql stable
return (
    select sign(a.rank - b.rank)
    from sluis.version_rank(offered) a, sluis.version_rank(held) b
    where a.series = b.series
);

-- The part of `value` that templates read.
create function sluis.project(value jsonb, reads jsonb) returns jsonb
language plpgsql immutable as $$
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

-- Stores the offers that are new, and gives each one's id, or null where more must be done.
create function sluis.admit(offers sluis.offer[], via text, ordinal integer) returns bigint[]
language plpgsql as $$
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

create function sluis.refuse(refusal text, n integer) returns void language plpgsql as $$
begin
    raise invalid_parameter_value using message = refusal, detail = format('offer %s', n);
end $$;

-- Gives an unmarked action a newer payload. False if it is marked, or found at the provider.
create function sluis.replace_payload(held sluis.actions, offer sluis.offer, hash bytea)
returns boolean language plpgsql as $$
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

-- Whether the templates read anything in `offer` that differs from what `held` has.
create function sluis.differs(held sluis.actions, offer sluis.offer, op sluis.operations)
returns boolean language sql immutable
return sluis.project(jsonb_build_object(
        'payload', (offer).payload, 'source_version', (offer).source_version), (op).reads)
    <> sluis.project(jsonb_build_object(
        'payload', (held).payload, 'source_version', (held).source_version), (op).reads);

-- Lets a check of the source know that a version was seen, and what came of it.
create function sluis.note_version(id bigint, version text, differs boolean) returns void
language sql
begin atomic
    update sluis.queue set later_version = version, later_differs = differs
    where action_id = id and version is not null
        and (sluis.compare_versions(version, later_version) < 0) is not true;
end;

-- Ends an open action that certainly has had no effect. False if it may have had one.
create function sluis.settle_unsent(id bigint, state sluis.state, reason text, target_id text)
returns boolean language plpgsql as $$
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

-- The outcome of an offer that withdraws its action, or says that the provider already holds it.
create function sluis.preempt(held sluis.actions, offer sluis.offer) returns text
language plpgsql as $$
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

-- An offer for an action that exists.
create function sluis.redeliver(held sluis.actions, offer sluis.offer, op sluis.operations, via text)
returns sluis.receipt language plpgsql as $$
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

-- An offer that sluis.admit left: a repeat, or a version of a value.
create function sluis.admit_one(offer sluis.offer, via text, n integer)
returns sluis.receipt language plpgsql as $$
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

-- NOTIFY takes a global lock at commit, so only one open transaction for each pool sends the hint.
-- Workers poll as well.
create function sluis.hint(pool text) returns void language plpgsql as $$
begin
    if pg_try_advisory_xact_lock(hashtext('sluis.hint'), hashtext(pool)) then
        perform pg_notify('sluis_work', '');
    end if;
end $$;

-- Takes all offers or none, and gives a receipt for each, in order.
create function sluis.enqueue_many(offers sluis.offer[], via text default 'sql')
returns setof sluis.receipt language plpgsql
set plan_cache_mode = force_generic_plan set jit = off as $$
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

-- The same for a JSON array of objects with the fields of sluis.offer.
create function sluis.enqueue_json(offers jsonb, via text default 'sql')
returns setof sluis.receipt language sql security definer set search_path = pg_catalog, pg_temp
begin atomic
    select * from sluis.enqueue_many(
        array(select offer from jsonb_populate_recordset(null::sluis.offer, offers) offer), via);
end;

create function sluis.enqueue(
    operation text,
    business_key text,
    payload jsonb,
    pool text default 'live',
    event_id text default null,
    source_version text default null,
    priority integer default 0,
    not_before timestamptz default null,
    owner text default null,
    reason text default null,
    after jsonb default null,
    withdraw boolean default null,
    exists_as text default null
) returns sluis.receipt language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    return (select receipt from sluis.enqueue_many(array[(
        operation, business_key, payload, pool, event_id, source_version, priority, not_before,
        owner, reason, after, withdraw, exists_as
    )::sluis.offer]) receipt);
end $$;

-- These two run with their owner's rights, so that a producer needs no other.
revoke execute on function sluis.enqueue, sluis.enqueue_json from public;
