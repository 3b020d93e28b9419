-- The entry points of intake. SQL, HTTP and file intake all call sluis.enqueue_many.

-- Inserts the new offers. Returns the id of each, or null if it needs sluis.resolve_duplicate.
create or replace function sluis.insert_actions(
    offers sluis.offer[], via text, ordinal integer
) returns bigint[] language plpgsql as $$
declare
    result record;
begin
    with offered as materialized (
        select
            offer_number, offer, op, nextval('sluis.action_ids') as id, sha256(payload_bytes) as payload_hash,
            sluis.validate_offer(offer, op, octet_length(payload_bytes)) as error
        from (
            select offer_number, offer, convert_to((offer).payload::text, 'UTF8') as payload_bytes
            from (select unnest(offers) as offer, generate_series(1, cardinality(offers)) as offer_number) o
            offset 0
        ) o
        left join sluis.operations op on op.name = (offer).operation
    ),
    inserted as (
        insert into sluis.actions as a (
            id, not_before, operation_id, ordinal, pool, priority, business_key, idempotency_key,
            source_version, event_id, via, owner, reason, payload_hash, payload, after
        )
        select
            id, (offer).not_before, (op).id, insert_actions.ordinal,
            coalesce((offer).pool, 'live')::sluis.pool, coalesce((offer).priority, 0),
            (offer).business_key,
            sluis.build_idempotency_key(
                (offer).business_key, (op).name, 1, (op).sets_value, (offer).source_version),
            nullif((offer).source_version, ''), (offer).event_id, insert_actions.via,
            nullif((offer).owner, ''), (offer).reason, payload_hash, (offer).payload,
            nullif((offer).after, '[]')
        from offered
        where error is null and (op).sets_value = (insert_actions.ordinal > 0)
        -- All callers insert in the same order, so that two calls cannot deadlock.
        order by (offer).business_key collate "C", (op).id, offer_number
        on conflict on constraint actions_unique_revision do nothing
        returning a.id, a.operation_id, a.pool, a.priority, a.not_before,
            a.ordinal > 0 or a.after is not null as has_dependencies
    ),
    queued as (
        insert into sluis.queue (action_id, operation_id, pool, priority, work_kind, state, wake_at)
        select
            id, operation_id, pool, priority,
            case when has_dependencies then 'turn' else 'write' end::sluis.work_kind,
            case when has_dependencies then 'received' else 'queued' end::sluis.state,
            case when not has_dependencies and not_before > now() then not_before end
        from inserted
    )
    select
        array_agg(
            case when (offer).withdraw is not true and (offer).exists_as is null
                and id in (select id from inserted) then id end
            order by offer_number
        ) as ids,
        min(offer_number) filter (where error is not null) as offer_number,
        (array_agg(error order by offer_number) filter (where error is not null))[1] as error
    into result
    from offered;

    if result.error is not null then
        perform sluis.raise_invalid_offer(result.error, result.offer_number);
    end if;
    return result.ids;
end $$;

-- Handles an offer for which sluis.insert_actions returned null: a duplicate, a withdrawal, an
-- import, or a version of a value.
create or replace function sluis.resolve_duplicate(
    offer sluis.offer, via text, offer_number integer
) returns sluis.receipt language plpgsql as $$
declare
    op sluis.operations;
    latest sluis.actions;
    same_version sluis.actions;
    version_order integer;
    inserted_id bigint;
begin
    select * into op from sluis.operations where name = offer.operation;
    loop
        select * into latest from sluis.actions
        where business_key = offer.business_key and operation_id = op.id
        order by ordinal desc, revision desc limit 1;
        if not op.sets_value then
            return sluis.handle_redelivery(latest, offer, op, via);
        end if;

        version_order := sluis.compare_versions(
            offer.source_version, coalesce(latest.source_version, offer.source_version));
        if version_order is null then
            perform sluis.raise_invalid_offer(format(
                '%s has sets_value, so it requires a source_version that can be ordered: '
                'always an integer, or always a timestamp with an offset', op.name), offer_number);
        elsif latest.id is null or version_order > 0 then
            -- If a concurrent call inserts this ordinal first, the loop compares again.
            inserted_id := (sluis.insert_actions(array[offer], via, coalesce(latest.ordinal, 0) + 1))[1];
            continue when inserted_id is null;
            return (inserted_id, 'created'::text)::sluis.receipt;
        elsif version_order = 0 then
            return sluis.handle_redelivery(latest, offer, op, via);
        end if;

        select * into same_version from sluis.actions
        where business_key = offer.business_key and operation_id = op.id
            and source_version = offer.source_version
        order by revision desc limit 1;
        if found then
            return sluis.handle_redelivery(same_version, offer, op, via);
        end if;
        insert into sluis.deliveries (action_id, via, event_id, source_version, payload_hash, outcome)
        values (
            latest.id, via, offer.event_id, offer.source_version,
            sha256(convert_to(offer.payload::text, 'UTF8')), 'outdated'
        );
        return (latest.id, 'outdated'::text)::sluis.receipt;
    end loop;
end $$;

-- NOTIFY takes a global lock at commit, so only one open transaction per pool notifies. Workers
-- also poll. All versions must use the same lock name.
create or replace function sluis.notify_workers(pool text) returns void language plpgsql as $$
begin
    if pg_try_advisory_xact_lock(hashtext('sluis.hint'), hashtext(pool)) then
        perform pg_notify('sluis_work', '');
    end if;
end $$;

-- Accepts all offers or none, and returns one receipt per offer, in order.
create or replace function sluis.enqueue_many(offers sluis.offer[], via text default 'sql')
returns setof sluis.receipt language plpgsql
set plan_cache_mode = force_generic_plan set jit = off as $$
declare
    ids bigint[] := coalesce(sluis.insert_actions(offers, via, 0), '{}');
    outcomes text[] := array_fill('created'::text, array[cardinality(ids)]);
    pending record;
    receipt sluis.receipt;
begin
    if array_position(ids, null) is not null then
        -- Uses the lock order of sluis.insert_actions, to avoid deadlocks.
        for pending in
            select * from (
                select unnest(offers) as offer, unnest(ids) as id,
                    generate_series(1, cardinality(ids)) as offer_number
            ) o
            where id is null
            order by (offer).business_key collate "C", (offer).operation, offer_number
        loop
            receipt := sluis.resolve_duplicate(pending.offer, via, pending.offer_number);
            ids[pending.offer_number] := receipt.id;
            outcomes[pending.offer_number] := receipt.outcome;
        end loop;
    end if;
    perform sluis.notify_workers(coalesce((offers[1]).pool, 'live'));
    return query select unnest(ids), unnest(outcomes);
end $$;

-- Calls sluis.enqueue_many with a JSON array of objects that have the fields of sluis.offer.
create or replace function sluis.enqueue_json(offers jsonb, via text default 'sql')
returns setof sluis.receipt language sql security definer set search_path = pg_catalog, pg_temp
begin atomic
    select * from sluis.enqueue_many(
        array(select offer from jsonb_populate_recordset(null::sluis.offer, offers) offer), via);
end;

-- Enqueues one offer. This function and sluis.enqueue_json run with their owner's privileges. A
-- migration revoked EXECUTE on both from PUBLIC; dropping either would reset that and all grants.
create or replace function sluis.enqueue(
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
